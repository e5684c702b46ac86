package test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/etcd"
	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// died makes nodes read as silent, and as having been so for that long.
func died(c *sim.Cluster, ago time.Duration, names ...string) {
	for _, name := range names {
		c.SetState(name, "unavailable")
		c.Backdate(name, ago)
	}
}

// shiftClock makes the server's clock read that much later than this machine's.
func shiftClock(server *sim.Server, by time.Duration) {
	server.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) bool {
		w.Header().Set("Date", time.Now().Add(by).UTC().Format(http.TimeFormat))
		return false
	})
}

func TestReplaceHost(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T){
		"nothing goes without proof":           replaceNeedsProof,
		"a namesake that comes back":           replaceSparesARebootingNamesake,
		"the only worker, by the key":          replaceTheOnlyWorker,
		"a Machine whose Node is gone":         replaceABareMachine,
		"an etcd member, killed on the way":    replaceAnEtcdMember,
		"RKE1, at the old etcd node's address": replaceOnRKE1,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func replaceNeedsProof(t *testing.T) {
	e := newEstate(t, sim.V215, "db-1", "db-2", "db-3", "web-1", "web-2")
	h, replace := newHost(t, "web-1"), []string{"--roles", "worker", "--replace"}
	kit.Contains(t, h.refused(4, "name-taken", e.Cluster, replace...), "--replace", "--api-token-file")
	h.withAPI(e.Cluster).refused(4, "namesake-alive", e.Cluster, replace...)
	died(e.Cluster, time.Hour, "web-1", "db-3")
	kit.Contains(t, h.refused(4, "name-taken", e.Cluster, "--roles", "worker"), "--replace")
	newHost(t, "db-3").withAPI(e.Cluster).refused(4, "namesake-not-replaceable", e.Cluster, replace...)
	e.SetState("db-3", "")

	e.Disconnect(true)
	h.refused(6, "cluster-unreachable", e.Cluster, append(replace, "--timeout", "4s")...)
	e.Disconnect(false)

	e.putLocalVolume("pg", "web-1")
	kit.Contains(t, h.refused(4, "only-copy-of-volume", e.Cluster, replace...), "shop/pg", "--abandon-volumes")
	replace = append(replace, "--abandon-volumes")
	old := e.machineOf("web-1")
	h.unchanged(func() {
		kit.Contains(t, h.join(0, e.Cluster, append(replace, "--dry-run", "-o", "text")...).Stdout, "down for 60m", old, "shop/pg")
	}, stateDir)

	// The host fails one of its own checks.
	shiftClock(e.server, 20*time.Minute)
	kit.Contains(t, h.join(3, e.Cluster, replace...).Stderr, "clock")
	e.server.Intercept(nil)
	e.wantChanges()
	wantMachines(t, e.Cluster, 5)

	kit.Contains(t, h.join(0, e.Cluster, replace...).Stdout, `"replaces"`, old)
	h.join(0, e.Cluster, replace...)
	e.wantChanges("DELETE web-1")
	wantMachines(t, e.Cluster, 5)
}

func replaceSparesARebootingNamesake(t *testing.T) {
	e := newEstate(t, sim.V211, "db-1", "web-1", "web-2")
	e.AddNeverReady("web-3", "worker")
	newHost(t, "web-3").withAPI(e.Cluster).joinFails(4, "namesake-alive", e.Cluster, "--roles", "worker", "--replace")

	died(e.Cluster, time.Minute, "web-1")
	clone := newHost(t, "web-1").withAPI(e.Cluster)
	p := clone.startJoin(e.Cluster, "--roles", "worker", "--replace", "--replace-after", "5m")
	awaitLog(t, "web-1 to come back, or to have been down for 5m", p)
	e.SetState("web-1", "")
	clone.expectFailure(4, "namesake-alive", p.Wait(), e.Cluster)
	e.wantChanges()
	wantMachines(t, e.Cluster, 4)
}

func replaceTheOnlyWorker(t *testing.T) {
	c := newServer(t, sim.Options{Dialect: sim.V214}).NewDistribution("prod", "v1.32.5+k3s1")
	e := estate{Cluster: c, t: t}
	e.add("db-1", "web-1")
	h := newHost(t, "web-1").withAPI(c).with("NODEGATE_REPLACE=true", "NODEGATE_REPLACE_AFTER=2s")
	died(c, 0, "web-1")
	kit.Contains(t, h.Start("check", "-o", "json", "--command", commandOf(c), "--roles", "worker").Wait().Stdout, "a join would replace it")
	e.wantChanges()
	h.join(0, c, "--roles", "worker")
	e.wantChanges("DELETE web-1")
	e.wantHolder("")
	// With a name that is free, the key changes nothing.
	newHost(t, "web-2").withAPI(c).with("NODEGATE_REPLACE=true").join(0, c, "--roles", "worker")
	wantMachines(t, c, 3)
}

func replaceABareMachine(t *testing.T) {
	e := newEstate(t, sim.V215, "db-1", "cp-1", "web-1")
	e.DeleteKubeNode("cp-1")
	e.Backdate("cp-1", time.Hour)
	newHost(t, "cp-1").withAPI(e.Cluster).join(0, e.Cluster, "--roles", "controlplane", "--replace", "--replace-after", "30m")
	e.wantChanges("DELETE cp-1")
	e.wantHolder("")
	wantMachines(t, e.Cluster, 3)
}

func replaceAnEtcdMember(t *testing.T) {
	kit.Program(t, "etcd")
	members, e := etcd.New(t.TempDir()), newEstate(t, sim.V215)
	t.Cleanup(members.Close)
	e.UseEtcd(members)
	e.add("db-1", "db-2", "db-3", "web-1")
	e.ResetStats()
	members.Kill("db-2")
	died(e.Cluster, time.Hour, "db-2")
	h := newHost(t, "db-2").withAPI(e.Cluster).with("NODEGATE_LEASE_DURATION=3s")
	replace := []string{"--roles", "etcd,controlplane", "--replace"}

	e.SetState("db-3", "unavailable")
	h.refused(4, "quorum-at-risk", e.Cluster, replace...)
	e.SetState("db-3", "")

	old := e.machineOf("db-2")
	e.killAt(isDelete, true, func() *fleet.Process { return h.startJoin(e.Cluster, replace...) })
	kit.Eventually(t, "the Machine to go", func() bool { return e.machineOf("db-2") == "" })
	if holder := e.LockHolder(); !strings.HasSuffix(holder, "/remove/"+old) {
		t.Fatalf("the member was deleted under the lock of %q", holder)
	}
	h.join(0, e.Cluster, replace...)
	e.wantChanges("DELETE db-2")
	e.wantHolder("")
	wantWholeEtcd(t, e.Cluster, members, "db-1", "db-2", "db-3")
}

func replaceOnRKE1(t *testing.T) {
	r := newEtcdRig(t, "")
	joinTogether(r.hosts[:3], r.cluster, allRoles, allRoles, allRoles)
	r.cluster.ResetStats()
	old := r.hosts[1]
	old.Close()
	r.members.Kill(old.Name)
	died(r.cluster, time.Hour, old.Name)
	h := newHost(t, old.Name).withAPI(r.cluster)
	h.Address = old.Address
	kit.Contains(t, h.refused(4, "name-taken", r.cluster), "--replace")
	// The record goes at once, and so the name looks free to the second run while the member is still in etcd.
	r.cluster.Pause(true)
	h.with("NODEGATE_LEASE_DURATION=3s")
	estate{t: t, server: r.server}.killAt(isDelete, true, func() *fleet.Process { return h.startJoin(r.cluster, "--replace") })
	p := h.startJoin(r.cluster, "--replace")
	if awaitLog(t, "Rancher to remove the node", p); len(h.containers()) != 0 {
		t.Fatal("the agent was started while the old node was in the cluster")
	}
	r.cluster.Pause(false)
	h.expect(0, p.Wait(), r.cluster)
	if changes := r.cluster.Stats().Changes; !slices.Equal(changes, []string{"DELETE node-1"}) || r.cluster.LockHolder() != "" {
		t.Fatalf("the changes were %q, and the lock's holder is %q", changes, r.cluster.LockHolder())
	}
	wantWholeEtcd(t, r.cluster, r.members, "node-0", "node-1", "node-2")
}

// wantWholeEtcd requires that just these members vote, that all of them run, and that they have changed one at a time.
func wantWholeEtcd(t *testing.T, c *sim.Cluster, members *etcd.Cluster, want ...string) {
	t.Helper()
	voters, err := members.Voters(t.Context(), want[0])
	if err != nil || !slices.Equal(voters, want) || !slices.Equal(members.Running(), want) || c.Stats().PeakChanging != 1 {
		t.Fatalf("the voters are %v, and %v run: %v, %+v", voters, members.Running(), err, c.Stats())
	}
	kit.Must(t, members.Write(t.Context(), want[1]))
}
