package test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

// The tests of this file make trouble that passes by itself. The unit never restarts after exit 2, 4 or 5, so none may end a join.

// answerFirst answers the first request of each kind in Rancher's place, and returns a function that lists those kinds.
func answerFirst(server *sim.Server, status int, body string) (paths func() string) {
	var mu sync.Mutex
	seen := map[string]bool{}
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		kind := r.URL.Path
		if node := sim.ParamsOf(r); node != nil {
			kind += fmt.Sprint(" ", node.RequestedHostname == "node", " ", node.DockerInfo != nil)
		}
		mu.Lock()
		defer mu.Unlock()
		if seen[kind] {
			return false
		}
		seen[kind] = true
		return answer(w, status, body)
	})
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return fmt.Sprint(seen)
	}
}

func TestJoinOutlastsAnIngressOnEveryPath(t *testing.T) {
	t.Parallel()
	for name, blip := range map[string]struct {
		status int
		body   string
	}{
		"a default backend": {http.StatusNotFound, "default backend - 404"},
		"a lost route":      {http.StatusNotFound, ""},
		"a firewall":        {http.StatusForbidden, "<html>blocked</html>"},
		"a login page":      {http.StatusUnauthorized, "<html>401 Authorization Required</html>"},
	} {
		for method, version := range map[string]string{"RKE1": "", "RKE2": rke2Version} {
			t.Run(name+", "+method, func(t *testing.T) {
				t.Parallel()
				server, h := newServer(t, sim.Options{Dialect: sim.V211, Backoff: time.Second}), newHost(t, "node")
				cluster := newCluster(server, version)
				struck := answerFirst(server, blip.status, blip.body)
				h.withAPI(cluster).join(0, cluster)
				kit.Contains(t, struck(), "/ping", "/v3/clusters", "/v3/connect/")
			})
		}
	}
}

func TestWatchOfTheKubernetesAPIDoesNotHoldTheTunnel(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	// The host's own loopback address keeps the port free, whatever else runs on this machine.
	address := strings.Replace(h.HealthAddress(), ":10248", ":6443", 1)
	apiServer, err := net.Listen("tcp", address)
	kit.Must(t, err)
	defer apiServer.Close()
	cluster.Pause(true)
	// A slow agent makes sure that ours is the oldest tunnel.
	p := h.startJoin(cluster, "--command", cluster.Command("-e "+stock.RetryVariable+"=3s"), "--timeout", "1m")
	kit.Eventually(t, "our tunnel", func() bool { return cluster.HasTunnel("node") })
	watch, err := cluster.Dial(t.Context(), "node", "tcp", address)
	kit.Must(t, err)
	defer watch.Close()
	go func() { _, _ = io.Copy(io.Discard, watch) }()
	events, err := apiServer.Accept()
	kit.Must(t, err)
	defer events.Close()
	cluster.Pause(false)
	kit.Eventually(t, "the watch to be cut", func() bool {
		_, err := io.WriteString(events, "an event\n")
		return err != nil
	})
	h.expect(0, p.Wait(), cluster)
}

func TestWaitOutlastsAFailureThatTheUnitRetries(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V211)
	h.Env = append(h.Env, "NOTIFY_SOCKET="+h.path("nobody-listens"))
	server.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) bool {
		w.Header().Set("Date", time.Now().Add(3*time.Hour).UTC().Format(http.TimeFormat))
		return false
	})
	waiter := h.Start("wait")
	h.joinFails(3, "clock", cluster)
	awaitLog(t, "the unit to try again", waiter)
	// A wait that runs out of time gives the failure, which says more than a timeout would.
	h.fails(3, "clock", "wait", "--timeout", "1500ms")
	h.fails(3, "clock", "wait", "--first-attempt")

	server.Intercept(nil)
	h.join(0, cluster)
	h.expect(0, waiter.Wait())
}

func TestWaitEndsOnAFailureThatNothingRetries(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	// The unit would retry exit 3, but this join is run from a shell.
	h.joinFails(3, "ca-checksum-mismatch", cluster, "--command", withoutChecksum(cluster)+" --ca-checksum "+strings.Repeat("ab", 32))
	h.fails(3, "ca-checksum-mismatch", "wait")

	h.Env = append(h.Env, "NOTIFY_SOCKET="+h.path("nobody-listens"))
	cluster.Delete()
	h.joinFails(5, "token-unknown", cluster)
	h.fails(5, "token-unknown", "wait")
}

// The settle time is so long that the deadline always comes before a refusal has lasted.
func TestARefusalAfterAnOutageIsNotBelievedAtTheDeadline(t *testing.T) {
	t.Parallel()
	h, server := newHost(t, "node"), newServer(t, sim.Options{})
	var lookups atomic.Int32
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if !strings.HasPrefix(r.URL.Path, "/v3/connect") {
			return false
		}
		if lookups.Add(1) == 1 {
			return answer(w, http.StatusBadGateway, "")
		}
		return answer(w, http.StatusInternalServerError, "cluster not found")
	})
	h.with("NODEGATE_SETTLE_TIME=15s").join(6, server.NewCluster(), "--timeout", "8s")
}

func TestAPIThatIsAwayForSecondsDoesNotEndAJoin(t *testing.T) {
	t.Parallel()
	for name, blip := range map[string]struct {
		status int
		body   string
	}{
		"a maintenance page in JSON": {http.StatusOK, `{"status": "maintenance"}`},
		"a captive portal":           {http.StatusOK, "<html>"},
		"a default backend":          {http.StatusNotFound, "default backend - 404"},
		"a rate limit":               {http.StatusTooManyRequests, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, server, cluster := newRKE2(t, sim.V211)
			// The trouble lasts for five times the settle time, from the first request.
			end := sync.OnceValue(func() time.Time { return time.Now().Add(2 * time.Second) })
			var refused atomic.Int32
			server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
				if r.URL.Path != "/v3/clusters" || time.Now().After(end()) {
					return false
				}
				refused.Add(1)
				if blip.status == http.StatusTooManyRequests {
					w.Header().Set("Retry-After", "2")
				}
				return answer(w, blip.status, blip.body)
			})
			h.withAPI(cluster).join(0, cluster)
			if got := refused.Load(); got == 0 || blip.status == http.StatusTooManyRequests && got > 2 {
				t.Errorf("%d requests met the trouble", got)
			}
		})
	}
}
