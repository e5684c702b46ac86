package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// repairRig is a simulator whose local cluster is a real API server.
type repairRig struct {
	t       *testing.T
	api     *kube.Cluster
	server  *sim.Server
	cluster *sim.Cluster
	laptop  host
	saveDir string
}

func newRepairRig(t *testing.T, version string) repairRig {
	t.Helper()
	r := repairRig{t: t, api: kube.Start(t), server: newServer(t, sim.Options{Release: "v2.7.6"}), laptop: newHost(t, "laptop"), saveDir: t.TempDir()}
	r.cluster = newCluster(r.server, version)
	r.onPatch(func() {})
	return r
}

// onPatch runs do between the repair's read and its write.
func (r repairRig) onPatch(do func()) {
	local := localCluster(r.t, r.api)
	r.server.Intercept(serveLocal(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodPatch {
			do()
		}
		req.Header.Set("Authorization", "Bearer "+kube.AdminToken)
		local.ServeHTTP(w, req)
	})))
}

// create makes an object of a custom kind, and returns its path.
func (r repairRig) create(group, version, kind, namespace, name, metadata, rest string) string {
	r.t.Helper()
	plural, scope, place := strings.ToLower(kind)+"s", "Cluster", ""
	if namespace != "" {
		scope, place = "Namespaced", "/namespaces/"+namespace
		r.api.Do(r.t, kube.AdminToken, "POST", "/api/v1/namespaces", fmt.Sprintf(`{"metadata": {"name": %q}}`, namespace))
	}
	r.api.Do(r.t, kube.AdminToken, "POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(
		`{"metadata": {"name": "%[1]s.%[2]s", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
		"spec": {"group": %[2]q, "scope": %[3]q, "names": {"plural": %[1]q, "kind": %[4]q}, "versions": [{"name": %[5]q, "served": true, "storage": true,
		"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`, plural, group, scope, kind, version))
	collection := "/apis/" + group + "/" + version + place + "/" + plural
	kit.Eventually(r.t, "the kind "+kind, func() bool {
		status, _ := r.api.Do(r.t, kube.AdminToken, "POST", collection,
			fmt.Sprintf(`{"apiVersion": "%s/%s", "kind": %q, "metadata": {"name": %q, %s}, %s}`, group, version, kind, name, metadata, rest))
		return status == http.StatusCreated
	})
	return collection + "/" + name
}

// do returns the answer, which is empty for an object that does not exist.
func (r repairRig) do(method, path, body string) string {
	status, answer := r.api.Do(r.t, kube.AdminToken, method, path, body)
	if status == http.StatusNotFound {
		return ""
	} else if status != http.StatusOK {
		r.t.Errorf("%s %s: %s", method, path, answer)
	}
	return answer
}

func (r repairRig) repair(code int, args ...string) fleet.Result {
	r.t.Helper()
	return r.laptop.withAPI(r.cluster).run(code, append(append([]string{"repair", "--save-dir", r.saveDir}, apiFlags(r.cluster)...), args...)...)
}

// leaves runs a repair that must not change the object.
func (r repairRig) leaves(path string, code int, args ...string) string {
	r.t.Helper()
	before, output := r.do("GET", path, ""), r.repair(code, args...).String()
	if after := r.do("GET", path, ""); after != before || before == "" {
		r.t.Fatalf("was %s\nis %s", before, after)
	}
	return output
}

func (r repairRig) lastSaved() string {
	files, _ := filepath.Glob(r.saveDir + "/*.json")
	if len(files) == 0 {
		r.t.Fatal("nothing was saved")
	}
	saved, err := os.ReadFile(files[len(files)-1])
	kit.Must(r.t, err)
	return string(saved)
}

