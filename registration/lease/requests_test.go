package lease

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/test/kit"

	coordination "k8s.io/api/coordination/v1"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodegate/nodegate/internal/fault"
)

// serveClient returns a client of a server that gives every request the same answer, and the count of its requests.
func serveClient(t *testing.T, status int, contentType, body string) (*Store, *atomic.Int32) {
	var requests atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if !strings.HasPrefix(r.URL.Path, "/k8s/clusters/local/apis/coordination.k8s.io/v1/namespaces/ns/leases") {
			t.Errorf("unexpected request for %s", r.URL)
		}
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Retry-After", "1")
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	store, err := throughRancher(&rancher.Server{URL: server.URL, Transport: server.Client().Transport.(*http.Transport)}, local, "token", "ns")
	kit.Must(t, err)
	return store, &requests
}

func TestRefusalsAreNamedAndNeverRepeated(t *testing.T) {
	const forbidden = `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 403, "message": "no such right"}`
	for name, c := range map[string]struct {
		status                  int
		contentType, body, want string
		final                   bool
	}{
		"overload":       {429, "text/plain", "slow down", "the lease store answered 429 Too Many Requests", false},
		"a proxy's page": {502, "text/html", "<html>", "the lease store answered 502 Bad Gateway", false},
		"a redirect":     {302, "text/html", "", "the lease store answered 302 Found", false},
		"a denial":       {403, "application/json", forbidden, "the lease store answered 403 Forbidden: no such right", true},
		"Rancher's 401":  {401, "application/json", `{"type": "error"}`, "the lease store answered 401 Unauthorized", true},
	} {
		t.Run(name, func(t *testing.T) {
			client, requests := serveClient(t, c.status, c.contentType, c.body)
			_, readErr := client.Get(t.Context(), "slot")
			watchErr := client.Watch(t.Context(), meta.ListOptions{}, nil)
			for _, err := range []error{readErr, watchErr} {
				if fmt.Sprint(err) != c.want || !HasStatus(err, c.status) || fault.Final(err) != c.final {
					t.Errorf("want %q with final=%t, got %v", c.want, c.final, err)
				}
			}
			if got := requests.Load(); got != 2 {
				t.Errorf("want one request for each call, got %d for two", got)
			}
		})
	}
}

func TestAnswersHaveASizeLimit(t *testing.T) {
	client, _ := serveClient(t, 200, "application/json", `{"type": "ADDED", "padding": "`+strings.Repeat("x", maxReply)+`",
		"object": {"kind": "Lease", "apiVersion": "coordination.k8s.io/v1"}}`)
	if _, err := client.List(t.Context(), meta.ListOptions{}); !errors.Is(err, hostfs.ErrTooLarge) || !fault.Final(err) {
		t.Errorf("want a final error about the size, got %v", err)
	}
	changes := make(chan *coordination.Lease, 1)
	if err := client.Watch(t.Context(), meta.ListOptions{}, changes); err == nil || len(changes) != 0 {
		t.Errorf("want the watch to end before the large event, got %d events and %v", len(changes), err)
	}
}

func TestAPageIsNotTakenForALease(t *testing.T) {
	client, _ := serveClient(t, 200, "text/html", "<html>Sign in</html>")
	_, err := client.Get(t.Context(), "slot")
	kit.Contains(t, fmt.Sprint(err), "reading the lease store's answer")
}

func TestAWatchSaysWhyItEnded(t *testing.T) {
	// Kubernetes allows an object 256 KiB of annotations, and a tool of the operator's may have used them.
	event := `{"type": "MODIFIED", "object": {"metadata": {"annotations": {"note": "` + strings.Repeat("x", 250<<10) + `"}}}}` + "\n"
	for name, c := range map[string]struct {
		body, want string
		events     int
	}{
		"the stream's end":    {event + event, "the store ended the watch", 2},
		"a cut in an event":   {event + event[:100], "reading the watch: unexpected EOF", 1},
		"the limit on a size": {strings.Repeat(event, 20), "too large", maxReply / len(event)},
	} {
		client, _ := serveClient(t, 200, "application/json", c.body)
		changes := make(chan *coordination.Lease, 20)
		// No end is final, since the waiter only has to start another watch.
		err := client.Watch(t.Context(), meta.ListOptions{}, changes)
		if !strings.Contains(fmt.Sprint(err), c.want) || fault.Final(err) || len(changes) != c.events {
			t.Errorf("%s: want %d events and %q, got %d and %v", name, c.events, c.want, len(changes), err)
		}
	}
}
