package test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

func TestRemoveMany(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T){
		"the dead go together":            deadWorkersGoTogether,
		"the dead go together on RKE1":    deadWorkersGoTogetherOnRKE1,
		"a kill among the deletions":      deadWorkersAreResumed,
		"one of the dead comes back":      aReturningWorkerStopsTheRest,
		"the dead come back and must go":  returningWorkersGoOneAtATime,
		"a window of live workers":        liveWorkersKeepToTheWindow,
		"a drain fails in the window":     aFailedDrainStartsNoOther,
		"two runs want every live worker": parallelRunsLeaveAWorker,
		"an outage during the drains":     anOutageTakesNoMoreThanTheWindow,
		"a budget fills the window":       aFullWindowSaysWhatHoldsIt,
		"an earlier run's drains":         drainsOfAnEarlierRunAreNotForgotten,
		"replicas in one window":          aWindowLosesOnlyWhatThePlanShowed,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// changed returns the names of the nodes that have had a change of a kind, such as "DELETE" or "drain".
func (e estate) changed(kind string) (names []string) {
	for _, change := range e.Stats().Changes {
		if words := strings.Fields(change); slices.Contains(words, kind) {
			names = append(names, words[1])
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// watchLeaving returns the most of the nodes that have been drained and not yet gone, at the start of any drain.
func (e estate) watchLeaving() *atomic.Int32 {
	most := new(atomic.Int32)
	var mu sync.Mutex
	e.server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
		if !isDrain(r) {
			return false
		}
		mu.Lock()
		defer mu.Unlock()
		next.ServeHTTP(w, r)
		listed := e.NodeStates()
		leaving := slices.DeleteFunc(e.changed("drain"), func(name string) bool { return listed[name] == "" })
		most.Store(max(most.Load(), int32(len(leaving))))
		return true
	})
	return most
}

func deadWorkersGoTogether(t *testing.T) {
	dead := numbered("spot", 30)
	e := newEstate(t, sim.V215, append(numbered("spot", 30), "db-1", "web-1")...)
	died(e.Cluster, time.Hour, dead...)
	// While the cluster is paused no deleted Machine goes, so a run that waited for one would never delete the next.
	e.Pause(true)
	var volumeLists, unlocked atomic.Int32
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if strings.HasSuffix(r.URL.Path, "/persistentvolumes") {
			volumeLists.Add(1)
		}
		if isDelete(r) && e.LockHolder() == "" {
			unlocked.Add(1)
		}
		return false
	})
	p := e.startRemove(dead...)
	awaitLog(t, "Rancher to remove the node", p)
	if !slices.Equal(e.changed("DELETE"), dead) || len(e.changed("drain")) > 0 || volumeLists.Load() != 2 || unlocked.Load() > 0 {
		t.Fatalf("the volumes were listed %d times, %d nodes went without the lock, and the changes are %q",
			volumeLists.Load(), unlocked.Load(), e.Stats().Changes)
	}
	e.Pause(false)
	kit.Contains(t, e.laptop.expect(0, p.Wait()).Stdout, dead...)
	wantMachines(t, e.Cluster, 2)
	e.wantHolder("")
}

func deadWorkersGoTogetherOnRKE1(t *testing.T) {
	_, server, cluster := joinedHost(t, sim.Options{})
	e, dead := estate{Cluster: cluster, t: t, server: server, laptop: newHost(t, "laptop")}, numbered("dead", 5)
	for _, name := range dead {
		e.AddNode(stock.Node{RequestedHostname: name, Worker: true})
	}
	died(cluster, time.Hour, dead...)
	e.Pause(true)
	p := e.startRemove(dead...)
	kit.Eventually(t, "every deletion", func() bool { return slices.Equal(e.changed("DELETE"), dead) })
	e.Pause(false)
	e.laptop.expect(0, p.Wait())
	if states := e.NodeStates(); len(states) != 1 {
		t.Errorf("the nodes are %v", states)
	}
}

func deadWorkersAreResumed(t *testing.T) {
	dead := numbered("spot", 25)
	e := newEstate(t, sim.V215, append(numbered("spot", 25), "db-1", "web-1")...)
	died(e.Cluster, time.Hour, dead...)
	e.killAt(isDelete, true, e.removing(dead...))
	if e.LockHolder() == "" {
		t.Fatal("the run was killed without the lock")
	}
	e.remove(append(dead, "--ok-if-gone")...)
	wantMachines(t, e.Cluster, 2)
	e.wantHolder("")
}

// reviveAt brings nodes back at the run's nth request for the volumes. Its plan makes the first, and the second comes just before it deletes.
func (e estate) reviveAt(nth int32, names ...string) {
	var lists atomic.Int32
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if strings.HasSuffix(r.URL.Path, "/persistentvolumes") && lists.Add(1) == nth {
			for _, name := range names {
				e.SetState(name, "")
			}
		}
		return false
	})
}

