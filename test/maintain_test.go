package test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// TestMaintain patches three etcd nodes at once. Each begins on its host, reboots, and is ended from outside.
func TestMaintain(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		r := newEtcdRig(t, version, "NODEGATE_LEASE_DURATION=3s")
		nodes, laptop := r.hosts[:3], r.hosts[4].withAPI(r.cluster)
		for _, h := range nodes {
			if h.join(0, r.cluster); version == "" {
				h.settle(r.cluster)
			}
		}
		nodes[0].expectFailure(2, "api-token-needed", nodes[0].Start("maintain", "begin").Wait(), r.cluster)
		begun := make(chan host)
		for _, h := range nodes {
			p := h.withAPI(r.cluster).Start(append([]string{"maintain", "begin"}, apiFlags(r.cluster)...)...)
			t.Cleanup(func() { p.Signal(syscall.SIGKILL) })
			go func() {
				if result := p.Wait(); result.Code != 0 && t.Context().Err() == nil {
					t.Errorf("%s: %s", h.Name, result)
				}
				select {
				case begun <- h:
				case <-t.Context().Done():
				}
			}()
		}
		for range nodes {
			h := <-begun
			r.members.Kill(h.Name)
			holder := r.cluster.LockHolder()
			h.join(0, r.cluster)
			ending := laptop.Start(append([]string{"maintain", "end", h.Name}, apiFlags(r.cluster)...)...)
			awaitLog(t, "its etcd member to be well", ending)
			kit.Eventually(t, "etcd to take a write", func() bool { return r.members.Write(t.Context(), r.members.LiveVoter()) == nil })
			if away := inMaintenance(r.cluster); !slices.Equal(away, []string{h.Name}) || r.cluster.LockHolder() != holder || !strings.HasPrefix(holder, h.Name+"/") {
				t.Fatalf("%v are in maintenance, and the lock went from %q to %q", away, holder, r.cluster.LockHolder())
			}
			kit.Must(t, r.members.Restart(h.Name))
			laptop.expect(0, ending.Wait(), r.cluster)
		}
		wantInService(t, r.cluster)
		if voters := r.voters("node-0"); len(voters) != 3 {
			t.Errorf("the members are %v", voters)
		}
	})
}

// inMaintenance names the Nodes that have the mark.
func inMaintenance(c *sim.Cluster) (names []string) {
	for name, node := range c.KubeNodes() {
		if node.Annotations["nodegate.io/maintenance"] != "" {
			names = append(names, name)
		}
	}
	return names
}

// wantInService requires that no maintenance has left anything behind.
func wantInService(t *testing.T, c *sim.Cluster) {
	t.Helper()
	for name, node := range c.KubeNodes() {
		if node.Spec.Unschedulable {
			t.Errorf("%s is cordoned", name)
		}
	}
	if away, holder := inMaintenance(c), c.LockHolder(); len(away) > 0 || holder != "" {
		t.Errorf("%v are in maintenance, and the lock is held by %q", away, holder)
	}
}

func (e estate) startMaintain(args ...string) *fleet.Process {
	p := e.laptop.withAPI(e.Cluster).Start(slices.Concat([]string{"maintain"}, args, apiFlags(e.Cluster))...)
	e.t.Cleanup(func() { p.Signal(syscall.SIGKILL) })
	return p
}

// maintain runs a command that must succeed.
func (e estate) maintain(args ...string) string {
	e.t.Helper()
	return e.laptop.expect(0, e.startMaintain(args...).Wait(), e.Cluster).Stdout
}

// cannotMaintain runs a command that must end with that exit code and reason, and change neither a node nor the lock.
func (e estate) cannotMaintain(code int, reason string, args ...string) string {
	e.t.Helper()
	before, holder := len(e.Stats().Changes), e.LockHolder()
	said := e.laptop.expectFailure(code, reason, e.startMaintain(args...).Wait(), e.Cluster).Stderr
	if len(e.Stats().Changes) != before || e.LockHolder() != holder {
		e.t.Fatalf("the run made the changes %v, and the lock is held by %q", e.Stats().Changes[before:], e.LockHolder())
	}
	return said
}

