package test

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func TestRemovalsAtTheSameMomentTakeTurns(t *testing.T) {
	t.Parallel()
	for reason, names := range map[string][]string{"etcd-two-members": {"db-1", "db-2", "db-3"}, "last-of-role": {"web-1", "web-2", "web-3", "web-4"}} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			e := newEstate(t, sim.V215, "db-1", "db-2", "db-3", "web-1", "web-2", "web-3", "web-4")
			if reason == "last-of-role" {
				// Workers exclude each other even while the lock for members is somebody else's.
				e.pin("db-1/0123/join/" + e.machineOf("db-1"))
			}
			// Every run is shown its plan before any is let go on, so none can have seen another's work.
			var sessions []*terminalSession
			for _, name := range names {
				sessions = append(sessions, e.laptop.withAPI(e.Cluster).onTerminal(append([]string{"remove", name}, apiFlags(e.Cluster)...)...))
				sessions[len(sessions)-1].awaitQuestion()
			}
			for _, s := range sessions {
				_, err := s.terminal.WriteString("y\n")
				kit.Must(t, err)
			}
			succeeded := 0
			for _, s := range sessions {
				if s.cmd.Wait() == nil {
					succeeded++
				} else {
					kit.Contains(t, s.end(4), reason)
				}
			}
			// Each run that succeeds deletes one node, after draining it if it is a worker. The others change nothing.
			want := map[string][2]int{"etcd-two-members": {1, 1}, "last-of-role": {3, 6}}[reason]
			if e.wantHolder(""); succeeded != want[0] || len(e.Stats().Changes) != want[1] {
				t.Errorf("%d runs succeeded, and the changes were %v", succeeded, e.Stats().Changes)
			}
		})
	}
}

// When a member has gone, Rancher gives the others new plans, and their probes fail until those have been applied.
func TestARemovalIsNotRefusedForWhatAnotherIsRecoveringFrom(t *testing.T) {
	t.Parallel()
	for reason, restarting := range map[string][]string{"quorum-at-risk": {"db-3"}, "last-of-role": {"db-3", "db-4"}} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			e := newEstate(t, sim.V215, "db-1", "db-2", "db-3", "db-4", "web-1")
			second := e.laptop.withAPI(e.Cluster).onTerminal(append([]string{"remove", "db-2"}, apiFlags(e.Cluster)...)...)
			second.awaitQuestion()
			e.HoldDrain("db-1", "waiting for a pod")
			first := e.startRemove("db-1")
			awaitLog(t, "Rancher to remove the node", first)
			for _, name := range restarting {
				e.BreakEtcd(name)
			}
			e.HoldDrain("db-1", "")
			awaitLog(t, "to be healthy again", first)

			_, err := second.terminal.WriteString("y\n")
			kit.Must(t, err)
			kit.Eventually(t, "the second run to look", func() bool {
				return strings.Contains(second.screen.String(), "held by db-1") || strings.Contains(second.screen.String(), reason)
			})
			for _, name := range restarting {
				e.MendEtcd(name)
			}
			e.laptop.expect(0, first.Wait())
			second.end(0)
			e.wantChanges("DELETE db-1", "DELETE db-2")
			e.wantHolder("")
		})
	}
}

func TestAMemberThatFallsSickAtThePromptStopsARemoval(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V215, "db-1", "db-2", "db-3", "web-1")
	session := e.laptop.withAPI(e.Cluster).onTerminal(append([]string{"remove", "db-2"}, apiFlags(e.Cluster)...)...)
	session.awaitQuestion()
	e.BreakEtcd("db-3")
	kit.Contains(t, session.reply("y", 4), "[quorum-at-risk]")
	e.wantChanges()
	e.wantHolder("")
}

func TestEtcdHostsWithOnlyAnAPITokenJoinOneAtATime(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		r := newEtcdRig(t, version)
		r.hosts[0].join(0, r.cluster)
		for _, h := range r.hosts[1:4] {
			h.withAPI(r.cluster)
		}
		r.finish(r.start(r.hosts[1:4]...)...)
		if stats, voters := r.cluster.Stats(), r.voters("node-0"); len(voters) != 4 || stats.PeakJoining != 1 || r.cluster.LockHolder() != "" {
			t.Errorf("the members are %v, the holder is %q, and %d joined at once", voters, r.cluster.LockHolder(), stats.PeakJoining)
		}
	})
}

