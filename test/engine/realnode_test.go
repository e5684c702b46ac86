package engine

import (
	"net/http"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/kit"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/realnode"
	"github.com/nodegate/nodegate/test/internal/sim"
)

func needRealNodes(t *testing.T) {
	t.Helper()
	kit.NeedSandbox(t)
	if missing := realnode.Missing(); missing != "" {
		kit.Missing(t, missing)
	}
}

// newRancher starts a simulator for real nodes.
func newRancher(t *testing.T) *sim.Server {
	t.Helper()
	needRealNodes(t)
	rancher, err := realnode.NewRancher(sim.Options{Dialect: sim.V28})
	kit.Must(t, err)
	t.Cleanup(rancher.Close)
	return rancher
}

// newRealCluster starts a cluster that has a real control plane and no worker yet.
func newRealCluster(t *testing.T, rancher *sim.Server, name string) *realnode.Cluster {
	t.Helper()
	c, err := realnode.NewCluster(t.Context(), rancher, name)
	kit.Must(t, err)
	t.Cleanup(func() { kit.Must(t, c.Close()) })
	return c
}

// newRealNode boots a guest that can run a real kubelet, and installs nodegate's package in it.
func newRealNode(t *testing.T, name string) testGuest {
	t.Helper()
	needRealNodes(t)
	node, err := realnode.NewNode(name, standIn)
	kit.Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(node.Try(realnode.Logs))
		}
		kit.Must(t, node.Close())
	})
	g := testGuest{node, t}
	g.copyIn(packageFile(t, oldVersion, ".deb"), "/opt/nodegate.deb")
	g.boot()
	g.sh("dpkg -i /opt/nodegate.deb")
	return g
}

// configure points the guest's nodegate at a cluster, which it will join as a worker.
func (g testGuest) configure(c *realnode.Cluster) {
	g.t.Helper()
	kit.Write(g.t, g.Root+"/etc/nodegate/join.txt", c.Command(""))
	kit.Write(g.t, g.Root+"/etc/nodegate/config.yaml", "joinCommandFile: join.txt\nroles: worker\njitter: 0s\ntimeout: 3m\n")
}

// webPort is the NodePort of the tests' web pods.
const webPort = 30080

// fetch returns what a pod answers through the guest's webPort.
func (g testGuest) fetch(path string) string {
	g.t.Helper()
	body, err := realnode.Fetch(g.t.Context(), g.Address, webPort, path)
	kit.Must(g.t, err)
	return body
}

func TestRealNodeJoin(t *testing.T) {
	t.Parallel()
	cluster, node := newRealCluster(t, newRancher(t), "prod"), newRealNode(t, "fresh")
	node.configure(cluster)
	kit.Contains(t, node.sh("systemctl enable --now nodegate; nodegate wait --timeout 3m"), "joined")
	if created, err := cluster.Node(t.Context(), "fresh"); created == nil {
		t.Fatalf("the join has succeeded, and the cluster has no Node: %v", err)
	}
	kit.Must(t, cluster.AwaitReady(t.Context(), "fresh"))

	kit.Must(t, cluster.RunWebPod(t.Context(), realnode.WebPod{Name: "web", Node: "fresh", NodePort: webPort}))
	if got := node.fetch("/name"); got != "web" || !cluster.Healthy("fresh") || len(cluster.Machines()) != 2 {
		t.Errorf("the pod answered %q, and Rancher has %+v", got, cluster.Machines())
	}
	if journal := node.sh("journalctl --no-pager -u nodegate"); strings.Contains(journal, cluster.Token) || strings.Contains(journal, sim.PlanSecret) {
		t.Errorf("a token is in the journal:\n%s", journal)
	}
}

// runWorkload starts a pod with a Secret, an emptyDir and a local volume at /mnt/disk, and writes to the last two.
func runWorkload(t *testing.T, c *realnode.Cluster, node testGuest) {
	t.Helper()
	node.sh("mkdir -p /mnt/disk/db; head -c 1M /dev/urandom >/mnt/disk/db/table")
	for collection, manifest := range map[string]string{
		realnode.Default + "/secrets": "{metadata: {name: login}, stringData: {password: secret-of-the-old-cluster}}",
		realnode.Default + "/persistentvolumeclaims": `{metadata: {name: disk},
  spec: {volumeName: disk, storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`,
		"/api/v1/persistentvolumes": `{metadata: {name: disk}, spec: {
  local: {path: /mnt/disk}, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], claimRef: {namespace: default, name: disk},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}}}`,
	} {
		kit.Must(t, c.Create(t.Context(), collection, manifest))
	}
	kit.Must(t, c.RunWebPod(t.Context(), realnode.WebPod{
		Name: "old", Node: node.Name, NodePort: webPort, Setup: "printf temporary >scratch/file; printf precious >disk/from-the-pod",
		Volumes: []corev1.Volume{
			{Name: "login", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "login"}}},
			{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
			{Name: "disk", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "disk"}}},
		},
	}))
	kit.Contains(t, node.fetch("/login/password")+node.fetch("/scratch/file"), "secret-of-the-old-cluster", "temporary")
	kit.Contains(t, node.sh("cat /proc/mounts"), "kubernetes.io~secret/login", "kubernetes.io~local-volume/disk")
}

func TestRealNodeReuse(t *testing.T) {
	t.Parallel()
	rancher := newRancher(t)
	old, node := newRealCluster(t, rancher, "old"), newRealNode(t, "used")
	node.configure(old)
	node.sh("nodegate join")
	kit.Must(t, old.AwaitReady(t.Context(), "used"))
	runWorkload(t, old, node)
	data := kit.Snapshot(t, node.Root+"/mnt/disk")
	oldPod := strings.TrimSpace(node.sh("pgrep --oldest --exact httpd"))

	// While the old cluster has the node, the new one's command leaves it serving.
	next := newRealCluster(t, rancher, "next")
	node.configure(next)
	if r := node.Try("nodegate join"); len(next.Machines()) != 1 || node.fetch("/disk/from-the-pod") != "precious" {
		t.Fatalf("a live node was disturbed: %s", r)
	}

	// Rancher deletes the Node with the Machine. The pods keep running, since nothing drained them.
	old.DeleteMachine("used")
	if status, answer := old.API.Do(t, kube.AdminToken, http.MethodDelete, "/api/v1/nodes/used", ""); status != http.StatusOK {
		t.Fatal(answer)
	}
	kit.Contains(t, node.sh("NODEGATE_SETTLE_TIME=2s nodegate join"), "Quarantine")
	kit.Must(t, next.AwaitReady(t.Context(), "used"))
	kit.SameFiles(t, data, kit.Snapshot(t, node.Root+"/mnt/disk"))
	node.sh("test ! -e /proc/" + oldPod)
	if left := node.sh(`grep -E 'kubernetes.io~(secret|local-volume)' /proc/mounts || true
		find /var/lib/kubelet -path '*/scratch/file' -o -path '*/login/password'`); left != "" {
		t.Errorf("the old pod's volumes are still there:\n%s", left)
	}

	// The same NodePort now leads to the new cluster's pod, which finds the data.
	kit.Must(t, next.RunWebPod(t.Context(), realnode.WebPod{Name: "new", Node: "used", NodePort: webPort, Volumes: []corev1.Volume{
		{Name: "disk", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/mnt/disk"}}},
	}}))
	if got := node.fetch("/name") + " " + node.fetch("/disk/from-the-pod"); got != "new precious" {
		t.Errorf("the NodePort answered %q", got)
	}
}
