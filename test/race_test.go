package test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

// The control. A real v2.4.5 refused 45% of first handshakes, and 5 of 6 new clusters dropped an etcd host.
func TestStockAgentLosesTheRace(t *testing.T) {
	forEachDialect(t, func(t *testing.T, o sim.Options) {
		o.Backoff = time.Hour
		server := newServer(t, o)
		const clusters, size = 6, 10
		refused, incomplete := 0, 0
		for range clusters {
			cluster, hosts := server.NewCluster(), newHosts(t, size)
			// So that one run sees every record, however slow this machine is.
			cluster.Pause(true)
			for i, h := range hosts {
				// The agent's retry is out of the picture, so only first handshakes count.
				kit.Must(t, h.JoinByHand(t.Context(), cluster.Command(""), fleet.Roles(i), stock.RetryVariable+"=1h"))
			}
			kit.Eventually(t, "the records", func() bool { return len(cluster.Records()) == size })
			cluster.Pause(false)
			kit.Eventually(t, "a provisioning run", func() bool {
				s := cluster.Stats()
				return len(s.Dropped)+len(s.Dialled) == 5
			})
			s := cluster.Stats()
			refused += s.Refused
			if len(s.Dropped) > 0 {
				incomplete++
			}
			for _, h := range hosts {
				if _, has := h.containers()["kubelet"]; has && slices.Contains(s.Dropped, h.Name) {
					t.Errorf("%s was dropped, yet has a kubelet", h.Name)
				}
			}
		}
		if refused < 15 || refused > 40 || incomplete < 3 {
			t.Fatalf("%d of 60 handshakes refused and %d of 6 clusters dropped a host: that is not the real server's failure", refused, incomplete)
		}
	})
}

func TestBurstHasNoRace(t *testing.T) {
	forEachDialect(t, func(t *testing.T, o sim.Options) {
		o.Backoff = time.Hour
		server := newServer(t, o)
		var mu sync.Mutex
		creates := map[string]int{}
		server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			if strings.HasSuffix(r.URL.Path, "/register") {
				mu.Lock()
				defer mu.Unlock()
				node := sim.ParamsOf(r)
				if creates[node.RequestedHostname]++; node.DockerInfo != nil {
					t.Errorf("%s sent Docker's info with its create", node.RequestedHostname)
				}
			}
			return false
		})
		cluster, hosts := server.NewCluster(), newHosts(t, 12)
		results := joinAll(t, hosts, cluster)

		if s := cluster.Stats(); s.Refused != 0 || len(s.Dropped) != 0 || len(s.Dialled) != 5 {
			t.Fatalf("%+v", s)
		}
		mu.Lock()
		defer mu.Unlock()
		for i, h := range hosts {
			if creates[h.Name] != 1 || cluster.Records()[h.Name].DockerInfo == nil || !cluster.HasTunnel(h.Name) {
				t.Errorf("%s: %d creates, record %+v, tunnel %t", h.Name, creates[h.Name], cluster.Records()[h.Name], cluster.HasTunnel(h.Name))
			}
			got := wantState(t, results[i], "fresh").Outcome
			if got["registered"].State != "yes" || got["agentRunning"].State != "yes" || got["kubeletHealthy"].State != "yes" || got["nodeExists"].State != "yes" {
				t.Errorf("%s: %s", h.Name, results[i].Stdout)
			}
		}
	})
}

// The control for cleanup: without it, a reused host stays in the old cluster.
func TestStockAgentFailsOnAReusedHost(t *testing.T) {
	t.Parallel()
	h, server, old := joinedHost(t, sim.Options{Backoff: time.Second})
	old.Delete()
	next := server.NewCluster()
	kit.Must(t, h.JoinByHand(t.Context(), next.Command(""), allRoles, fastAgent))
	kit.Eventually(t, "provisioning", func() bool { return len(next.Stats().Dialled) == 1 })
	h.healthyIn(old)
}
