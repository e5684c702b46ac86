package test

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/sim"
)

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