func aReturningWorkerStopsTheRest(t *testing.T) {
	dead := numbered("spot", 4)
	e := newEstate(t, sim.V215, append(numbered("spot", 4), "db-1", "web-1")...)
	died(e.Cluster, time.Hour, dead...)
	e.reviveAt(1, "spot-03")
	kit.Contains(t, e.refuses(4, "node-not-down", append(dead, "--only-if-down")...), "spot-03 cannot be removed")

	// A node that comes back after the last look at the whole cluster is not deleted either.
	died(e.Cluster, time.Hour, dead...)
	e.reviveAt(2, "spot-03")
	e.laptop.expectFailure(4, "node-not-down", e.startRemove(append(dead, "--only-if-down")...).Wait(), e.Cluster)
	if slices.Contains(e.changed("DELETE"), "spot-03") {
		t.Errorf("the changes are %q", e.Stats().Changes)
	}
	e.wantHolder("")
}

func returningWorkersGoOneAtATime(t *testing.T) {
	dead := numbered("spot", 3)
	e := newEstate(t, sim.V215, append(numbered("spot", 3), "db-1", "web-1")...)
	died(e.Cluster, time.Hour, dead...)
	e.laptop.Env = append(e.laptop.Env, "NODEGATE_SETTLE_TIME=3s")
	most, p := e.watchLeaving(), e.startRemove(dead...)
	awaitLog(t, "to come back", p)
	for _, name := range dead {
		e.SetState(name, "")
	}
	e.laptop.expect(0, p.Wait())
	if !slices.Equal(e.changed("drain"), dead) || most.Load() != 1 {
		t.Errorf("%d were leaving at once, and the changes are %q", most.Load(), e.Stats().Changes)
	}
}

func liveWorkersKeepToTheWindow(t *testing.T) {
	live := numbered("web", 7)
	e := newEstate(t, sim.V215, append(numbered("web", 8), "db-1")...)
	e.refuses(4, "last-of-role", append(numbered("web", 8), "--parallel", "8")...)
	e.refuses(2, "bad-usage", "web-00", "--parallel", "0")

	// A disruption budget keeps one node from going. It keeps its turn, and the others go past it.
	e.HoldDrain("web-00", "Cannot evict pod as it would violate the pod's disruption budget")
	most, p := e.watchLeaving(), e.startRemove(append(live, "--parallel", "3")...)
	awaitLog(t, "disruption budget", p)
	kit.Eventually(t, "the others to be gone", func() bool { return len(e.NodeStates()) == 3 })
	e.HoldDrain("web-00", "")
	e.laptop.expect(0, p.Wait())
	if !slices.Equal(e.changed("drain"), live) || most.Load() != 3 {
		t.Errorf("%d were leaving at once, and the changes are %q", most.Load(), e.Stats().Changes)
	}
	wantMachines(t, e.Cluster, 2)
	e.wantHolder("")
}

func aFailedDrainStartsNoOther(t *testing.T) {
	e := newEstate(t, sim.V215, append(numbered("web", 5), "db-1")...)
	e.laptop.Env = append(e.laptop.Env, "NODEGATE_SETTLE_TIME=1s")
	// The second node's drain lasts until the first has been given up.
	e.server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
		switch r.URL.Query().Get("action") {
		case "drain":
			next.ServeHTTP(w, r)
			e.SetState("web-00", sim.DrainFails)
			if slices.Contains(e.changed("drain"), "web-01") {
				e.SetState("web-01", "draining, for long")
			}
			return true
		case "uncordon":
			e.SetState("web-01", "drained")
		}
		return false
	})
	said := e.laptop.expectFailure(3, "drain-failed", e.startRemove(append(numbered("web", 4), "--parallel", "2")...).Wait(), e.Cluster).Stderr
	kit.Contains(t, said, "web-00 cannot be removed", "--ok-if-gone")
	e.wantChanges("POST web-00 drain", "POST web-01 drain", "POST web-00 uncordon", "DELETE web-01")
	e.wantHolder("")
}

func parallelRunsLeaveAWorker(t *testing.T) {
	e := newEstate(t, sim.V215, append(numbered("web", 4), "db-1")...)
	first, second := e.startRemove("web-00", "web-01", "--parallel", "2"), e.startRemove("web-02", "web-03", "--parallel", "2")
	codes := []int{first.Wait().Code, second.Wait().Code}
	states := e.NodeStates()
	delete(states, "db-1")
	if slices.Sort(codes); !slices.Equal(codes, []int{0, 4}) || len(states) == 0 {
		t.Fatalf("the runs exited %v, and the workers are %v\n%s\n%s", codes, states, first.Log(), second.Log())
	}
	for name, state := range states {
		if state != "active" {
			t.Errorf("%s stays, and is %s", name, state)
		}
	}
	e.wantHolder("")
}

