package test

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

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

func TestAStopDuringADeletionNamesTheNodeThatMayStayCordoned(t *testing.T) {
	t.Parallel()
	live := numbered("web", 2)
	e := newWorkers(t, rke2Version, live...)
	machine := e.machineOf("web-01")
	said := e.stopAt(syscall.SIGINT, 1, deletesMachine(machine), false, e.removing(append(live, "--parallel", "2")...)).Stderr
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
	e.killAt(func(r *http.Request) bool {
		if isDrain(r) && drains.Add(1) == 1 {
			e.SetState("web-0", sim.DrainFails)
		}
		if r.URL.Query().Get("action") == "uncordon" {
			e.SetState("web-1", "drained")
		}
		return isDelete(r)
	}, true, e.removing("web-0", "web-1", "--parallel", "2"))
	kit.Eventually(t, "web-1 to go", func() bool { return e.machineOf("web-1") == "" })
	e.add("cp-1")
	// The claim names the node that has stayed, so only its term can end it.
	if next := e.startRemove("cp-1", "--timeout", "60s").Wait(); next.Code != 0 {
		t.Errorf("web-0 is %s, and the lock's holder is %q: %s", e.NodeStates()["web-0"], e.LockHolder(), next)
	}
}

func TestADrainThatWasDoneIsNotCalledSkipped(t *testing.T) {
	t.Parallel()
	e := newWorkers(t, rke2Version, "web-1")
	e.server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
		if !isDrain(r) {
			return false
		}
		next.ServeHTTP(w, r)
		// The drain ends, and the host is then switched off.
		e.SetState("web-1", sim.DrainedAndDown)
		return true
	})
	said := e.remove("web-1")
	e.wantChanges("POST web-1 drain", "DELETE web-1")
	if strings.Contains(said, "Skipped: the drain") {
		t.Errorf("web-1 was drained, but the run said: %s", said)
	}
}
