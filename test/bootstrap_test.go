package test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

var clusterKinds = []struct {
	dialect sim.Dialect
	version string
}{{sim.V24, ""}, {sim.V28, ""}, {sim.V28, rke2Version}, {sim.V215, "v1.30.4+k3s1"}}

// randomRoles draws hosts until there are at least three, and every role has one. Half of all draws have etcd.
func randomRoles(random *rand.Rand) (hosts []string) {
	mixes := []string{"etcd", "etcd", "etcd,worker", "etcd,controlplane", allRoles, "controlplane", "controlplane", "worker", "worker", "controlplane,worker"}
	lacking := func(role string) bool { return !strings.Contains(strings.Join(hosts, ","), role) }
	for len(hosts) < 3 || slices.ContainsFunc(strings.Split(allRoles, ","), lacking) {
		hosts = append(hosts, mixes[random.IntN(len(mixes))])
	}
	return hosts
}

func TestSplitRoleBootstrap(t *testing.T) {
	t.Parallel()
	api := kube.Start(t)
	for _, kind := range clusterKinds {
		bootstrap := func(name string, roles []string, arrive func(*fleet.Process)) {
			t.Run(fmt.Sprintf("%s %s/%s", kind.dialect, cmp.Or(kind.version, "RKE1"), name), func(t *testing.T) {
				t.Parallel()
				t.Log(roles)
				// One registration slot, so that an etcd host which waited with it would starve the rest.
				s, hosts := initSlots(t, api, 1), newHosts(t, len(roles))
				cluster := newCluster(newServer(t, sim.Options{Dialect: kind.dialect, Backoff: time.Second}), kind.version)
				var running []*fleet.Process
				for i, h := range hosts {
					h.Env = append(h.Env, s.env()...)
					running = append(running, h.startJoin(cluster, "--roles", roles[i]))
					arrive(running[i])
				}
				for i, h := range hosts {
					h.expect(0, running[i].Wait(), cluster)
				}
				if records := len(cluster.Records()) + len(cluster.Machines()); records != len(hosts) || len(s.holders()) != 0 {
					t.Fatalf("%d records, holders %v", records, s.holders())
				}
			})
		}
		// The second host's kubelet needs the third's control plane, which needs the slot.
		bootstrap("control plane last", []string{"etcd", "etcd,worker", "etcd,controlplane"}, func(p *fleet.Process) {
			for limit := time.Now().Add(time.Minute); !strings.Contains(p.Log(), "registered as") && time.Now().Before(limit); {
				time.Sleep(20 * time.Millisecond)
			}
		})
		for _, seed := range seeds(3) {
			random := rand.New(rand.NewPCG(seed, uint64(len(fmt.Sprint(kind)))))
			bootstrap(fmt.Sprint("seed ", seed), randomRoles(random), func(*fleet.Process) { time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond) })
		}
	}
	t.Run("the provisioning mark outlasts a denial", func(t *testing.T) {
		t.Parallel()
		markOutlastsADenial(t, api)
	})
	t.Run("control: a plain lock deadlocks", func(t *testing.T) {
		t.Parallel()
		// This holder stands for a lock that is kept from registration until the node is up.
		s, cluster, hosts := initSlots(t, api, 1), newServer(t, sim.Options{}).NewCluster(), newHosts(t, 2)
		s.pin(cluster.ID, "node-0/lock")
		kit.Must(t, hosts[0].JoinByHand(t.Context(), cluster.Command(""), "etcd", fastAgent))
		hosts[1].Env = append(hosts[1].Env, s.env()...)
		p := hosts[1].startJoin(cluster, "--roles", "etcd,controlplane")
		defer p.Stop(syscall.SIGKILL)
		awaitLog(t, "held by node-0", p)
		if time.Sleep(3 * time.Second); len(cluster.Stats().Dialled) != 0 {
			t.Fatal("the cluster was provisioned")
		}
	})
}

// Without the mark, a holder that has not been dialled would let the next etcd host in during provisioning.
func markOutlastsADenial(t *testing.T, api *kube.Cluster) {
	s, server, local, h := initSlots(t, api, 1), newServer(t, sim.Options{}), localCluster(t, api), newHost(t, "node")
	cluster := server.NewCluster()
	slot := "/apis/coordination.k8s.io/v1/namespaces/" + s.namespace + "/leases/nodegate-etcd-" + cluster.ID
	var denying, denied atomic.Bool
	server.Intercept(serveLocal(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if denying.Load() && strings.HasSuffix(r.URL.Path, slot) && !denied.Swap(true) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		local.ServeHTTP(w, r)
	})))
	// Provisioning never gets as far as a kubelet, so the host goes on waiting.
	h.Docker.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		return r.URL.Query().Get("name") == "kubelet" && answer(w, http.StatusInternalServerError, "not yet")
	})
	cluster.Pause(true)
	h.Env = append(h.Env, "NODEGATE_LEASE_TOKEN="+s.token(), "NODEGATE_LEASE_NAMESPACE="+s.namespace, "NODEGATE_SETTLE_TIME=2s")
	p := h.startJoin(cluster, "--roles", allRoles)
	defer p.Stop(syscall.SIGKILL)
	awaitLog(t, "registered as", p)
	denying.Store(true)
	cluster.Pause(false)
	kit.Eventually(t, "the slot to be marked after a denial", func() bool {
		_, body := api.Do(t, kube.AdminToken, http.MethodGet, slot, "")
		return denied.Load() && strings.Contains(body, "provisioning-started")
	})
}