func TestAJoinGoesOnIfItsTokenMayNotUseTheLock(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "web-1")
	h := newHost(t, "db-2").withAPI(e.Cluster)
	h.Env = append(h.Env, "NODEGATE_API_TOKEN="+sim.ReadOnlyToken)
	kit.Contains(t, h.join(0, e.Cluster).Stderr, "joining without the cluster's lock")

	// This token can make the Lease, and then cannot pin it.
	e.server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		return r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/leases") && answer(w, http.StatusForbidden, `{"kind": "Status", "code": 403}`)
	})
	kit.Contains(t, newHost(t, "db-3").withAPI(e.Cluster).join(0, e.Cluster).Stderr, "joining without the cluster's lock")

	answerInPlace(e.server, "/leases", http.StatusForbidden, `{"kind": "Status", "code": 403}`)
	e.refuses(5, "cluster-lock-denied", "db-2", "--force")
}

// The replacement has only a lease store, so it cannot see that a member is dead, and pins the etcd slot.
func TestADeadMemberGoesPastItsWaitingReplacement(t *testing.T) {
	api := kube.Start(t)
	forEachMethod(t, func(t *testing.T, version string) {
		r, store := rigWithADeadMember(t, api, version)
		replacement := r.start(r.hosts[3])
		kit.Eventually(t, "etcd to hold the replacement up", func() bool {
			return r.cluster.Stats().PeakJoining == 1 && strings.Contains(r.hosts[3].read(stateDir+"/state.json"), `"phase": "wait"`)
		})
		r.hosts[4].remove(0, r.cluster, "node-2", "--yes")
		r.finish(replacement...)
		if voters := r.voters("node-0"); !slices.Equal(voters, []string{"node-0", "node-1", "node-3"}) || len(store.holders()) > 0 || r.cluster.LockHolder() != "" {
			t.Errorf("the members are %v, and the holders %v and %q", voters, store.holders(), r.cluster.LockHolder())
		}
	})
}

func TestADeadMemberGoesPastARemovalThatIsStuck(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "db-2", "db-3", "db-4", "db-5", "web-1")
	e.HoldDrain("db-2", "waiting for a pod on db-3")
	stuck := e.startRemove("db-2")
	awaitLog(t, "Rancher to remove the node", stuck)
	e.SetState("db-3", "unavailable")
	kit.Contains(t, e.remove("db-3"), "held by db-2")
	if holder := e.LockHolder(); !strings.HasPrefix(holder, "db-2/") {
		t.Errorf("the holder is now %q", holder)
	}
	e.HoldDrain("db-2", "")
	e.laptop.expect(0, stuck.Wait())
	e.wantHolder("")
}

