package rancher

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A Node names its Machine in two places. The kubelet sets the label, which holds the Machine's UID, when it registers.
// Cluster API sets the annotation only once the Node has been Ready, and any Machine that has had the Node's name can set it.
const (
	machineLabel      = "rke.cattle.io/machine"
	machineAnnotation = "cluster.x-k8s.io/machine"
)

// MachinePrefix starts the name of every custom host's Machine.
const MachinePrefix = "custom-"

// machineNote is the annotation in which nodegate names a Node's Machine before it deletes that Machine.
const machineNote = "nodegate.io/machine"

// NoteMachine writes a Machine's name on its Node, but never on a later Node of the same name.
func (k Kube) NoteMachine(ctx context.Context, n *KubeNode, machine string) error {
	var patch struct {
		Metadata meta.ObjectMeta `json:"metadata"`
	}
	patch.Metadata = meta.ObjectMeta{UID: types.UID(n.Metadata.UID), Annotations: map[string]string{machineNote: machine}}
	_, err := send[struct{}](ctx, k.api, http.MethodPatch, k.nodePath(n.Metadata.Name), patch)
	return err
}

// FormerMachine returns the name that NoteMachine wrote, if the node is a Node that has no Machine now.
func (n Node) FormerMachine() string {
	if n.Machine != "" || n.Kube == nil {
		return ""
	}
	return n.Kube.Metadata.Annotations[machineNote]
}

// MachineStatus is what Rancher says of a node's Machine.
type MachineStatus struct {
	UID string
	// NodeRef is the name of the Node that the Machine has had. It is empty until that Node has been Ready, and it stays when
	// the Node is deleted. Deleting the Machine drains and deletes whichever Node has the name by then.
	NodeRef string
	// NodeGone is when Cluster API found that Node deleted. It is zero if the Machine does not say so.
	NodeGone time.Time
	// Reconciled means that the host has applied its plan, and that its probes passed when its agent last reported.
	Reconciled bool
	// Waiting is what Rancher's planner waits for on the host, such as "waiting for probes: etcd".
	Waiting string
}

// machine is a host of an RKE2 or K3s cluster. It exists from registration, long before its node does.
type machine struct {
	Metadata struct {
		Name, UID, DeletionTimestamp string
		CreationTimestamp            time.Time
		Labels                       map[string]string
		State                        struct{ Name, Message string }
	}
	Spec   struct{ ClusterName string }
	Status struct {
		NodeRef    struct{ Name string }
		Conditions []Condition
	}
	Links links
}

func (m machine) id() string { return m.Metadata.Name }

func (c *Cluster) workspace() string { return url.PathEscape(cmp.Or(c.Workspace, "fleet-default")) }

func machinesPath(cluster *Cluster) string {
	return "/v1/cluster.x-k8s.io.machines/" + cluster.workspace()
}

// listMachines returns a cluster's Machines.
func (c Client) listMachines(ctx context.Context, cluster *Cluster) ([]machine, error) {
	// Rancher applies the label selector up to 2.11, and the filter from 2.12, so either way it sends only this cluster's.
	machines, err := listV1[machine](ctx, c, machinesPath(cluster), url.Values{
		"labelSelector": {"cluster.x-k8s.io/cluster-name=" + cluster.Name}, "filter": {"spec.clusterName=" + cluster.Name},
	})
	return slices.DeleteFunc(machines, func(m machine) bool { return m.Spec.ClusterName != cluster.Name }), err
}

