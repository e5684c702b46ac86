package test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodegate/nodegate/registration/rancher"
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
			e.killAt(deletesMachine(machine), true, e.removing(machine))
			kit.Eventually(t, "the Machine to go", func() bool { return e.machineOf("late") == "" })
			e.remove(machine, "--ok-if-gone")
			e.wantNoNode("late")
			e.wantHolder("")
		})
	}
}

func deletesMachine(machine string) func(*http.Request) bool {
	return func(r *http.Request) bool { return isDelete(r) && strings.HasSuffix(r.URL.Path, machine) }
}

func TestARefusedDeletionOfANeverReadyWorkerFreesTheLock(t *testing.T) {
	t.Parallel()
	e := newWorkers(t, rke2Version, "web-1", "cp-1")
	e.AddNeverReady("late", "worker")
	machine := e.machineOf("late")
	e.server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		return deletesMachine(machine)(r) && answer(w, http.StatusUnprocessableEntity, `{"type": "error", "message": "a webhook denied the request"}`)
	})
	first := e.laptop.expect(5, e.startRemove(machine).Wait(), e.Cluster)
	e.server.Intercept(nil)
	if holder := e.LockHolder(); holder != "" {
		t.Errorf("the holder is %q after %q and: %s", holder, e.Stats().Changes, first)
	}
	if next := e.startRemove("cp-1").Wait(); next.Code != 0 {
		t.Errorf("the next removal: %s", next)
	}
}

func TestOnlyIfDownFinishesANeverReadyWorker(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"one 503", "a kill"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			e := newWorkers(t, rke2Version, "web-1")
			e.AddNeverReady("late", "worker")
			machine := e.machineOf("late")
			args := []string{machine, "--only-if-down", "--ok-if-gone"}
			var count atomic.Int32
			if fault == "a kill" {
				e.killAt(deletesMachine(machine), false, e.removing(args...))
			} else {
				e.server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
					return deletesMachine(machine)(r) && count.Add(1) == 1 && answer(w, http.StatusServiceUnavailable, `{"type": "error", "message": "restarting"}`)
				})
			}
			if r := e.startRemove(args...).Wait(); r.Code != 0 {
				t.Errorf("the changes are %q, the holder is %q: %s", e.Stats().Changes, e.LockHolder(), r)
			}
		})
	}
}

func TestRemovingADeletedJoinerTakesItsNodeAndFreesItsSlot(t *testing.T) {
	t.Parallel()
	e, store := newEstate(t, sim.V215, "db-1", "db-2", "db-3", "web-1"), initSlots(t, kube.Start(t), 1)
	e.laptop.Env = append(e.laptop.Env, store.env()...)
	e.AddNeverReady("db-4", "etcd")
	machine := e.machineOf("db-4")
	// The host died in its join, and an operator has deleted its Machine in Rancher.
	store.pin("prod", "db-4/0123456789abcdef/join/"+machine)
	e.pin("db-4/0123456789abcdef/join/" + machine)
	e.DeleteMachine(machine)
	kit.Contains(t, e.refuses(4, "node-left-behind", machine), "db-4 (")
	said := e.remove(machine, "db-4")
	e.wantNoNode("db-4")
	if holders := store.holders(); len(holders) > 0 || e.LockHolder() != "" {
		t.Errorf("the slot is held by %q and the lock by %q, after: %s", holders, e.LockHolder(), said)
	}
}

func TestAMachineIsNotGoneWhileANodeMayBeItsLeftover(t *testing.T) {
	t.Parallel()
	e := newWorkers(t, rke2Version, "web-1")
	e.AddNeverReady("late", "worker")
	e.AddNeverReady("other", "worker")
	machine := e.machineOf("late")
	e.DeleteMachine(machine)
	e.DeleteMachine(e.machineOf("other"))
	said := e.refuses(4, "node-left-behind", machine, "--ok-if-gone")
	// A node's name cannot stand for those Nodes.
	e.remove("web-7", "custom-worker-7", "--ok-if-gone")
	e.wantChanges()
	advised := []string{machine, "--ok-if-gone"}
	for _, found := range regexp.MustCompile(`(?:late|other) \((\S+), `).FindAllStringSubmatch(said, -1) {
		advised = append(advised, found[1])
	}
	e.remove(advised...)
	e.wantNoNode("late")
	e.wantNoNode("other")
	e.remove(machine, "--ok-if-gone")
}

func TestAMachineThatIsListedAgainIsRemoved(t *testing.T) {
	t.Parallel()
	e := newWorkers(t, rke2Version, "web-1")
	e.AddNeverReady("late", "worker")
	machine := e.machineOf("late")
	e.hideMachineAtFirst(machine)
	if said := e.remove(machine, "--ok-if-gone"); e.machineOf("late") != "" {
		t.Errorf("the Machine is still there, after: %s", said)
	}
	e.wantNoNode("late")
}