func TestRemoveAndTheEtcdSlotOfALeaseStore(t *testing.T) {
	t.Parallel()
	api := kube.Start(t)
	run := func(name string, test func(*testing.T, estate, slots)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, store := newEstate(t, sim.V211, "db-1", "db-2", "db-3", "web-1"), initSlots(t, api, 1)
			e.laptop.Env = append(e.laptop.Env, store.env()...)
			test(t, e, store)
		})
	}
	wantHolders := func(t *testing.T, store slots, want ...string) {
		t.Helper()
		if got := store.holders(); !slices.Equal(got, want) {
			t.Fatalf("the holders are %v, want %v", got, want)
		}
	}
	run("another host's claim is not taken by its name", func(t *testing.T, e estate, store slots) {
		e.SetState("db-2", "unavailable")
		store.pin("prod", "db-2/0123456789abcdef")
		kit.Contains(t, e.refuses(6, "etcd-slot", "db-2", "--timeout", "8s"), "held by db-2")
		store.pin("prod", "db-4/0123456789abcdef")
		e.remove("db-4", "--ok-if-gone")
		wantHolders(t, store, "db-4/0123456789abcdef")
		e.wantHolder("")
	})
	run("a claim in format 1 is resumed, and freed if the node stays", func(t *testing.T, e estate, store slots) {
		e.AddMachine("both", "etcd", "worker")
		kit.Eventually(t, "the node", func() bool { return e.NodeStates()["both"] == "active" })
		e.SetState("both", sim.DrainFails)
		store.pin("prod", "both/remove")
		kit.Contains(t, e.remove("both", "--dry-run"), "Frees the lock of: both/remove")
		e.laptop.expectFailure(3, "drain-failed", e.startRemove("both").Wait())
		wantHolders(t, store)

		store.pin("prod", "db-9/remove")
		e.remove("db-9")
		wantHolders(t, store)
	})
	run("a claim in format 1 does not reach a node that registered after it", func(t *testing.T, e estate, store slots) {
		store.pin("prod", "db-4/remove")
		e.HoldProbes(true)
		e.AddMachine("db-4", "etcd")
		// The simulator dates every Machine an hour back.
		path := "/apis/coordination.k8s.io/v1/namespaces/" + store.namespace + "/leases/nodegate-etcd-prod"
		store.api.Do(t, kube.AdminToken, http.MethodPatch, path, `{"spec": {"acquireTime": "2020-01-01T00:00:00.000000Z"}}`)
		kit.Contains(t, e.remove("db-4", "--force"), "gone already", e.machineOf("db-4"))
		e.wantChanges()
		wantHolders(t, store)
	})
	run("lease release frees the cluster's lock whatever the store holds", func(t *testing.T, e estate, store slots) {
		store.pin("staging", "db-2/4567")
		e.pin("db-2/0123/join/custom-1")
		e.laptop.withAPI(e.Cluster).run(0, append([]string{"lease", "release", "db-2"}, apiFlags(e.Cluster)...)...)
		e.wantHolder("")
		wantHolders(t, store, "db-2/4567")
	})
	run("a pending node may be a member unless its host says that it is queued", func(t *testing.T, e estate, store slots) {
		store.pin("prod", "other/0123456789abcdef")
		queued := newHost(t, "db-4").with(store.env()...)
		p := queued.startJoin(e.Cluster)
		defer p.Stop(syscall.SIGKILL)
		kit.Eventually(t, "the host's report", func() bool { return strings.Contains(e.laptop.Start("fleet").Wait().Stdout, "etcd-slot") })
		e.remove("db-4", "--dry-run")

		e.HoldProbes(true)
		e.AddMachine("db-5", "etcd")
		e.refuses(4, "etcd-member-half-joined", "db-5")
	})
	run("fleet shows a removed node as left", func(t *testing.T, e estate, store slots) {
		for _, name := range []string{"told", "untold"} {
			h := newHost(t, name).with(store.env()...)
			h.join(0, e.Cluster, "--roles", "worker")
		}
		e.remove("told")
		newHost(t, "storeless").remove(0, e.Cluster, "untold", "--yes")
		viewer := newHost(t, "viewer").with(store.env()...)
		kit.Contains(t, strings.Join(decode[fleetTable](t, viewer.run(0, "fleet", "-o", "json")).rows(), ";"), "told left;")
		rows := decode[fleetTable](t, viewer.withAPI(e.Cluster).run(0, "fleet", "--command", commandOf(e.Cluster), "-o", "json")).rows()
		kit.Contains(t, strings.Join(rows, ";"), ";told left;untold left report-node-gone")
	})
}

func TestAKilledRemovalKeepsTheLockUntilItIsResumed(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "db-2", "db-3", "db-4", "web-1")
	e.killAt(isDelete, false, e.removing("db-1"))
	kit.Contains(t, e.refuses(6, "cluster-lock", "db-2", "--timeout", "8s"), "held by db-1", "nodegate remove "+e.machineOf("db-1"))
	kit.Contains(t, e.remove("db-1"), "Frees the lock of: db-1/")
	e.wantHolder("")

	// A resumed run that is refused frees the lock, since nothing was begun that has to be finished.
	e.killAt(isDelete, false, e.removing("db-2"))
	e.BreakEtcd("db-3")
	e.refuses(4, "quorum-at-risk", "db-2")
	e.wantHolder("")
}

