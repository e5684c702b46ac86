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
