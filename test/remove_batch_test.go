package test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// Scripts give Machines, and the failed run itself says to add --ok-if-gone.
func TestAFailedBatchLeavesNoNodeThatTheNextRunTakesForGone(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V215, "db-1", "web-1", "spot-1")
	e.AddNeverReady("spot-0", "worker")
	died(e.Cluster, time.Hour, "spot-1")
	machines := []string{e.machineOf("spot-0"), e.machineOf("spot-1")}
	e.server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if !isDelete(r) || !strings.HasSuffix(r.URL.Path, machines[1]) {
			return false
		}
		if !slices.Contains(e.changed("DELETE"), "spot-0") {
			return answer(w, http.StatusInternalServerError, `{"type": "error", "message": "not yet"}`)
		}
		return answer(w, http.StatusUnprocessableEntity, `{"type": "error", "message": "a webhook denied the request"}`)
	})
	kit.Contains(t, e.laptop.expect(5, e.startRemove(machines...).Wait(), e.Cluster).Stderr, "--ok-if-gone")
	e.server.Intercept(nil)
	kit.Eventually(t, "the Machine to go", func() bool { return e.machineOf("spot-0") == "" })
	e.remove(append(machines, "--ok-if-gone")...)
	e.wantNoNode("spot-0")
}

func (e estate) wantNoNode(name string) {
	e.t.Helper()
	if _, stays := e.KubeNodes()[name]; stays {
		e.t.Errorf("the Node %s is still in the cluster, after %q", name, e.Stats().Changes)
	}
}

func TestASecondRunByMachineLeavesNoNodeThatWasNeverReady(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"worker", "controlplane"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			e := newWorkers(t, rke2Version, numbered("web", 4)...)
			e.AddNeverReady("late", role)
			machine := e.machineOf("late")
			e.stopAt(syscall.SIGKILL, 1, func(r *http.Request) bool { return isDelete(r) && strings.HasSuffix(r.URL.Path, machine) }, true, machine)
			kit.Eventually(t, "the Machine to go", func() bool { return e.machineOf("late") == "" })
			e.remove(machine, "--ok-if-gone")
			e.wantNoNode("late")
			e.wantHolder("")
		})
	}
}

func TestAWorkerWhoseNodeIsReadyIsDrainedOnceRancherHasSeenItJoin(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		e := newWorkers(t, version, "web-1")
		e.SetState("web-1", "provisioning")
		p := e.startRemove("web-1")
		awaitLog(t, "Rancher to see that web-1 has joined", p)
		e.SetState("web-1", "")
		e.laptop.expect(0, p.Wait(), e.Cluster)
		e.wantChanges("POST web-1 drain", "DELETE web-1")
	})
}

func TestAKilledBatchAndItsSecondRunMarkEveryReport(t *testing.T) {
	api := kube.Start(t)
	forEachMethod(t, func(t *testing.T, version string) {
		e, store := newReportingWorkers(t, api, version)
		args := []string{"node-1", "node-2", "node-3", "--parallel", "2", "--ok-if-gone"}
		// The third drain starts only once an earlier node has gone.
		e.stopAt(syscall.SIGKILL, 3, isDrain, false, args...)
		e.remove(args...)
		store.wantReports("node-0 joined", "node-1 left", "node-2 left", "node-3 left")
	})
}

// RKE1 reports are matched by name, and a rolling replacement reuses names while the batch goes on.
func TestABatchDoesNotMarkAReplacementAsLeft(t *testing.T) {
	t.Parallel()
	e, store := newReportingWorkers(t, kube.Start(t), "")
	e.SetState("node-2", "draining")
	p := e.startRemove("node-1", "node-2", "--parallel", "2")
	kit.Eventually(t, "node-1 to go", func() bool {
		return slices.Contains(e.changed("DELETE"), "node-1") && e.Records()["node-1"].RequestedHostname == ""
	})
	newHost(t, "successor").with(store.env()...).join(0, e.Cluster, "--roles", "worker", "--node-name", "node-1")
	e.SetState("node-2", "drained")
	e.laptop.expect(0, p.Wait(), e.Cluster)
	rows := decode[fleetTable](t, newHost(t, "viewer").with(store.env()...).Start("fleet", "-o", "json").Wait()).rows()
	if !slices.Contains(rows, "node-1 joined") {
		t.Errorf("the new node-1 is %s, and the reports say %q", e.NodeStates()["node-1"], rows)
	}
}

