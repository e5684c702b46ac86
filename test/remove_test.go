package test

import (
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func (h host) startRemove(c *sim.Cluster, args ...string) *fleet.Process {
	return h.withAPI(c).Start(slices.Concat([]string{"remove"}, apiFlags(c), args)...)
}

func (h host) remove(code int, c *sim.Cluster, args ...string) string {
	h.t.Helper()
	return h.expect(code, h.startRemove(c, args...).Wait(), c).String()
}

// rigWithADeadMember has three members, which joined under a lease. The host of node-2 is gone.
func rigWithADeadMember(t *testing.T, api *kube.Cluster, version string) (etcdRig, slots) {
	store := initSlots(t, api, 3)
	r := newEtcdRig(t, version, store.env()...)
	r.finish(r.start(r.hosts[0])...)
	r.finish(r.start(r.hosts[1:3]...)...)
	r.hosts[2].Close()
	r.members.Kill("node-2")
	r.cluster.SetState("node-2", "unavailable")
	return r, store
}

func TestRemoveDeadNode(t *testing.T) {
	api := kube.Start(t)
	forEachMethod(t, func(t *testing.T, version string) {
		r, store := rigWithADeadMember(t, api, version)
		laptop := r.hosts[4]

		before := len(r.cluster.Stats().Changes)
		kit.Contains(t, laptop.remove(4, r.cluster, "node-1", "--yes", "--force"), "[quorum-at-risk]", "node-2")
		kit.Contains(t, laptop.remove(4, r.cluster, "node-1", "node-2", "--yes"), "node-1 cannot be removed", "[etcd-two-members]")
		kit.Contains(t, laptop.remove(0, r.cluster, "node-2", "--dry-run"), "can spare")
		kit.Contains(t, laptop.remove(2, r.cluster, "node-2"), "[no-terminal]", "--yes")
		if changes := r.cluster.Stats().Changes; len(changes) != before || len(r.voters("node-0")) != 3 {
			t.Fatalf("something was changed: %v", changes)
		}

		// The first run dies after Rancher has taken the deletion, and leaves both locks pinned.
		var first *fleet.Process
		started := make(chan struct{})
		r.server.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) bool {
			if req.Method == http.MethodDelete {
				<-started
				first.Signal(syscall.SIGKILL)
			}
			next.ServeHTTP(w, req)
			return true
		})
		first = laptop.startRemove(r.cluster, "node-2", "--yes")
		close(started)
		first.Wait()
		if holders := store.holders(); len(holders) != 1 || !strings.HasPrefix(holders[0], "node-2/") || r.cluster.LockHolder() != holders[0] {
			t.Fatalf("after the crash, the holders are %v", holders)
		}
		r.server.Intercept(nil)
		r.hosts[3].remove(0, r.cluster, "node-2", "--yes")
		if voters, holders := r.voters("node-0"), store.holders(); len(voters) != 2 || slices.Contains(voters, "node-2") || len(holders) > 0 || r.cluster.LockHolder() != "" {
			t.Fatalf("the members are %v, and the holders %v", voters, holders)
		}
		kit.Must(t, r.members.Write(t.Context(), "node-0"))
	})
}

func TestRemoveSeveralNodes(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		_, _, cluster := joinedCluster(t, version, allRoles, "worker", "worker")
		cluster.SetState("node-2", "unavailable")
		said := newHost(t, "laptop").remove(0, cluster, "node-1", "node-2", "gone", "--ok-if-gone", "--yes")
		kit.Contains(t, said, "the drain, because the node is down", "gone: it is gone already")
		changes := strings.Join(cluster.Stats().Changes, "; ")
		if len(cluster.NodeStates()) != 1 || strings.Count(changes, "drain") != 1 || strings.Index(changes, "node-2") > strings.Index(changes, "node-1") {
			t.Fatalf("the changes were %s, and the nodes are %v", changes, cluster.NodeStates())
		}
	})
}

func TestRemoveRefusesAnAmbiguousName(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	cluster.AddMachine("server", "etcd", "controlplane", "worker")
	cluster.AddMachine("twin", "worker")
	kit.Eventually(t, "the first twin", func() bool { return cluster.Healthy("twin") })
	cluster.AddMachine("twin", "worker")
	second := cluster.Machines()[2].Name
	kit.Contains(t, h.remove(4, cluster, "twin", "--yes"), "[node-name-ambiguous]", second)
	h.remove(0, cluster, second, "--yes")
	wantMachines(t, cluster, 2)
}

func TestRemoveGoesByTheCommandAndNotByThisHostsCluster(t *testing.T) {
	t.Parallel()
	h, server, own := newRKE2(t, sim.V211)
	h.join(0, own)
	other := server.NewDistribution("other", rke2Version)
	other.AddMachine("server", "etcd", "controlplane", "worker")
	for _, c := range []*sim.Cluster{own, other} {
		c.AddMachine("namesake", "worker")
	}
	h.Env = append(h.Env, "NODEGATE_API_TOKEN="+sim.APIToken)
	kit.Contains(t, h.run(0, "remove", "namesake", "--command", commandOf(other), "--dry-run").Stdout, "The cluster other can spare")
}

// Scripts give the names in the status to remove.
func TestStatusOfACloneDoesNotNameTheOriginalsNode(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	h.join(0, cluster)
	machine := cluster.Machines()[0].Name
	kit.Contains(t, h.run(0, "status", "-o", "json").Stdout, `"machine": "`+machine)

	kit.Write(t, h.path("etc/machine-id"), strings.Repeat("c1", 16))
	if r := h.startJoin(cluster, "--command", strings.Replace(commandOf(cluster), cluster.Token, cluster.Token[1:]+"b", 1)).Wait(); r.Code == 0 {
		t.Fatalf("the clone joined with a wrong token: %s", r)
	}
	if status := h.run(0, "status", "-o", "json").Stdout; strings.Contains(status, machine) || strings.Contains(status, "nodeName") {
		t.Errorf("the clone's status names a node:\n%s", status)
	}
}
