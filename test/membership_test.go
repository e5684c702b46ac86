package test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// This file holds what the tests of removals, names and locks share.

// estate is a running RKE2 cluster whose nodes have no hosts, and an operator's machine.
type estate struct {
	*sim.Cluster
	t      *testing.T
	server *sim.Server
	laptop host
}

// newEstate makes a cluster of the named nodes. Those named db-* are etcd and control-plane nodes, cp-* control-plane nodes,
// and all others workers.
func newEstate(t *testing.T, dialect sim.Dialect, names ...string) estate {
	t.Helper()
	e := estate{t: t, server: newServer(t, sim.Options{Dialect: dialect}), laptop: newHost(t, "laptop")}
	e.Cluster = e.server.NewDistribution("prod", rke2Version)
	e.laptop.Env = append(e.laptop.Env, "NODEGATE_LEASE_DURATION=3s")
	e.add(names...)
	return e
}

func (e estate) add(names ...string) {
	e.t.Helper()
	for _, name := range names {
		switch kind, _, _ := strings.Cut(name, "-"); kind {
		case "db":
			e.AddMachine(name, "etcd", "controlplane")
		case "cp":
			e.AddMachine(name, "controlplane")
		default:
			e.AddMachine(name, "worker")
		}
	}
	for _, name := range names {
		kit.Eventually(e.t, name+" to come up", func() bool { return e.NodeStates()[name] == "active" })
	}
}

// joinWorker joins a host named "node" to the cluster.
func (e estate) joinWorker() host {
	e.t.Helper()
	h := newHost(e.t, "node")
	h.join(0, e.Cluster, "--roles", "worker")
	h.enableAgent()
	return h
}

// machineOf returns the name of the newest Machine with that node name.
func (e estate) machineOf(name string) (machine string) {
	for _, m := range e.Machines() {
		if m.NodeName == name {
			machine = m.Name
		}
	}
	return machine
}

func (e estate) startRemove(args ...string) *fleet.Process {
	return e.laptop.startRemove(e.Cluster, append(args, "--yes")...)
}

// remove runs a removal that must succeed.
func (e estate) remove(args ...string) string {
	e.t.Helper()
	return e.laptop.expect(0, e.startRemove(args...).Wait(), e.Cluster).String()
}

// refuses runs a removal that must end with that exit code and reason, and change no node.
func (e estate) refuses(code int, reason string, args ...string) string {
	e.t.Helper()
	before := len(e.Stats().Changes)
	said := e.laptop.expectFailure(code, reason, e.startRemove(args...).Wait(), e.Cluster).Stderr
	if len(e.Stats().Changes) != before {
		e.t.Fatalf("a refused removal made changes: %v", e.Stats().Changes[before:])
	}
	return said
}

// wantChanges requires all that has been done to the cluster's nodes through the API.
func (e estate) wantChanges(want ...string) {
	e.t.Helper()
	if got := e.Stats().Changes; !slices.Equal(got, want) {
		e.t.Fatalf("the changes were %q, want %q", got, want)
	}
}

// pin leaves the cluster's lock as a run that was cut off would.
func (e estate) pin(holder string) {
	e.Put(sim.LockPath, fmt.Sprintf(`{"metadata": {"resourceVersion": "1"}, "spec": {"holderIdentity": %q}}`, holder))
}

func (e estate) wantHolder(want string) {
	e.t.Helper()
	if got := e.LockHolder(); got != want {
		e.t.Fatalf("the lock's holder is %q, want %q", got, want)
	}
}

func isDrain(r *http.Request) bool  { return r.URL.Query().Get("action") == "drain" }
func isDelete(r *http.Request) bool { return r.Method == http.MethodDelete }

// killAt starts a run and kills it at its first request that fits. carriedOut says whether Rancher still acts on that request.
func (e estate) killAt(fits func(*http.Request) bool, carriedOut bool, start func() *fleet.Process) {
	e.t.Helper()
	e.stopAt(syscall.SIGKILL, 1, fits, carriedOut, start)
}

// removing returns a function that starts a removal.
func (e estate) removing(args ...string) func() *fleet.Process {
	return func() *fleet.Process { return e.startRemove(args...) }
}

// stopAt is killAt for any signal, and for the nth request that fits.
func (e estate) stopAt(signal syscall.Signal, nth int32, fits func(*http.Request) bool, carriedOut bool, start func() *fleet.Process) fleet.Result {
	e.t.Helper()
	started, stopped := make(chan *fleet.Process, 1), make(chan fleet.Result, 1)
	var count atomic.Int32
	e.server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
		if !fits(r) || count.Add(1) != nth {
			return false
		}
		result := (<-started).Stop(signal)
		if carriedOut {
			next.ServeHTTP(w, r)
		}
		stopped <- result
		return true
	})
	defer e.server.Intercept(nil)
	started <- start()
	kit.Eventually(e.t, "the request at which to stop the run", func() bool { return len(stopped) > 0 })
	return <-stopped
}