// putReports gives each node the report of a host that has joined, in a store inside the cluster.
func (e estate) putReports(names ...string) {
	for _, name := range names {
		report := fmt.Sprintf(`{"format": 1, "state": "joined", "nodeName": %q, "machine": %q, "registered": true}`, name, e.machineOf(name))
		e.Put("/apis/coordination.k8s.io/v1/namespaces/nodegate/leases/nodegate-report-"+name,
			fmt.Sprintf(`{"metadata": {"resourceVersion": "1", "labels": {"nodegate.io/report": "true"}, "annotations": {"nodegate.io/report": %q}}}`, report))
	}
}

func TestOneReportThatCannotBeWrittenDoesNotStopTheOthers(t *testing.T) {
	t.Parallel()
	dead := numbered("spot", 5)
	e := newWorkers(t, rke2Version, dead...)
	e.putReports(dead...)
	died(e.Cluster, time.Hour, dead...)
	var writes atomic.Int32
	e.server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		isWrite := r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/nodegate-report-")
		return isWrite && writes.Add(1) == 1 && answer(w, http.StatusConflict, `{"kind": "Status", "code": 409, "reason": "Conflict"}`)
	})
	said := e.remove(dead...)
	if int(writes.Load()) < len(dead) || strings.Count(said, "could not mark the report") > 1 {
		t.Errorf("%d of %d reports were tried: %s", writes.Load(), len(dead), said)
	}
}

func TestAStopDuringADeletionNamesTheNodeThatMayStayCordoned(t *testing.T) {
	t.Parallel()
	live := numbered("web", 2)
	e := newWorkers(t, rke2Version, live...)
	machine := e.machineOf("web-01")
	deletes := func(r *http.Request) bool { return isDelete(r) && strings.HasSuffix(r.URL.Path, machine) }
	said := e.stopAt(syscall.SIGINT, 1, deletes, false, append(live, "--parallel", "2")...).Stderr
	if state := e.NodeStates()["web-01"]; state != "drained" {
		t.Fatalf("web-01 is %s", state)
	}
	if !regexp.MustCompile(`warning.*web-01`).MatchString(said) {
		t.Errorf("web-01 is drained and its deletion got no answer, but the run said:\n%s", said)
	}
}

func TestTheResultSaysWhichDrainsWereSkipped(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V215, append(numbered("web", 4), "db-1")...)
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if isDrain(r) && len(e.changed("drain")) == 0 {
			died(e.Cluster, 0, "web-02")
		}
		return false
	})
	said := e.remove(append(numbered("web", 3), "--parallel", "2")...)
	if slices.Contains(e.changed("drain"), "web-02") || strings.Count(said, "Skipped: the drain") != 1 {
		t.Errorf("want only web-02 to go with no drain, got %q and: %s", e.Stats().Changes, said)
	}
}

func TestABatchDoesNotPinTheLockForANodeThatStays(t *testing.T) {
	t.Parallel()
	e := newWorkers(t, rke2Version, "web-0", "web-1")
	// The second node's drain lasts until the first has been given up and opened again.
	e.SetState("web-1", "draining")
	var drains atomic.Int32
	e.stopAt(syscall.SIGKILL, 1, func(r *http.Request) bool {
		if isDrain(r) && drains.Add(1) == 1 {
			e.SetState("web-0", sim.DrainFails)
		}
		if r.URL.Query().Get("action") == "uncordon" {
			e.SetState("web-1", "drained")
		}
		return isDelete(r)
	}, true, "web-0", "web-1", "--parallel", "2")
	kit.Eventually(t, "web-1 to go", func() bool { return e.machineOf("web-1") == "" })
	e.add("cp-1")
	// The claim names the node that has stayed, so only its term can end it.
	if next := e.startRemove("cp-1", "--timeout", "60s").Wait(); next.Code != 0 {
		t.Errorf("web-0 is %s, and the lock's holder is %q: %s", e.NodeStates()["web-0"], e.LockHolder(), next)
	}
}
