package engine

import (
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/realnode"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// awaitHealth returns once "health" exits with the code and says all the parts.
func (g testGuest) awaitHealth(code int, parts ...string) {
	g.t.Helper()
	var last string
	defer func() {
		if g.t.Failed() {
			g.t.Log(last)
		}
	}()
	kit.Eventually(g.t, "health to say "+strings.Join(parts, ", "), func() bool {
		r := g.Try("nodegate health")
		last = r.String()
		for _, part := range parts {
			if !strings.Contains(last, part) {
				return false
			}
		}
		return r.Code == code
	})
}

func TestHealth(t *testing.T) {
	t.Parallel()
	rancher := newRancher(t)
	cluster, node := newRealCluster(t, rancher, "prod"), newRealNode(t, "patient")
	cluster.AddMachine("spare", "worker")
	node.configure(cluster)
	node.sh("mkdir /metrics; echo 'report: {textfileDir: /metrics}' >>/etc/nodegate/config.yaml")
	kit.Contains(t, node.nodegate(0, "join --wait ready"), "Node Ready:       yes")
	node.awaitHealth(0, "the Node patient is Ready", "the plan is applied", "Rancher has the Machine")
	kit.Contains(t, node.sh("systemctl start nodegate-health; systemctl is-enabled nodegate-health || true"), "disabled")
	kit.Eventually(t, "the watcher's metrics", func() bool { return strings.Contains(node.text("/metrics/nodegate-health.prom"), "nodegate_healthy 1") })

	node.sh("systemctl stop rancher-system-agent")
	node.awaitHealth(3, "the unit rancher-system-agent is inactive")
	kit.Contains(t, node.nodegate(3, "doctor"), "program-down")
	node.sh("systemctl start rancher-system-agent; iptables -I OUTPUT -d " + cluster.Address + " -p tcp -j REJECT --reject-with tcp-reset")
	node.awaitHealth(3, "fail     servers", cluster.Address+":9345", "fail     node")
	node.sh("iptables -D OUTPUT -d " + cluster.Address + " -p tcp -j REJECT --reject-with tcp-reset")

	// The rig's certificates last for one day.
	node.sh("mkdir -p /var/lib/nodegate/quarantine/old; echo 'labels: {zone: b}' >>/etc/nodegate/config.yaml")
	node.awaitHealth(0, "warn     certificates", ".crt expires on", "warn     quarantines", "zone=b")

	node.sh("echo 0 >/run/sysctls/panic; mount -o remount,bind,ro /proc/sys/kernel/panic; pkill --oldest --exact kubelet")
	node.awaitHealth(3, "fail     kubelet", "open /proc/sys/kernel/panic: read-only file system")
	kit.Contains(t, node.nodegate(3, "doctor --bundle /root/bundle.tar.gz"), "kubelet-sysctls")
	kit.Contains(t, node.sh("tar -tf /root/bundle.tar.gz"), "logs/kubelet.log", "logs/containerd.log", "host/routes.txt", "host/iptables.txt", "host/mounts.txt")
	if bundle := node.sh("tar -xOf /root/bundle.tar.gz"); strings.Contains(bundle, sim.PlanSecret) || strings.Contains(bundle, cluster.Token) {
		t.Error("the bundle holds a token")
	}
	node.sh("echo 10 >/run/sysctls/panic")
	node.awaitHealth(0)

	leaveWithAVolume(t, cluster, node)

	// A host that has left is no node, and its unit has not failed.
	node.awaitHealth(3, "has left its cluster")
	node.sh("systemctl start nodegate")
	kit.Eventually(t, "the unit to end", func() bool { return node.Try("systemctl is-active nodegate").Code != 0 })
	kit.Contains(t, node.sh("systemctl show --property=Result nodegate; nodegate status"), "Result=success", "left")
	node.awaitJournal("--output=cat NODEGATE_REASON=host-has-left", "--rejoin")
}

// leaveWithAVolume takes the node "patient" out while a real API server has a bound volume and a pod on it.
func leaveWithAVolume(t *testing.T, cluster *realnode.Cluster, node testGuest) {
	t.Helper()
	kit.Must(t, cluster.Create(t.Context(), "/api/v1/persistentvolumes", `{"metadata": {"name": "pg"}, "spec": {
		"capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/opt/pg"}, "nodeAffinity": {"required":
		{"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["patient"]}]}]}}}}`))
	kit.Must(t, cluster.Create(t.Context(), "/api/v1/namespaces/default/persistentvolumeclaims", `{"metadata": {"name": "pg"}, "spec": {
		"volumeName": "pg", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}}`))
	kit.Must(t, cluster.Create(t.Context(), "/api/v1/namespaces/default/pods", `{"metadata": {"name": "cache"}, "spec": {"nodeName": "patient",
		"containers": [{"name": "c", "image": "absent", "imagePullPolicy": "Never"}], "volumes": [{"name": "v", "emptyDir": {}}]}}`))
	node.sh("echo " + sim.APIToken + " >/root/api.token")
	const leave = "leave --api-token-file /root/api.token"
	kit.Eventually(t, "the claim to be bound", func() bool { return node.Try("nodegate "+leave+" --dry-run").Code != 0 })
	kit.Contains(t, node.nodegate(4, leave+" --yes"), "only-copy-of-volume", "default/pg")
	kit.Contains(t, node.nodegate(0, leave+" --yes --abandon-volumes"), "emptyDirs: default/cache", "only copy: default/pg")
}
