package test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/kit"
)

// awaitLeft waits until that many reports have been marked, which a removal does in the background.
func (s slots) awaitLeft(count int) {
	s.t.Helper()
	kit.Eventually(s.t, "the reports to be marked", func() bool { return strings.Count(strings.Join(s.joinReports(), ""), `"state":"left"`) == count })
}

func TestAKilledBatchAndItsSecondRunMarkEveryReport(t *testing.T) {
	api := kube.Start(t)
	forEachMethod(t, func(t *testing.T, version string) {
		e, store, _ := newReportingWorkers(t, api, version, 3)
		args := []string{"node-1", "node-2", "node-3", "--parallel", "2", "--ok-if-gone"}
		// The third drain starts only once an earlier node has gone.
		var drains atomic.Int32
		e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			if !isDrain(r) || drains.Add(1) < 3 {
				return false
			}
			// The server notices that a client has gone only once the body has been read.
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
			return true
		})
		p := e.startRemove(args...)
		kit.Eventually(t, "the third drain", func() bool { return drains.Load() >= 3 })
		store.awaitLeft(len(e.changed("DELETE")))
		p.Stop(syscall.SIGKILL)
		e.server.Intercept(nil)
		e.remove(args...)
		store.wantReports("node-0 joined", "node-1 left", "node-2 left", "node-3 left")
	})
}

// RKE1 reports are matched by name, and a rolling replacement reuses names while the batch goes on.
func TestABatchDoesNotMarkAReplacementAsLeft(t *testing.T) {
	t.Parallel()
	e, store, _ := newReportingWorkers(t, kube.Start(t), "", 3)
	e.SetState("node-2", "draining")
	p := e.startRemove("node-1", "node-2", "--parallel", "2")
	kit.Eventually(t, "node-1 to go", func() bool {
		return slices.Contains(e.changed("DELETE"), "node-1") && e.Records()["node-1"].RequestedHostname == ""
	})
	store.awaitLeft(1)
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

func TestReportsThatCouldNotBeListedAreMarkedAtTheEnd(t *testing.T) {
	t.Parallel()
	e := newWorkers(t, rke2Version, "web-1", "web-2")
	e.putReports("web-2")
	var lists, writes atomic.Int32
	e.server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/nodegate-report-") {
			writes.Add(1)
		}
		isList := strings.HasSuffix(r.URL.Path, "/namespaces/nodegate/leases")
		return isList && lists.Add(1) == 1 && answer(w, http.StatusInternalServerError, `{"kind": "Status", "code": 500}`)
	})
	if said := e.remove("web-2"); lists.Load() != 2 || writes.Load() != 1 {
		t.Errorf("the reports were listed %d times and written %d times: %s", lists.Load(), writes.Load(), said)
	}
}

func TestASecondRunByMachineMarksTheReportOfANeverReadyNode(t *testing.T) {
	t.Parallel()
	e := newWorkers(t, rke2Version, "web-1")
	e.AddNeverReady("late", "controlplane")
	machine := e.machineOf("late")
	e.putReports("late")
	e.killAt(deletesMachine(machine), true, e.removing(machine))
	kit.Eventually(t, "the Machine to go", func() bool { return e.machineOf("late") == "" })
	var writes atomic.Int32
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/nodegate-report-") {
			writes.Add(1)
		}
		return false
	})
	if said := e.remove(machine); writes.Load() == 0 {
		t.Errorf("the report was not marked: %s", said)
	}
}

func TestReportsThatDoNotAnswerDoNotHoldABatchUp(t *testing.T) {
	t.Parallel()
	live := numbered("web", 8)
	e := newWorkers(t, rke2Version, live...)
	// No list of reports is answered until every node has been deleted.
	var waiting, overlaps atomic.Int32
	deleted := make(chan struct{})
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if strings.HasSuffix(r.URL.Path, "/namespaces/nodegate/leases") {
			if waiting.Add(1) > 1 {
				overlaps.Add(1)
			}
			defer waiting.Add(-1)
			select {
			case <-deleted:
			case <-r.Context().Done():
			}
		}
		return false
	})
	p := e.startRemove(append(live, "--parallel", "2")...)
	kit.Eventually(t, "every deletion", func() bool { return len(e.changed("DELETE")) == len(live) })
	close(deleted)
	if e.laptop.expect(0, p.Wait(), e.Cluster); overlaps.Load() == 0 {
		t.Error("the run waited for each list before it went on")
	}
}

func TestAnRKE1HostThatReportsWhileItGoesEndsAsLeft(t *testing.T) {
	t.Parallel()
	e, store, hosts := newReportingWorkers(t, kube.Start(t), "", 1)
	e.Pause(true)
	p := e.startRemove("node-1")
	awaitLog(t, "Rancher to remove the node", p)
	store.awaitLeft(1)
	// The watcher reports once more, and then the host is destroyed.
	watcher := hosts[1].Start("health", "--watch", "--interval", "1s")
	kit.Eventually(t, "the watcher's report", func() bool { return strings.Contains(strings.Join(store.joinReports(), ""), `"health":`) })
	watcher.Stop(syscall.SIGKILL)
	e.Pause(false)
	e.laptop.expect(0, p.Wait(), e.Cluster)
	store.wantReports("node-0 joined", "node-1 left")
}
