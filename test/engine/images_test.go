package engine

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	kit "github.com/nodegate/nodegate/internal/testkit"
	"github.com/nodegate/nodegate/test/internal/sim"
)

const registryUser, registryPassword = "puller", "registry-password"

// testRegistry wants a login, and fails as many manifest requests as it is told to.
type testRegistry struct {
	t    *testing.T
	host string

	mu       sync.Mutex
	failures map[string]int
	pulls    map[string]int
}

func newRegistry(t *testing.T) *testRegistry {
	t.Helper()
	listener, err := net.Listen("tcp", gateway+":0")
	kit.Must(t, err)
	r := &testRegistry{t: t, host: listener.Addr().String(), failures: map[string]int{}, pulls: map[string]int{}}
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if user, password, _ := req.BasicAuth(); user != registryUser || password != registryPassword {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, `{"errors":[{"code":"UNAUTHORIZED","message":"authentication required"}]}`, http.StatusUnauthorized)
			return
		}
		if repo, _, ok := strings.Cut(strings.TrimPrefix(req.URL.Path, "/v2/"), "/manifests/"); ok && req.Method != http.MethodPut && r.fails(repo) {
			http.Error(w, "try later", http.StatusServiceUnavailable)
			return
		}
		inner.ServeHTTP(w, req)
	})}}
	server.Start()
	t.Cleanup(server.Close)
	return r
}

func (r *testRegistry) fails(repo string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pulls[repo]++
	r.failures[repo]--
	return r.failures[repo] >= 0
}

func (r *testRegistry) requests(repo string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pulls[repo]
}

func (r *testRegistry) push(repo, arch string, failures int) string {
	r.t.Helper()
	img, err := random.Image(1024, 1)
	kit.Must(r.t, err)
	config, err := img.ConfigFile()
	kit.Must(r.t, err)
	img, err = mutate.ConfigFile(img, &v1.ConfigFile{OS: "linux", Architecture: arch, RootFS: config.RootFS})
	kit.Must(r.t, err)
	ref, err := name.ParseReference(r.host+"/"+repo+":1", name.Insecure)
	kit.Must(r.t, err)
	kit.Must(r.t, remote.Write(ref, img, remote.WithAuth(&authn.Basic{Username: registryUser, Password: registryPassword}), remote.WithTransport(&http.Transport{})))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures[repo], r.pulls[repo] = failures, 0
	return ref.String()
}

func TestPullsFromARealRegistry(t *testing.T) {
	cluster, h, r := newServer(t, sim.Options{}).NewCluster(), newHost(t, "node"), newRegistry(t)
	plain, flaky, foreign := r.push("plain", runtime.GOARCH, 0), r.push("flaky", runtime.GOARCH, 3), r.push("foreign", "s390x", 0)
	join := func(code int, images ...string) string {
		kit.Write(t, h.path("/etc/nodegate/config.yaml"), fmt.Sprintf("joinCommand: %s --all-roles\nimages: [%s]", commandOf(cluster), strings.Join(images, ", ")))
		result := h.run(code, "join")
		if strings.Contains(result.String(), registryPassword) || code != 0 && len(cluster.Records()) != 0 {
			t.Fatalf("records %v after %s", cluster.Records(), result)
		}
		return result.Stderr
	}
	kit.Contains(t, join(3, plain), "registry's login")

	saved := base64.StdEncoding.EncodeToString([]byte(registryUser + ":" + registryPassword))
	kit.Write(t, h.path("/root/.docker/config.json"), fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.host, saved))
	kit.Contains(t, join(3, r.host+"/absent:1"), "Check the name and tag")
	kit.Contains(t, join(3, foreign), "built for s390x")
	h.sh("rm -r /root/.docker")

	kit.Write(t, h.path("/etc/nodegate/config.d/registry.yaml"), fmt.Sprintf("registries: {%q: {username: %s, password: %s}}", r.host, registryUser, registryPassword))
	present := r.push("present", runtime.GOARCH, 0)
	h.importImage(present)
	kit.Contains(t, join(0, plain, flaky, present), "pulled "+plain, "pulling "+flaky+" failed, trying again", "pulled "+flaky)
	if r.requests("present") != 0 {
		t.Error("an image that was present was pulled")
	}
}
