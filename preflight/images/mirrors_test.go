package images

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/test/kit"
)

// mirror is a registry that has rancher/pause:1, and gives a token to whoever comes with its login.
type mirror struct {
	// login is "user:password", or ":" if anyone gets a token.
	login string
	// ns is the registry that a request for a manifest must name, if it is set.
	ns string
	// realm is where it sends clients for a token.
	realm string
}

// proxy starts the mirror, and returns a proxy that leads every host name to it. The mirror is then not on loopback to a client.
func (m mirror) proxy(t *testing.T) string {
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	direct := httptest.NewServer(store)
	defer direct.Close()
	tag, err := name.NewTag(direct.Listener.Addr().String() + "/rancher/pause:1")
	kit.Must(t, err)
	kit.Must(t, remote.Write(tag, empty.Image))

	serve := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		switch {
		case r.URL.Path == "/token" && user+":"+password == m.login:
			fmt.Fprint(w, `{"token": "pass"}`)
		case r.Header.Get("Authorization") != "Bearer pass":
			w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="%s/token"`, m.realm))
			w.WriteHeader(http.StatusUnauthorized)
		case m.ns != "" && r.URL.Query().Get("ns") != m.ns:
			w.WriteHeader(http.StatusNotFound)
		default:
			store.ServeHTTP(w, r)
		}
	})
	secure := httptest.NewTLSServer(serve)
	t.Cleanup(secure.Close)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect {
			serve(w, r)
			return
		}
		server, err := net.Dial("tcp", secure.Listener.Addr().String())
		if err != nil {
			t.Error(err)
			return
		}
		defer server.Close()
		w.WriteHeader(http.StatusOK)
		if client, buffered, err := http.NewResponseController(w).Hijack(); err == nil {
			defer client.Close()
			go func() { _, _ = io.Copy(server, buffered) }()
			_, _ = io.Copy(client, server)
		}
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestMirrorsWorkAsForRKE2(t *testing.T) {
	const (
		plain, secure = "http://mirror.example.test", "https://mirror.example.test"
		unverified    = "tls: {insecure_skip_verify: true}"
		login         = "auth: {username: me, password: word}"
	)
	for title, c := range map[string]struct {
		mirror
		endpoint, config string
		// own is the login in nodegate's settings.
		own    Registry
		denied bool
	}{
		"an anonymous token over HTTP":           {mirror: mirror{login: ":"}, endpoint: plain},
		"an anonymous token, unverified":         {mirror: mirror{login: ":"}, endpoint: secure, config: unverified},
		"the file's login over HTTP":             {mirror: mirror{login: "me:word"}, endpoint: plain, config: login},
		"the file's login, unverified":           {mirror: mirror{login: "me:word"}, endpoint: secure, config: login + ", " + unverified},
		"a mirror of several registries":         {mirror: mirror{login: ":", ns: "docker.io"}, endpoint: plain},
		"a host with no dot and no port":         {mirror: mirror{login: ":"}, endpoint: "http://harbor"},
		"a login that looks like a number":       {mirror: mirror{login: "007123:1e3"}, endpoint: plain, config: "auth: {username: 007123, password: 1e3}"},
		"a login in base64":                      {mirror: mirror{login: "me:word"}, endpoint: plain, config: "auth: {auth: bWU6d29yZA==}"},
		"a CA file that is not needed":           {mirror: mirror{login: ":"}, endpoint: plain, config: "tls: {ca_file: /gone.pem}"},
		"another login is not sent over HTTP":    {mirror{login: "me:word"}, plain, "", Registry{Username: "me", Password: "word"}, true},
		"another login is not sent unverified":   {mirror{login: "me:word"}, secure, unverified, Registry{Username: "me", Password: "word"}, true},
		"another login does not stop the mirror": {mirror{login: ":"}, plain, "", Registry{Username: "me", Password: "word"}, false},
	} {
		t.Run(title, func(t *testing.T) {
			root, err := hostfs.At(t.TempDir())
			kit.Must(t, err)
			t.Setenv("DOCKER_CONFIG", t.TempDir())
			_, host, _ := strings.Cut(c.endpoint, "://")
			kit.Write(t, root.Literal("/etc/rancher/rke2/registries.yaml"),
				fmt.Sprintf("mirrors: {docker.io: {endpoint: [%q]}}\nconfigs: {%s: {%s}}", c.endpoint, host, c.config))
			c.realm = c.endpoint
			proxy := c.proxy(t)
			source := Source{
				Root: root, Log: logrus.New(), Registries: map[string]Registry{host: c.own},
				Env: map[string]string{"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy},
			}
			ref, err := parse("rancher/pause:1")
			kit.Must(t, err)
			origins := source.hostRegistries().origins(ref)
			if len(origins) != 2 {
				t.Fatalf("the mirrors are %v", origins)
			}
			_, err = source.open(t.Context(), origins[0], "amd64", &answerWatcher{})
			if (err != nil) != c.denied || c.denied && kindOfRefusal(err) != &denied {
				t.Fatalf("want denied to be %t, got %v", c.denied, err)
			}
		})
	}
}

func TestLoginDoesNotFollowARegistryToPlainHTTP(t *testing.T) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://tokens.example.test/token", nil)
	kit.Must(t, err)
	request.SetBasicAuth("user", "password")
	if _, err := (route{guarded: true}).RoundTrip(request); !errors.Is(err, errUnprotectedLogin) { //nolint:bodyclose // There is no answer.
		t.Error(err)
	}
}
