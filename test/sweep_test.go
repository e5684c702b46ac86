package test

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

const everyWorker = "--selector=node-role.kubernetes.io/worker"

// sweep runs a sweep that must succeed, and requires the nodes that it took, and the reason for each that it kept.
func (e estate) sweep(took []string, kept map[string]string, args ...string) {
	e.t.Helper()
	type node struct{ NodeName, Reason string }
	r := e.laptop.expect(0, e.startRemove(append([]string{"--gone-for", "15m", "-o", "json"}, args...)...).Wait(), e.Cluster)
	result := decode[struct{ Nodes, Kept []node }](e.t, r)
	var gotTook []string
	gotKept := map[string]string{}
	for _, n := range result.Nodes {
		gotTook = append(gotTook, n.NodeName)
	}
	for _, n := range result.Kept {
		gotKept[n.NodeName] = n.Reason
	}
	if slices.Sort(gotTook); !slices.Equal(gotTook, took) || !maps.Equal(gotKept, kept) {
		e.t.Fatalf("want %v taken and %v kept, got %s", took, kept, r)
	}
}

// terminated deletes Nodes as a cloud controller does, that long ago.
func (e estate) terminated(ago time.Duration, names ...string) {
	for _, name := range names {
		e.DeleteKubeNode(name)
		e.Backdate(name, ago)
	}
}

func numbered(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%s-%02d", prefix, i))
	}
	return names
}

func TestSweep(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T){
		"only ghosts go":     sweepTakesOnlyGhosts,
		"a partition":        sweepStopsInAPartition,
		"a reboot":           sweepSparesARebootingNode,
		"a clock is wrong":   sweepTrustsNoOneClock,
		"fifty, with a kill": sweepTakesManyTogether,
		"RKE1":               sweepOnRKE1,
		"the shipped timer":  sweepByTheTimer,
		"bad usage":          sweepRefusesBadUsage,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func sweepTakesOnlyGhosts(t *testing.T) {
	e := newEstate(t, sim.V215, "db-1", "db-2", "db-3", "cp-1", "web-1", "web-2", "ghost", "recent", "metal", "disk", "reused")
	kit.Contains(t, e.remove("--gone-for", "15m"), "no node to remove")
	e.terminated(time.Hour, "ghost", "disk", "reused", "cp-1")
	e.terminated(time.Minute, "recent")
	e.add("reused")
	e.putLocalVolume("pg", "disk")
	died(e.Cluster, time.Hour, "metal", "db-3")
	kept := map[string]string{
		"db-3": "sweep-never", "cp-1": "sweep-never", "recent": "sweep-too-recent", "metal": "sweep-not-selected",
		"disk": "only-copy-of-volume", "reused": "node-name-shared",
	}
	table := e.laptop.Start(append([]string{"fleet"}, apiFlags(e.Cluster)...)...).Wait().Stdout
	if strings.Count(table, "(down 60m)") != 5 {
		t.Errorf("want five nodes shown as down for an hour:\n%s", table)
	}
	kit.Contains(t, e.remove("--gone-for", "15m", "--dry-run"), "ghost (worker; down for 60m)", "Kept disk: ", "shop/pg")
	e.refuses(5, "api-read-only", "--gone-for", "15m", "--api-token-file", writeConfig(t, sim.ReadOnlyToken))
	e.laptop.expectFailure(2, "no-terminal", e.laptop.startRemove(e.Cluster, "--gone-for", "15m").Wait())
	e.wantChanges()
	e.sweep([]string{"ghost"}, kept)

	delete(kept, "metal")
	kept["recent"], kept["disk"] = "sweep-not-selected", "sweep-not-selected"
	e.sweep([]string{"metal"}, kept, "--selector", "kubernetes.io/hostname in (metal,db-3)")
	e.wantChanges("DELETE ghost", "DELETE metal")
	e.wantHolder("")
}

func sweepStopsInAPartition(t *testing.T) {
	workers := numbered("web", 5)
	e := newEstate(t, sim.V211, append(workers, "db-1")...)
	died(e.Cluster, time.Hour, workers[:3]...)
	kit.Contains(t, e.refuses(4, "too-many-down", "--gone-for", "15m", everyWorker, "--max", "10"), "3 of 6", "web-02")
	e.refuses(4, "too-many-gone", "--gone-for", "15m", everyWorker, "--max", "2", "--force")

	// It is Rancher that is cut off from the cluster.
	e.Disconnect(true)
	e.refuses(6, "cluster-unreachable", "--gone-for", "15m", everyWorker, "--force", "--timeout", "4s")
	e.Disconnect(false)

	// The partition spreads once the plan has been made.
	e.SetState("web-01", "")
	e.SetState("web-02", "")
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if strings.HasSuffix(r.URL.Path, "/persistentvolumes") {
			died(e.Cluster, 0, "web-01", "web-02")
		}
		return false
	})
	e.refuses(4, "too-many-down", "--gone-for", "15m", everyWorker)
	e.server.Intercept(nil)
	e.sweep(workers[:1], map[string]string{"web-01": "sweep-too-recent", "web-02": "sweep-too-recent"}, everyWorker, "--force")
}

