package sim_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/nodegate/nodegate/test/internal/etcd"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func (h harness) deleteMachine(m sim.Machine) {
	h.t.Helper()
	h.want(h.send(h.t.Context(), http.MethodDelete, machines+"/"+m.Name, sim.APIToken), http.StatusOK)
}

func (h harness) awaitMachines(count int) {
	h.t.Helper()
	kit.Eventually(h.t, fmt.Sprint(count, " Machines"), func() bool { return len(h.cluster.Machines()) == count })
}

func TestDeletingAStaleMachineTakesItsNamesakesNode(t *testing.T) {
	t.Parallel()
	h := running(t, sim.Options{})
	h.cluster.AddUnnamedMachine("web", "worker")
	kit.Eventually(t, "the first web", func() bool { return h.cluster.Healthy("web") })
	stale := h.machine("web")
	h.cluster.DeleteKubeNode("web")
	h.want(h.get(machines, sim.APIToken), http.StatusOK, "Node web not found", `"nodeRef": {"name": "web"}`)
	h.cluster.AddMachine("web", "worker")
	kit.Eventually(t, "the second web", func() bool { return h.cluster.Healthy("web") })
	if live := h.cluster.Machines()[2]; live.NodeRef != stale.NodeRef || h.cluster.KubeNodes()["web"].Labels["rke.cattle.io/machine"] != live.UID {
		t.Fatalf("want both Machines to name the new Node: %+v", h.cluster.Machines())
	}
	h.deleteMachine(stale)
	h.awaitMachines(2)
	if state := h.cluster.NodeStates()["web"]; state != sim.NodeGone || h.cluster.Healthy("web") {
		t.Errorf("the namesake is %s", state)
	}
}

func TestNodeThatWasNeverReadyOutlivesItsMachine(t *testing.T) {
	t.Parallel()
	h := running(t, sim.Options{})
	h.cluster.AddNeverReady("web", "worker")
	m := h.machine("web")
	h.want(h.v3Nodes(), http.StatusOK, `"state":"unavailable"`, m.UID)
	h.deleteMachine(m)
	h.awaitMachines(1)
	node := h.cluster.KubeNodes()["web"]
	if m.NodeRef != "" || node.Name == "" || len(node.Annotations) != 0 {
		t.Fatalf("the nodeRef was %q, and the Node is %+v", m.NodeRef, node)
	}
	const options = `{"preconditions": {"uid": %q}}`
	h.want(h.kube(http.MethodDelete, "/api/v1/nodes/web", sim.APIToken, fmt.Sprintf(options, "another")), http.StatusConflict)
	h.want(h.kube(http.MethodDelete, "/api/v1/nodes/web", sim.APIToken, fmt.Sprintf(options, node.UID)), http.StatusOK)
	h.want(h.kubeGet("/api/v1/nodes/web"), http.StatusNotFound)
	if got := h.cluster.Stats().Changes; !slices.Equal(got, []string{"DELETE web", "DELETE Node web"}) {
		t.Error(got)
	}
}

func TestSecondDrainHoldsAMachine(t *testing.T) {
	t.Parallel()
	h := running(t, sim.Options{})
	h.cluster.AddMachine("db", "etcd")
	kit.Eventually(t, "db", func() bool { return h.cluster.Healthy("db") })
	h.cluster.HoldDrain("db", "cannot evict shop/pg-0")
	h.deleteMachine(h.machine("db"))
	kit.Eventually(t, "the cordon", func() bool { return h.cluster.KubeNodes()["db"].Spec.Unschedulable })
	h.want(h.get(machines, sim.APIToken), http.StatusOK, `"name": "deleting", "message": "cannot evict shop/pg-0"`)
	h.cluster.HoldDrain("db", "")
	h.awaitMachines(1)
	h.want(h.kubeGet("/api/v1/nodes/db"), http.StatusNotFound)
}

func TestNodeActions(t *testing.T) {
	t.Parallel()
	h := running(t, sim.Options{})
	id := decode[struct{ Data []struct{ ID string } }](t, h.v3Nodes().body).Data[0].ID
	h.cluster.SetState("a1", sim.DrainFails)
	for _, step := range []struct{ action, state string }{{"stopDrain", "cordoned"}, {"uncordon", "active"}, {"drain", "cordoned"}} {
		h.want(h.send(t.Context(), http.MethodPost, "/v3/nodes/"+id+"?action="+step.action, sim.APIToken), http.StatusOK)
		h.want(h.v3Nodes(), http.StatusOK, fmt.Sprintf(`"state":%q`, step.state), fmt.Sprintf(`"unschedulable":%t`, step.state != "active"))
	}
	if got := h.cluster.Stats().Changes; !slices.Equal(got, []string{"POST a1 stopDrain", "POST a1 uncordon", "POST a1 drain"}) {
		t.Error(got)
	}
}

func TestDownstreamFollowsRealEtcd(t *testing.T) {
	t.Parallel()
	kit.Program(t, "etcd")
	h, members := start(t, sim.Options{}), etcd.New(t.TempDir())
	t.Cleanup(members.Close)
	h.cluster.UseEtcd(members)
	for _, name := range []string{"a1", "a2", "a3"} {
		h.cluster.AddMachine(name, allRoles...)
		kit.Eventually(t, name, func() bool { return h.cluster.Healthy(name) })
	}
	h.want(h.kube(http.MethodDelete, "/api/v1/nodes/a1", sim.APIToken, ""), http.StatusOK)
	kit.Eventually(t, "the Node to go", func() bool { return len(h.cluster.KubeNodes()) == 2 })
	if voters, err := members.Voters(t.Context(), "a2"); err != nil || !slices.Equal(voters, []string{"a2", "a3"}) {
		t.Fatal(voters, err)
	}
	h.want(h.kubeGet("/api/v1/nodes"), http.StatusOK)
	h.cluster.BreakEtcd("a3")
	h.want(h.kubeGet("/api/v1/nodes"), http.StatusServiceUnavailable)
}
