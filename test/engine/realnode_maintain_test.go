package engine

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/realnode"
	"github.com/nodegate/nodegate/test/internal/rke2"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// TestMaintain has a worker drain itself with its kubelet's credentials, against a disruption budget, and reboot.
func TestMaintain(t *testing.T) {
	t.Parallel()
	cluster, node := newRealCluster(t, newRancher(t), "prod"), newRealNode(t, "web")
	node.configure(cluster)
	kit.Write(t, node.Root+"/etc/nodegate/config.d/test.yaml", "settleTime: 2s")
	node.sh("systemctl enable --now nodegate; nodegate wait --timeout 3m")
	kit.Must(t, cluster.AwaitReady(t.Context(), "web"))
	for name, owner := range map[string]string{"shop": "ReplicaSet", "logs": "DaemonSet", "lone": ""} {
		if owner != "" {
			owner = fmt.Sprintf("{apiVersion: apps/v1, kind: %s, name: %[2]s, uid: %[2]s, controller: true}", owner, name)
		}
		kit.Must(t, cluster.Create(t.Context(), realnode.Default+"/pods", fmt.Sprintf(`{metadata: {name: %[1]s, labels: {app: %[1]s}, ownerReferences: [%[2]s]},
  spec: {nodeName: web, terminationGracePeriodSeconds: 1, containers: [{name: main, image: %[3]q, command: [sleep, "600"]}]}}`, name, owner, rke2.Image)))
	}
	const budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
	kit.Must(t, cluster.Create(t.Context(), budgets, "{metadata: {name: shop}, spec: {minAvailable: 1, selector: {matchLabels: {app: shop}}}}"))
	ask := func(method, path string) string {
		_, answer := cluster.API.Do(t, kube.AdminToken, method, path, "")
		return strings.ReplaceAll(answer, " ", "")
	}
	runs := func(pod string) bool {
		answer := ask(http.MethodGet, realnode.Default+"/pods/"+pod)
		return strings.Contains(answer, `"phase":"Running"`) && !strings.Contains(answer, "deletionTimestamp")
	}
	wantAway := func(want bool) {
		t.Helper()
		n, err := cluster.Node(t.Context(), "web")
		if kit.Must(t, err); n.Spec.Unschedulable != want || (n.Annotations["nodegate.io/maintenance"] != "") != want {
			t.Fatalf("the Node has %+v and %v", n.Spec, n.Annotations)
		}
	}
	kit.Eventually(t, "the pods to run", func() bool {
		return runs("logs") && runs("lone") && strings.Contains(ask(http.MethodGet, budgets+"/shop"), `"currentHealthy":1`)
	})

	kit.Contains(t, node.Try("nodegate maintain begin -o json").Stdout, `"pod-unmanaged"`, "default/lone")
	kit.Contains(t, node.sh("nodegate maintain begin --evict-unmanaged --dry-run"), "Would evict: default/lone, default/shop\n")
	wantAway(false)

	draining := node.Start("nodegate maintain begin --evict-unmanaged")
	kit.Eventually(t, "the budget to hold the drain", func() bool { return strings.Contains(draining.Log(), "disruption budget shop") })
	if wantAway(true); !runs("shop") {
		t.Fatal("the pod was evicted against its budget")
	}
	ask(http.MethodDelete, budgets+"/shop")
	if result := draining.Wait(); result.Code != 0 || !runs("logs") || !strings.Contains(ask(http.MethodGet, realnode.Default+"/pods/shop"), "NotFound") {
		t.Fatalf("want only the DaemonSet's pod left: %s", result)
	}
	kit.Contains(t, node.Try("nodegate maintain end --rebooted --dry-run").Stderr, "the node to reboot")

	// The Node is still Ready just after its host has gone down, which must not end the maintenance from outside.
	kit.Must(t, node.CutPower())
	outside := exec.Command(nodegate, "maintain", "end", "web", "--root", t.TempDir(), "--command", cluster.Command(""), "--cluster", "prod", "--timeout", "10s")
	outside.Env = append(fleet.BaseEnv(), "NODEGATE_SETTLE_TIME=2s", "NODEGATE_API_TOKEN="+sim.APIToken)
	kit.Contains(t, fleet.Launch(outside).Wait().Stderr, "gave up waiting for the node to stay well, and its kubelet to report")
	wantAway(true)
	node.boot()
	node.sh("nodegate maintain end --rebooted")
	wantAway(false)
	kit.Must(t, cluster.Ready(t.Context(), "web"))
}
