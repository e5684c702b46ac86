package rancher

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
)

// local is the way to the Kubernetes API of the cluster that Rancher itself runs in.
const local = "/k8s/clusters/local/apis/"

// object holds the fields that diagnosis and repair read, of any of Rancher's own objects.
type object struct {
	Metadata struct {
		Name, Namespace, ResourceVersion, DeletionTimestamp string
		Finalizers                                          []string
		Labels                                              map[string]string
	}
	Spec struct {
		RequestedHostname string
		RKEConfig         struct{ EtcdSnapshotCreate *json.RawMessage }
	}
	Status struct {
		ClusterName, NodeName                             string
		EtcdSnapshotCreatePhase, EtcdSnapshotRestorePhase string
		Conditions                                        []Condition
		InternalNodeStatus                                struct{ Conditions []Condition }
		AppliedSpec                                       struct {
			RancherKubernetesEngineConfig *struct{ Nodes []appliedNode }
		}
	}

	raw json.RawMessage
}

type appliedNode struct{ NodeName, HostnameOverride string }

func (o *object) UnmarshalJSON(raw []byte) error {
	type fields object
	o.raw = slices.Clone(raw)
	return json.Unmarshal(raw, (*fields)(o))
}

// Repairs plans and makes changes to the objects that Rancher keeps about one cluster.
type Repairs struct {
	api     Client
	cluster *Cluster
}

// Repairs returns the way to Rancher's own objects about a cluster.
func (c Client) Repairs(cluster *Cluster) Repairs { return Repairs{c, cluster} }

// Repair is one change to one object, not yet made.
type Repair struct {
	// Object names it, and Change says what would differ.
	Object string `json:"object"`
	Change string `json:"change"`
	// Original is the whole object as it was read.
	Original json.RawMessage `json:"-"`

	path  string
	patch string
}

// Apply makes the change, unless the object has changed since it was read.
func (r Repairs) Apply(ctx context.Context, change *Repair) error {
	_, err := send[struct{}](ctx, r.api, http.MethodPatch, change.path, json.RawMessage(change.patch))
	return err
}

func refuse(format string, args ...any) error {
	return fault.Refused.New("repair-not-safe", format, args...).Fix("Nothing was changed. \"nodegate doctor\" says what else to try.")
}

// ReleaseNode plans to take Rancher's finalizers off an RKE1 node that was deleted after its host was destroyed.
func (r Repairs) ReleaseNode(ctx context.Context, name string) (*Repair, error) {
	collection := "management.cattle.io/v3/namespaces/" + r.cluster.ID + "/nodes"
	nodes, err := listKube[object](ctx, r.api, local+collection)
	if err != nil {
		return nil, err
	}
	nodes = slices.DeleteFunc(nodes, func(o object) bool {
		return !slices.Contains([]string{o.Metadata.Name, o.Spec.RequestedHostname, o.Status.NodeName}, name)
	})
	if len(nodes) != 1 {
		return nil, fault.Usage.New("repair-node-unclear", "the cluster has %d nodes named %s", len(nodes), name).
			Fix("Give the node's own id, which starts with m-.")
	}
	owner, err := get[object](ctx, r.api, local+"management.cattle.io/v3/clusters/"+r.cluster.ID)
	if err != nil {
		return nil, err
	}
	node, applied := nodes[0], owner.Status.AppliedSpec.RancherKubernetesEngineConfig
	kept := slices.DeleteFunc(append([]string{}, node.Metadata.Finalizers...), func(f string) bool { return strings.Contains(f, "controller.cattle.io/") })
	switch {
	case node.Metadata.DeletionTimestamp == "":
		return nil, refuse("the node %s has not been deleted", name)
	case r.isReady(ctx, node):
		return nil, refuse("the node %s is Ready, so its host is not gone", name)
	case applied == nil:
		return nil, refuse("the cluster lists no RKE1 members, so %s cannot be shown to have left it", name)
	case slices.ContainsFunc(applied.Nodes, func(n appliedNode) bool {
		return n.NodeName == r.cluster.ID+":"+node.Metadata.Name || n.HostnameOverride != "" && n.HostnameOverride == node.Spec.RequestedHostname
	}):
		return nil, refuse("the node %s is still a member of the cluster, and nodegate never forces a member out", name)
	case len(kept) == len(node.Metadata.Finalizers):
		return nil, refuse("no finalizer of Rancher's holds the node %s", name)
	}
	finalizers, err := json.Marshal(kept)
	return &Repair{
		Object: "nodes.management.cattle.io " + r.cluster.ID + "/" + node.Metadata.Name, Original: node.raw,
		Change: fmt.Sprintf("metadata.finalizers: %v becomes %v", node.Metadata.Finalizers, kept),
		path:   local + collection + "/" + node.Metadata.Name,
		patch:  fmt.Sprintf(`{"metadata": {"resourceVersion": %q, "finalizers": %s}}`, node.Metadata.ResourceVersion, finalizers),
	}, err
}