func TestMaintenanceAndOtherChanges(t *testing.T) {
	t.Parallel()
	run := func(name string, test func(*testing.T, estate)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newEstate(t, sim.V215, "db-1", "db-2", "db-3", "web-1", "web-2"))
		})
	}
	run("it waits for a member that is down", func(t *testing.T, e estate) {
		kit.Contains(t, e.maintain("begin", "db-1", "--dry-run"), "can be spared")
		e.SetState("db-3", "unavailable")
		kit.Contains(t, e.cannotMaintain(6, "cannot-spare-node", "begin", "db-1", "--dry-run"), "db-3", "lose quorum")
		waiting := e.startMaintain("begin", "db-1", "--accept-downtime")
		awaitLog(t, "etcd would lose quorum", waiting)
		e.wantHolder("")
		e.wantChanges()
		e.SetState("db-3", "")
		e.laptop.expect(0, waiting.Wait())
	})
	run("it waits for a member that has died and still reads as Ready", func(t *testing.T, e estate) {
		e.server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			return strings.HasSuffix(r.URL.Path, "/kube-node-lease/leases/db-3") &&
				answer(w, http.StatusOK, `{"kind": "Lease", "spec": {"renewTime": "2026-01-01T00:00:00.000000Z"}}`)
		})
		waiting := e.startMaintain("begin", "db-1")
		awaitLog(t, "a new heartbeat from db-3", waiting)
		e.wantChanges()
		e.server.Intercept(nil)
		e.laptop.expect(0, waiting.Wait())
	})
	run("a removal and a join wait for it, even without its lock", func(t *testing.T, e estate) {
		e.maintain("begin", "db-1")
		kit.Contains(t, e.laptop.run(3, append([]string{"fleet"}, apiFlags(e.Cluster)...)...).Stdout, "4 joined, 1 maintenance")
		e.Put(sim.LockPath, "")
		removing, joining := e.startRemove("db-2"), newHost(t, "db-4").withAPI(e.Cluster).startJoin(e.Cluster)
		awaitLog(t, "the maintenance of db-1 to end", removing, joining)
		removing.Stop(syscall.SIGKILL)
		kit.Contains(t, e.maintain("begin", "db-1", "-o", "json"), `"changed": false`)
		e.wantChanges("PATCH db-1")
		e.maintain("end", "db-1")
		e.laptop.expect(0, joining.Wait())
	})
	run("a node that dies in it is removed", func(t *testing.T, e estate) {
		e.maintain("begin", "db-1")
		e.SetState("db-1", "unavailable")
		e.cannotMaintain(6, "node-not-back", "end", "db-1", "--dry-run")
		e.remove("db-1")
		wantInService(t, e.Cluster)
	})
	run("a refused removal leaves its lock", func(_ *testing.T, e estate) {
		e.maintain("begin", "db-1")
		holder := e.LockHolder()
		e.SetState("db-2", "unavailable")
		e.refuses(4, "quorum-at-risk", "db-1")
		e.wantHolder(holder)
	})
	run("a Ready from before the reboot is no proof", func(t *testing.T, e estate) {
		e.maintain("begin", "db-1")
		const heartbeat = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/db-1"
		e.Put(heartbeat, `{"spec": {"renewTime": "2026-01-01T00:00:00.000000Z"}}`)
		kit.Contains(t, e.cannotMaintain(6, "node-not-back", "end", "db-1", "--timeout", "6s"), "kubelet to report")
		e.Put(heartbeat, "")
		kit.Contains(t, e.cannotMaintain(6, "node-not-back", "end", "db-1", "--rebooted", "--dry-run"), "to reboot")
		e.maintain("end", "db-1")
		wantInService(t, e.Cluster)
	})
	run("workers take no lock, and the last one waits", func(t *testing.T, e estate) {
		e.SetState("web-1", sim.Cordoned)
		e.maintain("begin", "web-1")
		e.wantHolder("")
		e.cannotMaintain(6, "node-in-maintenance", "begin", "web-2", "--dry-run")
		kit.Contains(t, e.maintain("end", "web-1"), "somebody else cordoned")
		if !e.KubeNodes()["web-1"].Spec.Unschedulable || len(inMaintenance(e.Cluster)) > 0 {
			t.Errorf("the Node is %+v", e.KubeNodes()["web-1"])
		}
		e.cannotMaintain(2, "bad-usage", "begin", "")
		e.cannotMaintain(4, "node-unknown", "begin", "web-3")
	})
	run("the lock of a run that was killed before its mark is taken over", func(_ *testing.T, e estate) {
		e.pin("db-1/" + string(e.KubeNodes()["db-1"].UID) + "/maintain/" + e.machineOf("db-1"))
		e.maintain("begin", "db-2")
	})
	run("its lock is freed although the Node was made anew", func(_ *testing.T, e estate) {
		e.pin("db-1/uid-of-the-earlier-node/maintain/" + e.machineOf("db-1"))
		e.maintain("end", "db-1")
		e.wantHolder("")
	})
	run("the shipped unit ends no maintenance whose reboot is still to come", func(t *testing.T, e estate) {
		unit, err := os.ReadFile("../packaging/patching/nodegate-maintain-end.service")
		kit.Must(t, err)
		_, command, _ := strings.Cut(string(unit), "\nExecStart=nodegate maintain ")
		command, _, _ = strings.Cut(command, "\n")
		atBoot := append(strings.Fields(command), "db-1")
		e.maintain(atBoot...)
		e.maintain("begin", "db-1")
		kit.Contains(t, e.cannotMaintain(6, "node-not-back", append(atBoot, "--dry-run")...), "to reboot")
	})
	run("a pod that tolerates the cordon is evicted once", drainPastAPodThatComesBack)
	run("it holds a store's etcd slot too", func(t *testing.T, e estate) {
		store, withoutStore := initSlots(t, kube.Start(t), 1), slices.Clone(e.laptop.Env)
		e.laptop.Env = append(e.laptop.Env, store.env()...)
		e.maintain("begin", "db-1")
		e.laptop.Env = withoutStore
		// A unit or a script that tries again must not be told that all is free.
		for range 2 {
			e.cannotMaintain(6, "etcd-slot-not-released", "end", "db-1")
		}
		held := store.holders()
		e.laptop.Env = append(e.laptop.Env, store.env()...)
		if e.maintain("end", "db-1"); len(held) != 1 || len(store.holders()) != 0 {
			t.Errorf("the slot went from %v to %v", held, store.holders())
		}
	})
}