func TestRepairGhostNode(t *testing.T) {
	t.Parallel()
	r := newRepairRig(t, "")
	members := func(names string) string {
		return `"status": {"appliedSpec": {"rancherKubernetesEngineConfig": {"nodes": [{"hostnameOverride": "alive"}` + names + `]}}}`
	}
	cluster := r.create("management.cattle.io", "v3", "Cluster", "", r.cluster.ID, `"labels": {}`, members(`, {"nodeName": "`+r.cluster.ID+`:m-1"}`))
	node := r.create("management.cattle.io", "v3", "Node", r.cluster.ID, "m-1", `"finalizers": ["controller.cattle.io/node-controller", "example.test/backup"]`,
		`"spec": {"requestedHostname": "ghost"}, "status": {"internalNodeStatus": {"conditions": [{"type": "Ready", "status": "True"}]}}`)
	args := []string{"ghost-node", "--node", "ghost", "--yes"}

	r.repair(2, "ghost-node", "--yes")
	r.laptop.expectFailure(2, "repair-node-unclear", r.repair(2, "ghost-node", "--node", "nobody", "--yes"))
	kit.Contains(t, r.leaves(node, 4, args...), "has not been deleted")
	// The control: deleting it is not enough.
	r.do("DELETE", node, "")
	kit.Contains(t, r.do("GET", node, ""), "deletionTimestamp")
	kit.Contains(t, r.leaves(node, 4, args...), "is Ready")
	r.do("PATCH", node, `{"status": {"internalNodeStatus": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}}`)
	kit.Contains(t, r.leaves(node, 4, args...), "still a member")
	r.do("PATCH", cluster, "{"+members("")+"}")
	kit.Contains(t, r.leaves(node, 0, append(args, "--dry-run")...), "becomes [example.test/backup]")
	kit.Contains(t, r.leaves(node, 2, args[:3]...), "metadata.finalizers", "--yes")
	r.leaves(node, 2, append(args, "--save-dir", r.saveDir+"/missing")...)

	r.onPatch(func() { r.do("PATCH", node, `{"metadata": {"labels": {"changed": "meanwhile"}}}`) })
	r.laptop.expectFailure(4, "api-object-changed", r.repair(4, args...))
	r.onPatch(func() {})
	r.repair(0, args...)
	kit.Contains(t, r.lastSaved(), "controller.cattle.io/node-controller", "meanwhile")
	// Someone else's finalizer is theirs to remove, and then nothing holds the node.
	kit.Contains(t, r.do("GET", node, ""), `"finalizers":["example.test/backup"]`)
}

func TestRepairInitNode(t *testing.T) {
	t.Parallel()
	r := newRepairRig(t, rke2Version)
	const fleetSpace = "fleet-default"
	cluster := r.create("provisioning.cattle.io", "v1", "Cluster", fleetSpace, "prod", `"labels": {}`,
		`"spec": {"rkeConfig": {"etcdSnapshotCreate": {"generation": 1}, "etcd": {"snapshotRetention": 5}}}, "status": {"clusterName": "`+r.cluster.ID+`"}`)
	plane := r.create("rke.cattle.io", "v1", "RKEControlPlane", fleetSpace, "prod", `"labels": {}`, `"status": {"etcdSnapshotCreatePhase": "Started"}`)
	machine := r.create("cluster.x-k8s.io", "v1beta1", "Machine", fleetSpace, "custom-1",
		`"finalizers": ["machine.cluster.x-k8s.io"], "labels": {"rke.cattle.io/etcd-role": "true", "cluster.x-k8s.io/cluster-name": "prod"}`, `"spec": {}`)
	// One pass of 2.7.6's planner, which ends before electing a new init node while the request is set.
	plannerPass := func() {
		if !strings.Contains(r.do("GET", cluster, ""), `"etcdSnapshotCreate"`) {
			r.do("PATCH", machine, `{"metadata": {"finalizers": null}}`)
		}
	}
	args := []string{"snapshot-request", "--yes"}

	r.do("DELETE", machine, "")
	kit.Contains(t, r.leaves(cluster, 4, args...), `"Started"`)
	r.do("PATCH", plane, `{"status": {"etcdSnapshotCreatePhase": "Finished", "etcdSnapshotRestorePhase": "Shutdown"}}`)
	kit.Contains(t, r.leaves(cluster, 4, args...), `"Shutdown"`)
	r.do("PATCH", plane, `{"status": {"etcdSnapshotRestorePhase": null}}`)
	if plannerPass(); r.do("GET", machine, "") == "" {
		t.Fatal("the control: the Machine should be stuck")
	}
	kit.Contains(t, r.laptop.doctor(3, r.cluster), "init-node", "custom-1", "nodegate repair snapshot-request")

	r.repair(0, args...)
	kit.Contains(t, r.lastSaved(), `"etcdSnapshotCreate":{"generation":1}`)
	kit.Contains(t, r.do("GET", machine, ""), `"finalizers":["machine.cluster.x-k8s.io"]`)
	if plannerPass(); r.do("GET", machine, "") != "" {
		t.Fatal("the Machine is still there")
	}
	kit.Contains(t, r.leaves(cluster, 4, args...), "has no etcdSnapshotCreate")
	kit.Contains(t, r.do("GET", cluster, ""), `"snapshotRetention":5`)
}
