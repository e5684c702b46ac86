package images

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/distribution/reference"
	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/kit"
)

const rke2File = "rke2/registries.yaml"

// foldersWith returns an RKE2 host's folders, with files below /etc/rancher, for one image.
func foldersWith(t *testing.T, image string, files map[string]string) (Folders, reference.Named) {
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	for name, content := range files {
		kit.Write(t, root.Literal("/etc/rancher/"+name), content)
	}
	ref, err := parse(image)
	kit.Must(t, err)
	return Folders{Source: Source{Root: root, Log: logrus.New()}, Distribution: "rke2"}.forImage(ref), ref
}

func TestImagesAreLookedForWhereTheNodeWould(t *testing.T) {
	const (
		pod, runtime, installer = "r.test/a/pod:1", "r.test/a/rke2-runtime:1", "r.test/a/system-agent-installer-rke2:1"
		wildcard                = `"*": {endpoint: [any.test]}`
		rewrite                 = `rewrite: {"^a/(.*)": "b/$1"}`
	)
	mirrors := func(entries string) map[string]string {
		return map[string]string{rke2File: "mirrors: {" + entries + "}"}
	}
	strict := func(registries string) map[string]string {
		return map[string]string{rke2File: registries, "rke2/config.yaml": "disable-default-registry-endpoint: true"}
	}
	both := map[string]string{rke2File: "mirrors: {" + wildcard + "}", "agent/registries.yaml": "mirrors: {r.test: {endpoint: [agent.test]}}"}
	for title, c := range map[string]struct {
		image string
		files map[string]string
		// want lists each origin's endpoint, and the folder of the image there.
		want string
	}{
		"the wildcard":                    {pod, mirrors(wildcard), "https://any.test/v2 a, default"},
		"containerd's name for it":        {pod, mirrors("_default: {endpoint: [any.test]}"), "https://any.test/v2 a, default"},
		"an own entry first":              {pod, mirrors(wildcard + ", r.test: {endpoint: [m.test]}"), "https://m.test/v2 a, default"},
		"an empty entry, for containerd":  {pod, mirrors(wildcard + ", r.test: {}"), "https://any.test/v2 a, default"},
		"an empty entry, for wharfie":     {runtime, mirrors(wildcard + ", r.test: {}"), "default"},
		"a key with a port, for wharfie":  {runtime, mirrors(`"r.test:80": {endpoint: [m.test]}`), "https://m.test/v2 a, default"},
		"a key with a scheme":             {pod, mirrors(`"https://r.test": {endpoint: [m.test]}`), "default"},
		"Docker Hub, for wharfie":         {"a/rke2-runtime:1", mirrors("docker.io: {}, index.docker.io: {endpoint: [m.test]}"), "https://m.test/v2 a, default"},
		"paths, repeats and bad entries":  {pod, mirrors(`r.test: {endpoint: ["m.test/v2/x/", "https://m.test/v2/x", "", "localhost:5000"]}`), "https://m.test/v2/x a, http://localhost:5000/v2 a, default"},
		"no rewrite at the default":       {pod, mirrors("r.test: {endpoint: [m.test, r.test], " + rewrite + "}"), "https://m.test/v2 b, https://r.test/v2 a, default"},
		"the own host, for containerd":    {pod, mirrors(`r.test: {endpoint: ["http://r.test"], ` + rewrite + "}"), "http://r.test/v2 b, default"},
		"the own host, for wharfie":       {runtime, mirrors(`r.test: {endpoint: ["http://r.test"], ` + rewrite + "}"), "http://r.test/v2 a, default"},
		"a rewrite to no valid name":      {pod, mirrors(`r.test: {endpoint: [m.test], rewrite: {"^a": "B!", "a/": "c/"}}`), "https://m.test/v2 c, default"},
		"no default endpoint":             {pod, strict("mirrors: {" + wildcard + "}"), "https://any.test/v2 a"},
		"which wharfie does not heed":     {runtime, strict("mirrors: {" + wildcard + "}"), "https://any.test/v2 a, default"},
		"nor a registry with no mirror":   {pod, strict("mirrors: {other.test: {endpoint: [m.test]}}"), "default"},
		"a login hides the wildcard":      {pod, strict("mirrors: {" + wildcard + "}\nconfigs: {r.test: {auth: {username: me}}}"), "default"},
		"the agent's file, for its image": {installer, both, "https://agent.test/v2 a, default"},
		"RKE2's file, for the rest":       {pod, both, "https://any.test/v2 a, default"},
		"private-registry": {pod, map[string]string{rke2File: "", "x.yaml": "\ufeffmirrors:\r\n  " + wildcard + "\r\n",
			"rke2/config.yaml.d/a.yaml": "private-registry: /etc/rancher/x.yaml"}, "https://any.test/v2 a, default"},
	} {
		f, ref := foldersWith(t, c.image, c.files)
		var got []string
		for _, from := range f.origins(ref) {
			folder, _, _ := strings.Cut(reference.Path(from.ref), "/")
			if from.endpoint == nil {
				got = append(got, "default")
			} else {
				got = append(got, from.endpoint.String()+" "+folder)
			}
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q, want %s", title, got, c.want)
		}
	}
}

func TestMistakesInRegistriesYAMLAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"mirrors:\n  a.test:\n    endpoints: [m.test]":                 "line 3: RKE2 and K3s ignore this key; they know endpoint and rewrite",
		"mirrors:\n  a.test:\n    endpoint: m.test":                    "line 3: endpoint takes a list",
		"mirrors:\n\ta.test: {}":                                       "Line 2 is indented with a tab",
		"mirrors: {}\n# caf\xe9":                                       "line 2 is not UTF-8",
		"mirrors: {}\nmirrors: {}":                                     "line 2: this repeats a key",
		"configs:\n  a.test:\n    auth: hunter2":                       "line 3: this takes indented lines",
		"configs:\n  a.test:\n    auth: {password:hunter2}":            "line 3: RKE2 and K3s ignore this key; they know username",
		"configs:\n  a.test:\n    auth: {password: *hunter2}":          "needs quotes",
		"configs:\n  a.test:\n    auth: {auth: 'me:hunter2'}":          "base64",
		"configs:\n  a.test:\n    tls: {insecure-skip-verify: true}":   "line 3: RKE2 and K3s ignore this key; they know ca_file",
		"configs: {'https://a.test': {}}":                              `"https://a.test" matches no registry`,
		"mirrors: {a.test: {endpoint: [m], rewrite: {'^(?!a)': 'b'}}}": "a rewrite of",
	} {
		f, _ := foldersWith(t, "a/b:1", map[string]string{rke2File: text})
		if got := strings.Join(f.onHost.mistakes, "\n"); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%q: want %q and no password, got %q", text, want, got)
		}
	}
	f, _ := foldersWith(t, "a/b:1", map[string]string{
		rke2File: `{"configs":{"m.test":{"auth":{"username":"a","password":"b","auth":"","identity_token":""},"tls":null}},"mirrors":null}`})
	if len(f.onHost.mistakes) > 0 {
		t.Errorf("Rancher's own file has the mistakes %q", f.onHost.mistakes)
	}
}

func TestAMirrorThatLimitsPullsDoesNotHideTheNext(t *testing.T) {
	f, ref := foldersWith(t, "r.test/a/b:1", map[string]string{rke2File: "mirrors: {r.test: {endpoint: [m.test]}}"})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	kit.Must(t, f.fetch(ctx, ref, f.origins(ref), func(from origin) error {
		if from.endpoint != nil {
			return retry.Later(errors.New("status 429"), time.Hour)
		}
		return nil
	}))
}

func TestClientCertificatesAndATokenServersOwnSettings(t *testing.T) {
	// Only the token server wants a client certificate. The registry then says that it has no such image.
	tokens := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"token": "pass"}`) }))
	tokens.TLS, tokens.Config.ErrorLog = &tls.Config{ClientAuth: tls.RequireAnyClientCert}, log.New(io.Discard, "", 0)
	tokens.StartTLS()
	defer tokens.Close()
	tokenHost := strings.Replace(tokens.Listener.Addr().String(), "127.0.0.1", "localhost", 1)
	registry := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer pass" {
			http.Error(w, `{"errors": [{"code": "MANIFEST_UNKNOWN"}]}`, http.StatusNotFound)
			return
		}
		w.Header().Set("WWW-Authenticate", `Bearer realm="https://`+tokenHost+`/token"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer registry.Close()
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	key, err := x509.MarshalPKCS8PrivateKey(registry.TLS.Certificates[0].PrivateKey)
	kit.Must(t, err)
	for settings, want := range map[string]*refusal{"": &noClientCertificate, ", cert_file: /etc/rancher/c, key_file: /etc/rancher/k": &unknownImage} {
		f, ref := foldersWith(t, "r.test/a/b:1", map[string]string{
			"c": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: registry.Certificate().Raw})),
			"k": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
			rke2File: fmt.Sprintf("mirrors: {r.test: {endpoint: [%q]}}\nconfigs: {%q: {tls: {ca_file: /etc/rancher/c}}, %q: {tls: {insecure_skip_verify: true%s}}}",
				registry.URL, registry.Listener.Addr(), tokenHost, settings),
		})
		if _, err := f.open(t.Context(), f.origins(ref)[0], "amd64", &answerWatcher{}); err == nil || kindOfRefusal(err) != want {
			t.Errorf("want that %s, got %v", want.why, err)
		}
	}
}