func TestAResumedRemovalLeavesAReplacementAlone(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "db-2", "db-3", "web-1")
	e.killAt(isDelete, true, e.removing("db-3"))
	kit.Eventually(t, "the Machine to go", func() bool { return e.machineOf("db-3") == "" })
	e.add("db-3")
	kit.Contains(t, e.remove("db-3"), "gone already", e.machineOf("db-3"))
	e.wantChanges("DELETE db-3")
	e.wantHolder("")
}

// An RKE1 record's id follows from the node's name, so a replacement gets the id of the node that it replaces.
func TestAnRKE1NodeThatIsDepartingIsNotTakenForItsReplacement(t *testing.T) {
	t.Parallel()
	_, server, cluster := joinedCluster(t, "", allRoles, "worker", "worker")
	e := estate{Cluster: cluster, t: t, server: server, laptop: newHost(t, "laptop")}
	replace := func(name string) {
		e.Pause(false)
		kit.Eventually(t, name+" to go", func() bool { _, listed := e.Records()[name]; return !listed })
		newHost(t, name).join(0, cluster, "--roles", "worker")
	}
	ask := func(name string, flags ...string) *terminalSession {
		s := e.laptop.withAPI(cluster).onTerminal(slices.Concat([]string{"remove", name}, apiFlags(cluster), flags)...)
		s.awaitQuestion()
		return s
	}
	// The lock that a killed run has left knows the record's UUID.
	e.Pause(true)
	e.killAt(isDelete, true, e.removing("node-1"))
	resumed := ask("node-1", "--ok-if-gone", "--only-if-label", "vm=7")
	replace("node-1")
	kit.Contains(t, resumed.reply("y", 0), "node-1 (worker; removing)")
	e.wantHolder("")

	// Nothing knows the UUID of a node that a person has deleted.
	e.Pause(true)
	e.Remove("node-2")
	late := ask("node-2")
	replace("node-2")
	kit.Contains(t, late.reply("y", 4), "node-name-ambiguous")
	e.wantChanges("POST node-1 drain", "DELETE node-1")
}

func TestALockWhoseChangeIsOverIsTakenOver(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "db-2", "db-3", "web-1")
	e.pin("db-9/0123/leave/custom-gone")
	e.remove("db-3")
	e.wantHolder("")
}

func TestLeaseCommandsReachTheClustersLock(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "web-1")
	lease := func(code int, args ...string) string {
		t.Helper()
		return e.laptop.withAPI(e.Cluster).run(code, slices.Concat([]string{"lease"}, args, apiFlags(e.Cluster))...).String()
	}
	kit.Contains(t, lease(0, "status"), "nodegate-etcd", "(free)")
	e.pin("db-2/0123/join/custom-1")
	kit.Contains(t, lease(0, "status"), "db-2/0123/join/custom-1", "never")
	kit.Contains(t, lease(2, "release", "db-1"), "lease-slot-unknown")
	e.wantHolder("db-2/0123/join/custom-1")
	lease(0, "release", "db-2")
	e.wantHolder("")
}

func TestAHostBehindALiveHolderReadsOnlyTheLock(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V215, "db-1", "web-1")
	holder := "db-1/elsewhere/leave/" + e.machineOf("db-1")
	e.pin(holder)
	var lockReads, lists atomic.Int32
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if strings.Contains(r.URL.Path, "/leases/") && e.LockHolder() == holder {
			// The holder renews its claim.
			e.pin(holder)
			lockReads.Add(1)
		} else if strings.HasSuffix(r.URL.Path, "/nodes") {
			lists.Add(1)
		}
		return false
	})
	h := newHost(t, "db-2").withAPI(e.Cluster)
	p := h.startJoin(e.Cluster, "--roles", "etcd,controlplane", "--cluster", "prod")
	awaitLog(t, "the cluster's lock (held by db-1)", p)
	listed, read := lists.Load(), lockReads.Load()
	kit.Eventually(t, "five more looks at the lock", func() bool { return lockReads.Load() >= read+5 })
	if more := lists.Load() - listed; more > 0 {
		t.Errorf("the nodes were listed %d more times", more)
	}
	e.server.Intercept(nil)
	e.pin("")
	h.expect(0, p.Wait(), e.Cluster)
}
