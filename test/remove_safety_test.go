package test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func TestNoMemberGoesBesideOneWhoseEtcdIsDown(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		_, _, cluster := joinedCluster(t, version, allRoles, allRoles, allRoles)
		e := estate{Cluster: cluster, t: t, laptop: newHost(t, "laptop")}
		e.BreakEtcd("node-1")
		kit.Contains(t, e.refuses(4, "quorum-at-risk", "node-2", "--force"), "node-1")
		e.remove("node-1")
	})
}

func TestNothingGoesWhileRancherCannotRefreshItsNodes(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "db-2", "db-3", "web-1", "web-2")
	e.Disconnect(true)
	for _, name := range []string{"db-1", "web-1"} {
		e.refuses(6, "cluster-unreachable", name, "--force", "--abandon-volumes", "--timeout", "5s")
	}
	waiting := e.startRemove("web-1")
	awaitLog(t, "the cluster's own API", waiting)
	e.Disconnect(false)
	e.laptop.expect(0, waiting.Wait())
}

func TestAWrongNameOrAnUnmetConditionChangesNothing(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "web-1", "web-2")
	e.refuses(4, "node-unknown", "web-2", "web-3")
	e.refuses(4, "node-unknown", "web-3", "--dry-run")
	kit.Contains(t, e.refuses(4, "node-unknown", "wbe-1", "--ok-if-gone"), "it lists web-1")
	kit.Contains(t, e.remove("web-3", "--ok-if-gone", "-o", "json"), `"state": "absent"`)
	e.wantChanges()

	e.refuses(4, "node-not-down", "web-1", "--only-if-down")
	e.SetState("web-1", "unavailable")
	e.refuses(4, "node-unknown", "web-1", "--only-if-label", "vm=7")
	e.remove("web-1", "--only-if-down", "--only-if-label", "rke.cattle.io/worker-role=true")
	e.wantChanges("DELETE web-1")
}

func (e estate) putLocalVolume(claim, node string) {
	e.Put("/api/v1/persistentvolumes/"+claim, fmt.Sprintf(`{"status": {"phase": "Bound"}, "spec": {"claimRef": {"namespace": "shop", "name": %q},
		"hostPath": {"path": "/opt/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions":
		[{"key": "kubernetes.io/hostname", "operator": "In", "values": [%q]}]}]}}}}`, claim, node))
}

func TestTheOnlyCopyOfAVolumeGoesOnlyWithItsOwnFlag(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "web-1", "web-2", "web-3")
	h := e.joinWorker()
	e.putLocalVolume("pg", "node")
	e.Put("/api/v1/namespaces/shop/pods/cache-0", `{"spec": {"nodeName": "node", "volumes": [{"emptyDir": {}}]}}`)
	e.Put("/api/v1/namespaces/shop/pods/cache-1", `{"spec": {"nodeName": "web-1", "volumes": [{"emptyDir": {}}]}}`)
	kit.Contains(t, h.stays(4, "only-copy-of-volume", e.Cluster, "--force"), "shop/pg", "--abandon-volumes")
	type losses struct{ EmptyDirs, AbandonedVolumes []string }
	plan := decode[losses](t, h.leave(0, e.Cluster, "--abandon-volumes", "--dry-run", "-o", "json"))
	if !slices.Equal(plan.EmptyDirs, []string{"shop/cache-0"}) || !slices.Equal(plan.AbandonedVolumes, []string{"shop/pg"}) {
		t.Errorf("the plan loses %+v", plan)
	}
	kit.Contains(t, h.leave(0, e.Cluster, "--abandon-volumes").Stdout, "shop/pg", "shop/cache-0")

	// Each of two nodes may go, but not both.
	e.Put("/api/v1/persistentvolumes/logs", `{"status": {"phase": "Bound"}, "spec": {"claimRef": {"namespace": "shop", "name": "logs"},
		"csi": {"driver": "driver.longhorn.io", "volumeHandle": "logs"}}}`)
	for _, node := range []string{"web-1", "web-2"} {
		e.Put("/apis/longhorn.io/v1beta2/namespaces/longhorn-system/replicas/"+node, `{"spec": {"volumeName": "logs", "healthyAt": "then", "nodeID": "`+node+`"}}`)
	}
	kit.Contains(t, e.refuses(4, "only-copy-of-volume", "web-1", "web-2"), "web-2 cannot be removed", "shop/logs")
	kit.Contains(t, e.remove("web-1"), "shop/cache-1")

	// Volumes that cannot be listed are not taken for none.
	e.server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		return strings.HasSuffix(r.URL.Path, "/persistentvolumes") && answer(w, http.StatusOK, `{"kind": "Status"}`)
	})
	e.refuses(6, "api-not-rancher", "web-3", "--timeout", "5s")
}

func TestAVolumeThatIsBoundDuringTheDrainStopsTheRemoval(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "web-1", "web-2")
	e.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if isDrain(r) {
			e.putLocalVolume("late", "web-1")
		}
		return false
	})
	kit.Contains(t, e.laptop.expectFailure(4, "only-copy-of-volume", e.startRemove("web-1", "--abandon-volumes").Wait()).Stderr, "shop/late")
	e.wantChanges("POST web-1 drain", "POST web-1 uncordon")
	e.wantHolder("")
}