// Calico's and Cilium's operators tolerate every taint, and the scheduler prefers the node that has just been emptied.
func drainPastAPodThatComesBack(t *testing.T, e estate) {
	const pods = "/api/v1/namespaces/shop/pods/"
	put := func(name, owner string) {
		e.Put(pods+name, fmt.Sprintf(`{"metadata": {"ownerReferences": [{"kind": "ReplicaSet", "uid": %q, "controller": true}]},
			"spec": {"nodeName": "web-1"}}`, owner))
	}
	put("operator-0", "operator")
	put("cart-0", "cart")
	var comebacks atomic.Int32
	e.server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if path.Base(r.URL.Path) != "eviction" {
			return false
		}
		pod := path.Base(path.Dir(r.URL.Path))
		if e.Put(pods+pod, ""); strings.HasPrefix(pod, "operator") {
			put(fmt.Sprint("operator-", comebacks.Add(1)), "operator")
		} else if pod == "cart-0" {
			// The scheduler had chosen the node for this pod just before the cordon.
			put("late-0", "late")
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, `{"kind": "Status", "status": "Success"}`)
		return true
	})
	kit.Contains(t, e.maintain("begin", "web-1", "--timeout", "15s"),
		"Evicted: shop/cart-0, shop/operator-0, shop/late-0\n", "Skipped: the eviction of shop/operator-1")
}

func TestMaintenanceOfASmallCluster(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "db-2", "web-1")
	e.cannotMaintain(4, "maintenance-needs-downtime", "begin", "db-1")
	e.cannotMaintain(4, "maintenance-needs-downtime", "begin", "web-1")
	if kit.Contains(t, e.maintain("begin", "web-1", "--accept-downtime"), "Skipped: the drain"); e.KubeNodes()["web-1"].Spec.Unschedulable {
		t.Error("the only worker was cordoned")
	}
	e.maintain("begin", "db-1", "--accept-downtime")
	e.cannotMaintain(6, "node-in-maintenance", "begin", "db-2", "--accept-downtime", "--dry-run")
	e.Disconnect(true)
	ending := e.startMaintain("end", "db-1")
	awaitLog(t, "the cluster's own API", ending)
	e.Disconnect(false)
	e.laptop.expect(0, ending.Wait())
	e.maintain("end", "web-1")
	wantInService(t, e.Cluster)
}

// Each run is killed at its first write, the next at its second, and so on, once the server has carried that write out.
func TestMaintenanceResumes(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "db-2", "db-3", "web-1")
	var mu sync.Mutex
	var running *fleet.Process
	var writesLeft atomic.Int32
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, next http.Handler) bool {
		if r.Method == http.MethodGet || writesLeft.Add(-1) != 0 {
			return false
		}
		next.ServeHTTP(httptest.NewRecorder(), r)
		mu.Lock()
		defer mu.Unlock()
		running.Signal(syscall.SIGKILL)
		panic(http.ErrAbortHandler)
	})
	for _, verb := range []string{"begin", "end"} {
		kills := 0
		for _, writes := range []int32{1, 1, 2, -1} {
			writesLeft.Store(writes)
			mu.Lock()
			running = e.startMaintain(verb, "db-1")
			mu.Unlock()
			if result := running.Wait(); result.Signal == syscall.SIGKILL {
				kills++
			} else {
				e.laptop.expect(0, result)
			}
		}
		if kills < 2 || verb == "begin" && !strings.HasPrefix(e.LockHolder(), "db-1/") {
			t.Fatalf("%s was killed %d times, and the lock is held by %q", verb, kills, e.LockHolder())
		}
	}
	e.wantChanges("PATCH db-1", "PATCH db-1")
	wantInService(t, e.Cluster)
}

// patchFirst makes the errands that take a server out wait until it has been patched, amid all the other errands.
// Its member is down for a while, so watchQuorum sees any other change that did not wait.
func (c *churn) patchFirst(node string) {
	i := slices.IndexFunc(c.errands, func(e *errand) bool { return e.verb == "maintain" })
	begin, end := c.errands[i], c.errands[i+1]
	patch := sync.OnceFunc(func() {
		if c.pursue(begin); !slices.Contains(inMaintenance(c.cluster), node) {
			return
		}
		c.members.Kill(node)
		before := c.members.Running()
		if time.Sleep(2 * time.Second); !slices.Equal(c.members.Running(), before) {
			c.Errorf("while %s was in maintenance, the members went from %v to %v", node, before, c.members.Running())
		}
		if err := c.members.Restart(node); err != nil {
			c.Error(err)
		}
		c.pursue(end)
	})
	for _, e := range c.errands {
		if e.node == node {
			e.first = patch
		}
	}
}
