package sim_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func TestRancherAgreesWithARealAPIServer(t *testing.T) {
	t.Parallel()
	api, h := kube.Start(t), start(t, sim.Options{})
	h.cluster.UseAPIServer(api.Proxy())
	h.cluster.AddMachine("a1", allRoles...)
	awaitRealNode := func(name, part string) {
		t.Helper()
		kit.Eventually(t, name+" to have "+part, func() bool { return strings.Contains(h.kubeGet("/api/v1/nodes/"+name).body, part) })
	}
	awaitRealNode("a1", "KubeletReady")
	h.cluster.SetState("a1", "drained")
	awaitRealNode("a1", `"unschedulable":true`)
	h.want(h.kube(http.MethodDelete, "/api/v1/nodes/a1", sim.ReadOnlyToken, ""), http.StatusForbidden)

	// A kubelet registers its Node with the label from its plan.
	h.want(h.register(t.Context(), h.cluster, "w1"), http.StatusOK)
	m := h.machine("w1")
	kit.Contains(t, h.config("w1"), "rke.cattle.io/machine="+m.UID)
	h.want(h.kube(http.MethodPost, "/api/v1/nodes", sim.APIToken, fmt.Sprintf(`{"metadata": {"name": "w1", "labels": {"rke.cattle.io/machine": %q}},
		"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.7"}]}}`, m.UID)), http.StatusCreated)
	kit.Eventually(t, "w1 in /v3", func() bool { return h.cluster.NodeStates()["w1"] == "unavailable" })
	h.want(h.v3Nodes(), http.StatusOK, `"ipAddress":"192.0.2.7"`)
	if ref := h.machine("w1").NodeRef; ref != "" {
		t.Fatalf("a Node that was never Ready gave the nodeRef %q", ref)
	}
	const ready = `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`
	if status, answer := api.Do(t, kube.AdminToken, http.MethodPatch, "/api/v1/nodes/w1/status", ready); status != http.StatusOK {
		t.Fatal(answer)
	}
	awaitRealNode("w1", m.Name)
	h.deleteMachine(m)
	h.awaitMachines(1)
	h.want(h.kubeGet("/api/v1/nodes/w1"), http.StatusNotFound)
}