func TestAStaleMachineNeverTakesItsNamesakeAlong(t *testing.T) {
	t.Parallel()
	twins := func(t *testing.T) (e estate, stale, live string) {
		t.Parallel()
		e = newEstate(t, sim.V211, "db-1", "web-1", "web-3")
		stale = e.machineOf("web-3")
		e.DeleteKubeNode("web-3")
		e.add("web-3")
		return e, stale, e.machineOf("web-3")
	}
	t.Run("nodegate", func(t *testing.T) {
		e, stale, live := twins(t)
		kit.Contains(t, e.refuses(4, "node-name-ambiguous", "web-3"), stale, live)
		e.refuses(4, "node-name-shared", stale, "--dry-run")
		kit.Contains(t, e.refuses(4, "node-name-shared", stale, "--force"), live)
		kit.Contains(t, e.laptop.doctor(3, e.Cluster), "duplicate-name", "Do not delete either")
		// Named together, the live node goes first and is drained, and the stale Machine then has no Node to take.
		e.remove(stale, live)
		e.wantChanges("POST web-3 drain", "DELETE web-3", "DELETE web-3")
		wantMachines(t, e.Cluster, 2)
	})
	t.Run("control: Rancher deletes the live Node", func(t *testing.T) {
		e, stale, _ := twins(t)
		before := e.KubeNodes()["web-3"].UID
		e.DeleteMachine(stale)
		kit.Eventually(t, "the live Node to be deleted", func() bool { return e.KubeNodes()["web-3"].UID != before })
	})
}

func TestAMachineWhoseNodeIsGoneKeepsItsNameUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V215, "db-1", "web-1")
	e.AddUnnamedMachine("ghost", "worker")
	kit.Eventually(t, "its Node", func() bool { return e.NodeStates()["ghost"] == "active" })
	e.DeleteKubeNode("ghost")
	successor := newHost(t, "ghost").withAPI(e.Cluster)
	kit.Contains(t, successor.refused(4, "name-taken", e.Cluster, "--roles", "worker"), "nodegate remove "+e.machineOf("ghost"))
	e.remove("ghost")
	wantMachines(t, e.Cluster, 2)
	successor.join(0, e.Cluster, "--roles", "worker")
}

func TestANodeThatWasNeverReadyGoesWithItsMachine(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "db-2", "db-3", "web-1")
	e.AddNeverReady("db-4", "etcd")
	e.remove("db-4")
	// This run dies between the two deletions, and leaves a Node that has no Machine.
	e.AddNeverReady("web-2", "worker")
	e.killAt(isDelete, true, e.removing("web-2"))
	kit.Eventually(t, "the Machine to go", func() bool { return e.machineOf("web-2") == "" })
	e.remove("web-2")
	e.wantChanges("PATCH db-4", "DELETE db-4", "DELETE Node db-4", "PATCH web-2", "DELETE web-2", "DELETE Node web-2")
	if nodes := e.KubeNodes(); len(nodes) != 4 {
		t.Errorf("%d Nodes are left", len(nodes))
	}
}

func TestWhatHoldsADeletedMachineIsShown(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "cp-1", "web-1")
	const budget = "Cannot evict pod as it would violate the pod's disruption budget"
	e.HoldDrain("cp-1", budget)
	p := e.startRemove("cp-1")
	awaitLog(t, "Rancher to remove the node: "+budget, p)
	e.HoldDrain("cp-1", "")
	e.laptop.expect(0, p.Wait())
}

func TestANodeThatWasDownBeforeIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "cp-1", "web-1", "web-2")
	h := e.joinWorker()
	e.SetState("cp-1", "unavailable")
	e.remove("web-1")
	if h.leave(0, e.Cluster); kit.Exists(h.path(cattleID)) {
		t.Error("the host was not cleaned")
	}
}

func TestRemoveOnEveryRancher(t *testing.T) {
	t.Parallel()
	for _, dialect := range []sim.Dialect{sim.V26, sim.V214, sim.V215} {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			e := newEstate(t, dialect, "db-1", "web-1", "web-2")
			other := e.server.NewDistribution("other", rke2Version)
			other.AddMachine("web-1", "etcd", "controlplane", "worker")
			// The join token alone names the cluster, and shows that a name is taken.
			newHost(t, "web-1").refused(4, "name-taken", e.Cluster, "--roles", "worker")
			e.laptop.Env = append(e.laptop.Env, "NODEGATE_API_TOKEN="+sim.ExtToken)
			said := e.laptop.run(0, "remove", "web-1", "--command", commandOf(e.Cluster), "--yes", "--debug").String()
			if _, key, _ := strings.Cut(sim.ExtToken, ":"); strings.Contains(said, key) {
				t.Errorf("the token is in the output: %s", said)
			}
			e.wantChanges("POST web-1 drain", "DELETE web-1")
			wantMachines(t, other, 1)
		})
	}
}

func TestRemoveAndRepairNeedNothingOfTheirOwnMachine(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "web-1", "web-2")
	e.laptop.Env = append(e.laptop.Env, "DOCKER_HOST=tcp://127.0.0.1:1", "DOCKER_CERT_PATH="+e.laptop.path("gone"))
	kit.Write(t, e.laptop.path(stateDir+"/state.json"), "{")
	e.remove("web-1", "--dry-run")
	e.server.Intercept(serveLocal(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"kind": "ClusterList", "items": []}`)
	})))
	e.laptop.fails(4, "repair-not-safe", append([]string{"repair", "snapshot-request"}, apiFlags(e.Cluster)...)...)
}
