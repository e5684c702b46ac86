package test

import (
	"net/http"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

// newWorkers returns a cluster that has those workers, and one node with every role, which is called "node".
func newWorkers(t *testing.T, version string, names ...string) estate {
	t.Helper()
	if version != "" {
		e := newEstate(t, sim.V215)
		e.AddMachine("node", "etcd", "controlplane", "worker")
		e.add(names...)
		return e
	}
	_, server, cluster := joinedHost(t, sim.Options{})
	e := estate{Cluster: cluster, t: t, server: server, laptop: newHost(t, "laptop").with("NODEGATE_LEASE_DURATION=3s")}
	for _, name := range names {
		e.AddNode(stock.Node{RequestedHostname: name, Worker: true})
		kit.Eventually(t, name+" to come up", func() bool { return e.NodeStates()[name] == "active" })
	}
	return e
}

// newReportingWorkers returns a cluster with the workers node-1 to node-3. Its hosts report to a lease store, which the laptop has too.
func newReportingWorkers(t *testing.T, api *kube.Cluster, version string, count int) (estate, slots, []host) {
	t.Helper()
	store, server, hosts := initSlots(t, api, count+1), newServer(t, sim.Options{Backoff: time.Second}), newHosts(t, count+1)
	e := estate{Cluster: newCluster(server, version), t: t, server: server, laptop: newHost(t, "laptop").with(store.env()...)}
	for i, h := range hosts {
		hosts[i] = h.with(store.env()...)
	}
	joinTogether(hosts, e.Cluster, append([]string{allRoles}, slices.Repeat([]string{"worker"}, count)...)...)
	return e, store, hosts
}

// wantReports requires the rows that fleet shows from the reports alone.
func (s slots) wantReports(want ...string) {
	s.t.Helper()
	viewer := newHost(s.t, "viewer").with(s.env()...)
	if got := decode[fleetTable](s.t, viewer.Start("fleet", "-o", "json").Wait()).rows(); !slices.Equal(got, want) {
		s.t.Fatalf("the reports say %q, want %q", got, want)
	}
}

func TestRemoveDeadAndLiveWorkersOnRKE1(t *testing.T) {
	t.Parallel()
	dead, live := numbered("spot", 3), numbered("web", 4)
	e := newWorkers(t, "", slices.Concat(dead, live)...)
	died(e.Cluster, time.Hour, dead...)
	most := e.watchLeaving()
	e.remove(slices.Concat(live, dead, []string{"--parallel", "2"})...)
	changes := e.Stats().Changes
	first := slices.Sorted(slices.Values(changes[:3]))
	if !slices.Equal(first, []string{"DELETE spot-00", "DELETE spot-01", "DELETE spot-02"}) || !slices.Equal(e.changed("drain"), live) || most.Load() != 2 {
		t.Errorf("%d were leaving at once, and the changes are %q", most.Load(), changes)
	}
	if states := e.NodeStates(); len(states) != 1 {
		t.Errorf("the nodes are %v", states)
	}
	e.wantHolder("")
}

func TestASecondRunFinishesABatchThatWasStopped(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		for name, stop := range map[string]struct {
			signal     syscall.Signal
			nth        int32
			fits       func(*http.Request) bool
			carriedOut bool
		}{
			"interrupted at a drain":   {syscall.SIGINT, 2, isDrain, true},
			"interrupted at a request": {syscall.SIGINT, 1, isDelete, false},
			"killed with the lock":     {syscall.SIGKILL, 4, isDelete, true},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				live := numbered("web", 4)
				e, args := newWorkers(t, version, live...), slices.Concat(live, []string{"--parallel", "2", "--ok-if-gone"})
				e.stopAt(stop.signal, stop.nth, stop.fits, stop.carriedOut, e.removing(args...))
				if holder := e.LockHolder(); (holder != "") != (stop.signal == syscall.SIGKILL) {
					t.Fatalf("after the stop, the lock's holder is %q", holder)
				}
				e.remove(args...)
				if states := e.NodeStates(); len(states) != 1 || states["node"] != "active" || !slices.Equal(e.changed("drain"), live) {
					t.Errorf("the nodes are %v, and the changes %q", states, e.Stats().Changes)
				}
				// The claim of a batch that was killed stays in the Lease, and ends with its term.
				if stop.signal != syscall.SIGKILL {
					e.wantHolder("")
				}
			})
		}
	})
}

func TestAFailedBatchMarksOnlyTheDeletedAsLeft(t *testing.T) {
	api := kube.Start(t)
	forEachMethod(t, func(t *testing.T, version string) {
		e, store, _ := newReportingWorkers(t, api, version, 3)
		args := []string{"node-1", "node-2", "node-3", "--parallel", "2"}
		// While the cluster is paused, node-1 keeps its turn, so node-3 gets none.
		e.Pause(true)
		e.SetState("node-2", sim.DrainFails)
		e.laptop.expectFailure(3, "drain-failed", e.startRemove(args...).Wait(), e.Cluster)
		store.wantReports("node-0 joined", "node-1 left", "node-2 joined", "node-3 joined")

		e.Pause(false)
		e.SetState("node-2", "")
		e.remove(append(args, "--ok-if-gone")...)
		store.wantReports("node-0 joined", "node-1 left", "node-2 left", "node-3 left")
	})
}