func sweepSparesARebootingNode(t *testing.T) {
	e := newEstate(t, sim.V211, "db-1", "web-1", "web-2", "web-3", "dead", "quick", "slow", "patched", "web-4", "web-5")
	died(e.Cluster, time.Hour, "dead", "slow")
	died(e.Cluster, 3*time.Minute, "quick")
	// One host is back at the last moment: after the last list, as its own Node is read.
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if strings.HasSuffix(r.URL.Path, "/nodes/slow") {
			e.SetState("slow", "")
		}
		return false
	})
	e.sweep([]string{"dead"}, map[string]string{"quick": "sweep-too-recent", "slow": "node-not-down"}, everyWorker)
	e.server.Intercept(nil)

	e.laptop.run(0, append([]string{"maintain", "begin", "patched"}, apiFlags(e.Cluster)...)...)
	e.ResetStats()
	died(e.Cluster, time.Hour, "patched")
	e.SetState("quick", "")
	e.sweep(nil, map[string]string{"patched": "node-in-maintenance"}, everyWorker)
	e.wantChanges()
}

func sweepTrustsNoOneClock(t *testing.T) {
	e := newEstate(t, sim.V211, "db-1", "web-1", "web-2", "web-3")
	// This machine's clock is an hour ahead of the servers', by which the node died a minute ago.
	died(e.Cluster, 61*time.Minute, "web-1")
	shiftClock(e.server, -time.Hour)
	e.sweep(nil, map[string]string{"web-1": "sweep-too-recent"}, everyWorker)
	// Rancher's clock is an hour ahead of the cluster's.
	died(e.Cluster, time.Minute, "web-1")
	shiftClock(e.server, time.Hour)
	e.sweep(nil, map[string]string{"web-1": "sweep-too-recent"}, everyWorker)
	e.wantChanges()
}

func sweepTakesManyTogether(t *testing.T) {
	ghosts := numbered("spot", 50)
	e := newEstate(t, sim.V215, append(numbered("spot", 50), "db-1", "web-1")...)
	e.terminated(time.Hour, ghosts...)
	// While the cluster is paused no deleted Machine goes, so a run that waited for one would never delete the next.
	e.Pause(true)
	e.killAt(isDelete, true, e.removing("--gone-for", "15m"))
	var volumeLists atomic.Int32
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if strings.HasSuffix(r.URL.Path, "/persistentvolumes") {
			volumeLists.Add(1)
		}
		return false
	})
	p := e.startRemove("--gone-for", "15m")
	awaitLog(t, "Rancher to remove the node", p)
	if deleted := slices.Compact(slices.Sorted(slices.Values(e.Stats().Changes))); len(deleted) != len(ghosts) || volumeLists.Load() != 2 {
		t.Fatalf("the volumes were listed %d times, and the changes are %q", volumeLists.Load(), deleted)
	}
	if e.LockHolder() == "" {
		t.Error("one worker is left, and the others are deleted without the lock")
	}
	e.Pause(false)
	kit.Contains(t, e.laptop.expect(0, p.Wait()).Stdout, ghosts...)
	wantMachines(t, e.Cluster, 2)
	e.wantHolder("")
}