// withMachines ties each node to its Machine, and adds the Machines that have no node. The label is the surest tie, and
// the name that a Machine remembers is the weakest.
func withMachines(nodes Nodes, machines []machine) Nodes {
	listed := map[string]bool{}
	for _, m := range machines {
		listed[m.id()] = true
	}
	machines = tie(nodes, machines, func(n Node) string { return n.MachineUID }, func(m machine) string { return m.Metadata.UID })
	machines = tie(nodes, machines, func(n Node) string { return n.Machine }, machine.id)
	machines = tie(nodes, machines, func(n Node) string {
		if n.Machine+n.MachineUID != "" {
			return ""
		}
		return n.NodeName
	}, func(m machine) string { return m.Status.NodeRef.Name })
	for i, n := range nodes {
		if n.MachineStatus == nil && listed[n.Machine] {
			// The Machine has gone to another Node of the same host, so deleting this Node must not delete it.
			nodes[i].Machine = ""
		}
	}
	for _, m := range machines {
		nodes = append(nodes, m.asNode())
	}
	return nodes
}

// tie gives each Machine to a node that has the same key and no Machine yet, and returns the Machines that found none.
// A host that was renamed has two Nodes. Its Machine goes to the one that is up, or else to the one that it remembers.
func tie(nodes Nodes, machines []machine, ofNode func(Node) string, ofMachine func(machine) string) []machine {
	untied := map[string][]int{}
	for i, n := range nodes {
		if key := ofNode(n); n.MachineStatus == nil && key != "" {
			untied[key] = append(untied[key], i)
		}
	}
	return slices.DeleteFunc(machines, func(m machine) bool {
		candidates := untied[ofMachine(m)]
		if len(candidates) == 0 {
			return false
		}
		rank := func(i int) (rank int) {
			if nodes[i].Healthy() || nodes[i].Kube != nil && nodes[i].Kube.Ready() {
				rank += 2
			}
			if nodes[i].NodeName == m.Status.NodeRef.Name {
				rank++
			}
			return rank
		}
		delete(untied, ofMachine(m))
		m.addTo(&nodes[slices.MaxFunc(candidates, func(a, b int) int { return rank(a) - rank(b) })])
		return true
	})
}

func (m machine) label(name string) string { return m.Metadata.Labels["rke.cattle.io/"+name] }

// addTo adds to a node what its Machine says.
func (m machine) addTo(n *Node) {
	n.Machine, n.MachineStatus, n.readOnly = m.id(), m.status(), m.Links.forbidRemoval()
	n.Created, n.Labels = cmp.Or(m.Metadata.CreationTimestamp, n.Created), m.Metadata.Labels
	// A Node gets some of its role labels only once it has been Ready, while the Machine has had them all from the start.
	n.Etcd = n.Etcd || m.label("etcd-role") == "true"
	n.ControlPlane = n.ControlPlane || m.label("control-plane-role") == "true"
	n.Worker = n.Worker || m.label("worker-role") == "true"
	if m.Metadata.DeletionTimestamp != "" {
		n.State, n.TransitioningMessage = "removing", m.Metadata.State.Message
	} else if n.Removing() {
		// Only the Node is going. The Machine stays until it is deleted too.
		n.State = "unavailable"
	}
}

func (m machine) status() *MachineStatus {
	status := &MachineStatus{UID: m.Metadata.UID, NodeRef: m.Status.NodeRef.Name, NodeGone: latest(m.Status.Conditions, saysNodeIsGone)}
	if i := slices.IndexFunc(m.Status.Conditions, func(c Condition) bool { return c.Type == "Reconciled" }); i >= 0 {
		status.Reconciled, status.Waiting = m.Status.Conditions[i].Status == "True", m.Status.Conditions[i].Message
		return status
	}
	// Without the planner's own condition, Rancher's summary of all conditions stands in for it.
	status.Reconciled, status.Waiting = m.Metadata.State.Name == "running", m.Metadata.State.Message
	return status
}

// asNode returns the entry for a Machine that has no Node, either yet or any more.
func (m machine) asNode() Node {
	n := Node{
		RequestedHostname: cmp.Or(m.Status.NodeRef.Name, m.label("node-name"), m.id()), State: "registering",
		TransitioningMessage: cmp.Or(m.Metadata.State.Message, m.Metadata.State.Name),
	}
	if m.Status.NodeRef.Name != "" {
		// The Machine once had a node, so its host may still be an etcd member.
		n.State = "unavailable"
	}
	m.addTo(&n)
	return n
}
