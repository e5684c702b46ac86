package fleet

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
	"github.com/nodegate/nodegate/test/kit/imagefile"
)

// The registry's one login.
const (
	RegistryUser     = "puller"
	RegistryPassword = "registry-password"
)

// Registry is an image registry with a private CA and a login, which fails as it is told to.
type Registry struct {
	Host, CA string

	t      *testing.T
	server *httptest.Server

	mu                      sync.Mutex
	requests, refusals, how int
	retryAfter              string
	cutBlobs                bool
}

// NewRegistry serves on an address of loopback, or of the test's own namespace.
func NewRegistry(t *testing.T, ip string) *Registry {
	t.Helper()
	listener, err := net.Listen("tcp", ip+":0")
	kit.Must(t, err)
	ca, cert, err := sim.NewCertificate(time.Now(), ip)
	kit.Must(t, err)
	r := &Registry{Host: listener.Addr().String(), CA: ca, t: t}
	quiet := log.New(io.Discard, "", 0)
	inner := registry.New(registry.Logger(quiet))
	handler := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !r.refuses(w, req) {
			inner.ServeHTTP(w, req)
		}
	})
	r.server = &httptest.Server{
		Listener: listener, Config: &http.Server{Handler: handler, ErrorLog: quiet, ReadHeaderTimeout: time.Minute},
		TLS: &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12},
	}
	r.server.StartTLS()
	t.Cleanup(r.server.Close)
	return r
}

func (r *Registry) refuses(w http.ResponseWriter, req *http.Request) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests++
	switch user, password, _ := req.BasicAuth(); {
	case user != RegistryUser || password != RegistryPassword:
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		http.Error(w, `{"errors":[{"code":"UNAUTHORIZED","message":"authentication required"}]}`, http.StatusUnauthorized)
	case r.refusals > 0 && strings.Contains(req.URL.Path, "/manifests/"):
		r.refusals--
		w.Header().Set("Retry-After", r.retryAfter)
		http.Error(w, strings.ToLower(http.StatusText(r.how)), r.how)
	case r.cutBlobs && strings.Contains(req.URL.Path, "/blobs/") && r.requests%2 == 0:
		_, _ = io.WriteString(w, "the start of a blob")
	default:
		return false
	}
	return true
}

// Refuse answers the next manifest requests with a status.
func (r *Registry) Refuse(count, status int, retryAfter string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refusals, r.how, r.retryAfter = count, status, retryAfter
}

// CutBlobs breaks every other blob download, or stops doing so.
func (r *Registry) CutBlobs(cut bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cutBlobs = cut
}

// Requests counts all requests so far.
func (r *Registry) Requests() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.requests
}

// Push adds a small random image, and returns its full name.
func (r *Registry) Push(image, arch string) string { return r.PushSized(image, arch, 1024) }

// PushSized is Push for an image of some size.
func (r *Registry) PushSized(image, arch string, size int64) string {
	r.t.Helper()
	content, err := imagefile.Random(arch, size)
	kit.Must(r.t, err)
	ref, err := name.ParseReference(r.Host + "/" + image)
	kit.Must(r.t, err)
	kit.Must(r.t, remote.Write(ref, content, remote.WithTransport(r.server.Client().Transport), remote.WithAuth(&authn.Basic{Username: RegistryUser, Password: RegistryPassword})))
	return ref.String()
}

// Config puts the CA on the host at root, and returns the registry's entry for the key "registries".
func (r *Registry) Config(t *testing.T, root string) string {
	file := "/etc/nodegate/" + r.Host + ".pem"
	kit.Write(t, root+file, r.CA)
	return fmt.Sprintf("  %q:\n    username: %s\n    password: %s\n    caFile: %q\n", r.Host, RegistryUser, RegistryPassword, file)
}