func sweepOnRKE1(t *testing.T) {
	_, server, cluster := joinedHost(t, sim.Options{})
	e := estate{Cluster: cluster, t: t, server: server, laptop: newHost(t, "laptop")}
	e.AddNode(stock.Node{RequestedHostname: "dead", Worker: true})
	died(cluster, time.Hour, "dead")
	e.sweep(nil, map[string]string{"dead": "sweep-not-selected"})
	e.sweep([]string{"dead"}, nil, everyWorker)
	e.wantChanges("DELETE dead")
}

func sweepByTheTimer(t *testing.T) {
	e := newEstate(t, sim.V215, "db-1", "web-1")
	newHost(t, "spot-1").with("NODEGATE_LABELS=pool=spot").join(0, e.Cluster, "--roles", "worker")
	e.terminated(time.Hour, "spot-1")
	e.AddLabelledMachine("spot-2", "pool=spot", "worker")
	kit.Eventually(t, "spot-2 to come up", func() bool { return e.NodeStates()["spot-2"] == "active" })
	died(e.Cluster, time.Hour, "spot-2")
	unit, err := os.ReadFile("../packaging/sweep/nodegate-sweep.service")
	kit.Must(t, err)
	_, command, _ := strings.Cut(string(unit), "\nExecStart=nodegate ")
	command, _, _ = strings.Cut(command, "\n")
	config := writeConfig(t, fmt.Sprintf("server: %s\ncaChecksum: %s\ncluster: prod\n", e.server.URL, e.server.Checksum()))
	kit.Write(t, e.laptop.path("credentials/api-token"), sim.APIToken)
	e.laptop.with("CREDENTIALS_DIRECTORY=" + e.laptop.path("credentials"))
	e.laptop.run(0, strings.Fields(strings.Replace(command, "/etc/nodegate-sweep/config.yaml", config, 1))...)
	if changes := slices.Sorted(slices.Values(e.Stats().Changes)); !slices.Equal(changes, []string{"DELETE spot-1", "DELETE spot-2"}) {
		t.Errorf("the changes were %q", changes)
	}
}

func sweepRefusesBadUsage(t *testing.T) {
	e := newEstate(t, sim.V211)
	for _, args := range []string{
		"--gone-for=0s", "--gone-for=1h web-1", "--gone-for=1h --selector=", "--gone-for=1h --selector=a=b=c", "--gone-for=1h --max=0",
		"--gone-for=1h --abandon-volumes", "web-1 --selector=a=b", "web-1 --max=1",
	} {
		e.refuses(2, "bad-usage", strings.Fields(args)...)
	}
}

func TestStorageIsNotReadWhileARemovalWaits(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "web-1", "web-2")
	e.laptop.with("NODEGATE_SETTLE_TIME=2s")
	e.SetState("web-1", "unavailable")
	var volumeLists atomic.Int32
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if strings.HasSuffix(r.URL.Path, "/persistentvolumes") {
			volumeLists.Add(1)
		}
		return false
	})
	if e.remove("web-1"); volumeLists.Load() != 2 {
		t.Errorf("the volumes were listed %d times, and not once for the plan and once for the deletion", volumeLists.Load())
	}
}

// addDeadWorkers adds workers that have no host, and that died an hour ago.
func (c *churn) addDeadWorkers(names ...string) {
	for _, name := range names {
		if c.cluster.Version == "" {
			c.cluster.AddNode(stock.Node{RequestedHostname: name, Worker: true})
		} else {
			c.cluster.AddMachine(name, "worker")
		}
		kit.Eventually(c, name+" to come up", func() bool { return c.cluster.NodeStates()[name] == "active" })
	}
	died(c.cluster, time.Hour, names...)
}