// isReady reports whether the node is Ready. It asks the node's own cluster, and uses Rancher's last copy if that does not answer.
func (r Repairs) isReady(ctx context.Context, node object) bool {
	name := cmp.Or(node.Status.NodeName, node.Spec.RequestedHostname)
	live, err := get[object](ctx, r.api.impatient(), r.cluster.kubePath()+"/api/v1/nodes/"+url.PathEscape(name))
	if err != nil && !errors.Is(err, errNotFound) {
		return isReady(node.Status.InternalNodeStatus.Conditions)
	}
	return isReady(live.Status.Conditions)
}

// snapshotRequest returns the provisioning cluster if it has etcdSnapshotCreate set, and otherwise nil.
func (r Repairs) snapshotRequest(ctx context.Context) (*object, error) {
	// The object nearly always has the cluster's name, so all clusters are listed only if it does not.
	own, err := get[object](ctx, r.api.impatient(),
		local+"provisioning.cattle.io/v1/namespaces/"+r.cluster.workspace()+"/clusters/"+url.PathEscape(r.cluster.Name))
	all := []object{own}
	if err != nil || own.Status.ClusterName != r.cluster.ID {
		all, err = listKube[object](ctx, r.api, local+"provisioning.cattle.io/v1/clusters")
	}
	for _, o := range all {
		if o.Status.ClusterName == r.cluster.ID && o.Spec.RKEConfig.EtcdSnapshotCreate != nil {
			return &o, nil
		}
	}
	return nil, err
}

// BlockedInitNode names an etcd Machine whose deletion a leftover snapshot request holds up, or nothing. It reads no Secret.
func (r Repairs) BlockedInitNode(ctx context.Context) (string, error) {
	version, err := get[struct{ Value string }](ctx, r.api, "/v3/settings/server-version")
	release, _, _ := strings.Cut(version.Value, "-")
	if err != nil || r.cluster.RKE != nil || !slices.Contains([]string{"v2.7.5", "v2.7.6", "v2.7.7", "v2.7.8"}, release) {
		return "", err
	}
	o, err := r.snapshotRequest(ctx)
	if o == nil {
		return "", err
	}
	machines, err := listKube[object](ctx, r.api, local+"cluster.x-k8s.io/v1beta1/namespaces/"+o.Metadata.Namespace+"/machines?labelSelector="+
		url.QueryEscape("rke.cattle.io/etcd-role=true,cluster.x-k8s.io/cluster-name="+o.Metadata.Name))
	for _, m := range machines {
		if m.Metadata.DeletionTimestamp != "" {
			return m.Metadata.Name, nil
		}
	}
	return "", err
}

// ClearSnapshotRequest plans to unset a finished etcdSnapshotCreate, after which the planner elects an init node again.
func (r Repairs) ClearSnapshotRequest(ctx context.Context) (*Repair, error) {
	o, err := r.snapshotRequest(ctx)
	if err != nil {
		return nil, err
	}
	if o == nil {
		return nil, refuse("the cluster %s has no etcdSnapshotCreate", r.cluster.Name)
	}
	place := "/namespaces/" + o.Metadata.Namespace
	plane, err := get[object](ctx, r.api, local+"rke.cattle.io/v1"+place+"/rkecontrolplanes/"+o.Metadata.Name)
	if err != nil {
		return nil, err
	}
	snapshot, restore := plane.Status.EtcdSnapshotCreatePhase, plane.Status.EtcdSnapshotRestorePhase
	if ended := []string{"Finished", "Failed"}; !slices.Contains(ended, snapshot) || restore != "" && !slices.Contains(ended, restore) {
		return nil, refuse("a snapshot or a restore has not ended (their phases are %q and %q)", snapshot, restore)
	}
	return &Repair{
		Object: "clusters.provisioning.cattle.io " + o.Metadata.Namespace + "/" + o.Metadata.Name, Original: o.raw,
		Change: fmt.Sprintf("spec.rkeConfig.etcdSnapshotCreate: %s becomes null", *o.Spec.RKEConfig.EtcdSnapshotCreate),
		path:   local + "provisioning.cattle.io/v1" + place + "/clusters/" + o.Metadata.Name,
		patch:  fmt.Sprintf(`{"metadata": {"resourceVersion": %q}, "spec": {"rkeConfig": {"etcdSnapshotCreate": null}}}`, o.Metadata.ResourceVersion),
	}, nil
}
