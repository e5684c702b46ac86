package rancher

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file reads a cluster's own Kubernetes API, to which Rancher passes requests on. Unlike Rancher's lists, which keep
// their last content when the cluster is out of reach, these answers are current or are errors.

// Kube is one cluster's own Kubernetes API.
type Kube struct {
	api     Client
	cluster *Cluster
}

// Kube returns the way to a cluster's own API.
func (c Client) Kube(cluster *Cluster) Kube { return Kube{c, cluster} }

// kubePath returns the path at which Rancher passes requests on to the cluster. A DirectKube has no cluster, and no such path.
func (c *Cluster) kubePath() string {
	if c == nil {
		return ""
	}
	return "/k8s/clusters/" + url.PathEscape(c.ID)
}

// Condition is one entry in the conditions of any object.
type Condition struct{ Type, Status, Reason, Message, LastHeartbeatTime, LastTransitionTime string }

// StatusOf returns the status of a condition: "True", "False", "Unknown", or nothing if the object lacks the condition.
func StatusOf(conditions []Condition, name string) string {
	if i := slices.IndexFunc(conditions, func(c Condition) bool { return c.Type == name }); i >= 0 {
		return conditions[i].Status
	}
	return ""
}

// isReady reports whether any Ready condition is true. Rancher's record of a node has two, its own and the Node's.
func isReady(conditions []Condition) bool {
	return slices.ContainsFunc(conditions, func(c Condition) bool { return c.Type == "Ready" && c.Status == "True" })
}

// KubeNode is a Node.
type KubeNode struct {
	Metadata struct {
		Name, UID           string
		ResourceVersion     string
		Labels, Annotations map[string]string
	}
	Spec   struct{ Unschedulable bool }
	Status struct {
		Conditions []Condition
		Addresses  []struct{ Type, Address string }
		// NodeInfo holds the firmware's UUID, the /etc/machine-id and the boot of the host whose kubelet last reported.
		NodeInfo struct{ SystemUUID, MachineID, BootID string }
	}
}

// Ready reports whether the Node's kubelet is up and ready for pods.
func (n *KubeNode) Ready() bool { return isReady(n.Status.Conditions) }

// InternalIP returns the address at which the kubelet says that it can be reached, or nothing.
func (n *KubeNode) InternalIP() string {
	for _, a := range n.Status.Addresses {
		if a.Type == "InternalIP" {
			return a.Address
		}
	}
	return ""
}

// Nodes lists the cluster's Nodes.
func (k Kube) Nodes(ctx context.Context) ([]KubeNode, error) {
	return listKube[KubeNode](ctx, k.api, k.cluster.kubePath()+"/api/v1/nodes")
}

// withKube adds to each of Rancher's records the Node of its name. It also returns an entry for each Node that was
// registered for a Machine and that Rancher has no record of yet.
func withKube(records Nodes, live []KubeNode) (_, unrecorded Nodes) {
	byName := map[string]int{}
	for i, n := range records {
		byName[strings.ToLower(n.Name())] = i
	}
	for i := range live {
		kube := &live[i]
		n := Node{NodeName: kube.Metadata.Name, State: "unavailable", Kube: kube}
		n.Machine, n.MachineUID = kube.Metadata.Annotations[machineAnnotation], kube.Metadata.Labels[machineLabel]
		switch j, recorded := byName[n.NodeName]; {
		case recorded && n.MachineUID != "":
			// The record may still describe an earlier Node of this name.
			records[j].Kube, records[j].Machine, records[j].MachineUID = kube, n.Machine, n.MachineUID
		case recorded:
			records[j].Kube = kube
		case n.Machine+n.MachineUID != "":
			unrecorded = append(unrecorded, n)
		}
	}
	return records, unrecorded
}

// EtcdFaults returns the API server's complaint about each etcd member that it cannot reach. It tells something only
// on RKE1, where the API server is given the address of every member.
func (k Kube) EtcdFaults(ctx context.Context) (faults []string, err error) {
	components, err := listKube[struct {
		Metadata   struct{ Name string }
		Conditions []struct{ Type, Status, Message, Error string }
	}](ctx, k.api, k.cluster.kubePath()+"/api/v1/componentstatuses")
	for _, component := range components {
		for _, condition := range component.Conditions {
			if strings.HasPrefix(component.Metadata.Name, "etcd") && condition.Type == "Healthy" && condition.Status != "True" {
				faults = append(faults, strings.TrimSpace(component.Metadata.Name+": "+condition.Message+" "+condition.Error))
			}
		}
	}
	return faults, err
}

// Volume is a PersistentVolume.
type Volume struct {
	Spec struct {
		ClaimRef        struct{ Namespace, Name string }
		Local, HostPath *struct{}
		CSI             struct{ Driver, VolumeHandle string }
		NodeAffinity    struct {
			Required struct{ NodeSelectorTerms []NodeTerm }
		}
	}
	Status struct{ Phase string }
}

// NodeTerm selects the Nodes that meet all of its requirements. Those in MatchFields are about the Node's name.
type NodeTerm struct {
	MatchExpressions, MatchFields []meta.LabelSelectorRequirement
}

// Volumes lists the cluster's PersistentVolumes.
func (k Kube) Volumes(ctx context.Context) ([]Volume, error) {
	return listKube[Volume](ctx, k.api, k.cluster.kubePath()+"/api/v1/persistentvolumes")
}

// Replica is one copy of a Longhorn volume.
type Replica struct {
	// HealthyAt is empty while the copy is being built, and FailedAt is set once it has fallen behind.
	Spec struct{ VolumeName, NodeID, HealthyAt, FailedAt string }
}

// Replicas lists Longhorn's replicas. There are none if the cluster does not serve that API.
func (k Kube) Replicas(ctx context.Context) ([]Replica, error) {
	replicas, err := listKube[Replica](ctx, k.api.impatient(), k.cluster.kubePath()+"/apis/longhorn.io/v1beta2/replicas")
	if errors.Is(err, errNotFound) {
		return nil, nil
	}
	return replicas, err
}

// Pod is a pod, with its volumes.
type Pod struct {
	Metadata struct {
		Namespace, Name, UID string
		// DeletionTimestamp is set once the pod has been told to stop.
		DeletionTimestamp   string
		Labels, Annotations map[string]string
		OwnerReferences     []meta.OwnerReference
	}
	Spec struct {
		NodeName string
		Volumes  []PodVolume
	}
	Status struct{ Phase string }
}

// PodVolume is one volume of a pod.
type PodVolume struct {
	EmptyDir              *struct{}
	PersistentVolumeClaim struct{ ClaimName string }
}

// Pods lists the pods on one Node.
func (k Kube) Pods(ctx context.Context, node string) ([]Pod, error) {
	pods, err := listKube[Pod](ctx, k.api, k.cluster.kubePath()+"/api/v1/pods?fieldSelector="+url.QueryEscape("spec.nodeName="+node))
	return slices.DeleteFunc(pods, func(p Pod) bool { return p.Spec.NodeName != node }), err
}