func anOutageTakesNoMoreThanTheWindow(t *testing.T) {
	live := numbered("web", 6)
	e := newEstate(t, sim.V215, append(numbered("web", 7), "db-1")...)
	// The rack loses its link as the first drain starts. While the cluster is paused, no deleted node goes and frees its turn.
	e.Pause(true)
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if isDrain(r) {
			died(e.Cluster, 0, live...)
		}
		return false
	})
	p := e.startRemove(append(live, "--parallel", "2")...)
	awaitLog(t, "Rancher to remove the node", p)
	e.server.Intercept(nil)
	if deleted := e.changed("DELETE"); len(deleted) > 2 {
		t.Fatalf("%v were deleted at once", deleted)
	}
	p.Stop(syscall.SIGKILL)
}

func aFullWindowSaysWhatHoldsIt(t *testing.T) {
	e := newEstate(t, sim.V215, append(numbered("web", 4), "db-1")...)
	for _, name := range numbered("web", 2) {
		e.HoldDrain(name, "Cannot evict pod as it would violate the pod's disruption budget")
	}
	p := e.startRemove(append(numbered("web", 3), "--parallel", "2")...)
	awaitLog(t, "disruption budget (web-00)", p)
	kit.Eventually(t, "both deletions", func() bool { return len(e.changed("DELETE")) == 2 })
	kit.Contains(t, p.Stop(syscall.SIGTERM).Stderr, "these nodes have been deleted", "web-00")
	if drained := e.changed("drain"); len(drained) != 2 {
		t.Errorf("%v were drained", drained)
	}
}

func drainsOfAnEarlierRunAreNotForgotten(t *testing.T) {
	e := newEstate(t, sim.V215, append(numbered("web", 5), "db-1")...)
	e.SetState("web-00", sim.DrainFails)
	e.SetState("web-01", "draining")
	e.SetState("web-02", "draining")
	p := e.startRemove(append(numbered("web", 3), "--parallel", "2")...)
	awaitLog(t, "web-02 stays in the cluster, and may be cordoned", p)
	e.SetState("web-01", "drained")
	e.laptop.expectFailure(3, "drain-failed", p.Wait(), e.Cluster)
	if deleted := e.changed("DELETE"); !slices.Equal(deleted, []string{"web-01"}) {
		t.Errorf("%v were deleted", deleted)
	}
}

func aWindowLosesOnlyWhatThePlanShowed(t *testing.T) {
	e := newEstate(t, sim.V215, append(numbered("web", 5), "db-1")...)
	e.Put("/api/v1/persistentvolumes/logs", `{"status": {"phase": "Bound"}, "spec": {"claimRef": {"namespace": "shop", "name": "logs"},
		"csi": {"driver": "driver.longhorn.io", "volumeHandle": "logs"}}}`)
	for _, node := range numbered("web", 3) {
		e.Put("/apis/longhorn.io/v1beta2/namespaces/longhorn-system/replicas/"+node, `{"spec": {"volumeName": "logs", "healthyAt": "then", "nodeID": "`+node+`"}}`)
	}
	// The replica that was to stay dies during the drains.
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if isDrain(r) {
			died(e.Cluster, 0, "web-02")
		}
		return false
	})
	e.laptop.expectFailure(4, "only-copy-of-volume", e.startRemove("web-00", "web-01", "--parallel", "2").Wait(), e.Cluster)
	if deleted := e.changed("DELETE"); len(deleted) > 0 {
		t.Fatalf("%v were deleted", deleted)
	}
	kit.Contains(t, e.remove("web-00", "web-01", "--parallel", "2", "--abandon-volumes"), "shop/logs")
}

func TestAServerThatAnotherDeletesIsAwaitedUnderTheLock(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V215, "db-1", "db-2", "db-3", "web-1")
	e.AddMachine("all-1", "etcd", "controlplane", "worker")
	kit.Eventually(t, "all-1 to come up", func() bool { return e.NodeStates()["all-1"] == "active" })
	e.HoldDrain("all-1", "a pod is slow to stop")
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if isDrain(r) {
			e.Remove("all-1")
		}
		return false
	})
	p := e.startRemove("all-1")
	if awaitLog(t, "Rancher to remove the node", p); e.LockHolder() == "" {
		t.Error("the lock is free while the server is on its way out")
	}
	e.HoldDrain("all-1", "")
	e.laptop.expect(0, p.Wait())
	e.wantHolder("")
}