func TestAnAnnotationThatFailedIsWrittenBeforeTheDeletion(t *testing.T) {
	t.Parallel()
	e := newWorkers(t, rke2Version, "web-1")
	e.AddNeverReady("late", "worker")
	var patches atomic.Int32
	e.server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		return r.Method == http.MethodPatch && patches.Add(1) == 1 && answer(w, http.StatusServiceUnavailable, `{"kind": "Status", "code": 503}`)
	})
	if said := e.remove("late"); patches.Load() != 2 {
		t.Errorf("want one request that fails and one that works, got %d: %s", patches.Load(), said)
	}
}

func TestTheLastLookComesAfterTheAnnotation(t *testing.T) {
	t.Parallel()
	e := newWorkers(t, rke2Version, "web-1")
	e.AddNeverReady("late", "worker")
	var requests []string
	var mu sync.Mutex
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		mu.Lock()
		defer mu.Unlock()
		if isDelete(r) || strings.Contains(r.URL.Path, "/api/v1/nodes") {
			requests = append(requests, r.Method)
		}
		return false
	})
	e.remove("late")
	mu.Lock()
	defer mu.Unlock()
	if got := strings.Join(slices.Compact(requests), " "); !strings.HasPrefix(got, "GET PATCH GET DELETE") {
		t.Errorf("the Nodes were not read between the annotation and the deletion: %s", got)
	}
}

func TestAnOldMachinesNameNeverLeadsToItsReplacement(t *testing.T) {
	t.Parallel()
	e := newWorkers(t, rke2Version, "web-1", "cp-1")
	old := e.machineOf("cp-1")
	e.killAt(deletesMachine(old), true, e.removing(old))
	kit.Eventually(t, "the Machine to go", func() bool { return e.machineOf("cp-1") == "" })
	// The replacement's Node has registered, and is not Ready yet.
	e.AddNeverReady("cp-1", "controlplane")
	successor := e.machineOf("cp-1")
	e.hideMachineAtFirst(successor)
	said := e.remove(old)
	if e.machineOf("cp-1") != successor {
		t.Errorf("remove %s took %s, by %q: %s", old, successor, e.Stats().Changes, said)
	}
}

// hideMachineAtFirst leaves a Machine out of Rancher's list until a run first reads the lock.
func (e estate) hideMachineAtFirst(machine string) {
	var warm atomic.Bool
	e.server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
		if strings.Contains(r.URL.Path, "/leases") {
			warm.Store(true)
		}
		if warm.Load() || r.Method != http.MethodGet || !strings.Contains(r.URL.Path, "cluster.x-k8s.io.machines") {
			return false
		}
		r.Header.Del("Accept-Encoding")
		recorded := httptest.NewRecorder()
		next.ServeHTTP(recorded, r)
		var list struct {
			Type string            `json:"type"`
			Data []json.RawMessage `json:"data"`
		}
		if err := json.Unmarshal(recorded.Body.Bytes(), &list); err != nil {
			e.t.Error(err)
		}
		list.Data = slices.DeleteFunc(list.Data, func(item json.RawMessage) bool { return strings.Contains(string(item), machine) })
		text, _ := json.Marshal(list)
		return answer(w, http.StatusOK, string(text))
	})
}

func TestARealAPIServerTakesTheNoteOnlyForTheNodeThatWasRead(t *testing.T) {
	t.Parallel()
	api := kube.Start(t)
	client := rancher.DirectKube(&rancher.Server{URL: api.URL, Transport: api.Transport}, kube.AdminToken, 0)
	read := func() *rancher.KubeNode {
		n, err := client.Node(t.Context(), "late")
		kit.Must(t, err)
		return n
	}
	create := func() *rancher.KubeNode {
		api.Do(t, kube.AdminToken, http.MethodPost, "/api/v1/nodes", `{"metadata": {"name": "late", "annotations": {"theirs": "kept"}}}`)
		return read()
	}
	first := create()
	kit.Must(t, client.NoteMachine(t.Context(), first, "custom-1"))
	if now := read(); (rancher.Node{Kube: now}).FormerMachine() != "custom-1" || now.Metadata.Annotations["theirs"] != "kept" {
		t.Errorf("the annotations are %v", now.Metadata.Annotations)
	}
	kit.Must(t, client.DeleteNode(t.Context(), first))
	create()
	if err := client.NoteMachine(t.Context(), first, "custom-1"); err == nil || (rancher.Node{Kube: read()}).FormerMachine() != "" {
		t.Errorf("a later Node of that name took the note, with the error %v", err)
	}
}
