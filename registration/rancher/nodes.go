package rancher

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/preflight/role"
)

// Node is a node as Rancher sees it.
type Node struct {
	// ID names the node's record, which a Machine has only while it has a Node. On RKE1 the ID follows from the node's name,
	// so only UUID tells a node from a later one of that name.
	ID, UUID                                   string
	NodeName, RequestedHostname                string
	State, Transitioning, TransitioningMessage string
	Etcd, ControlPlane, Worker                 bool
	// NodePoolID is set for an RKE1 node whose VM Rancher has made.
	NodePoolID string
	// Created is when the Machine was made, or on RKE1 the record.
	Created time.Time
	// Removed is when the node was deleted. It is empty for a live node.
	Removed    string
	Conditions []Condition
	// IPAddress is the Node's internal address. It is empty until the node has joined.
	IPAddress string
	// CustomConfig is what an RKE1 node registered with.
	CustomConfig struct {
		Address, InternalAddress string
		Label                    map[string]string
	}
	// Labels are the Machine's, which has those that its host registered with. Without a Machine they are the Node's.
	Labels map[string]string
	// Machine is set for RKE2 and K3s.
	Machine string `json:"-"`
	// MachineStatus is nil unless Rancher lists the Machine.
	MachineStatus *MachineStatus `json:"-"`
	// MachineUID is the UID of the Machine for which the kubelet registered the Node, from the Node's label.
	MachineUID string `json:"-"`
	// Kube is the Node as the cluster itself has it. Only NodesWith sets it.
	Kube *KubeNode `json:"-"`
	// Mark is Rancher's copy of the mark of a Node that is in maintenance. It lags behind the one in Kube.
	Mark *Mark `json:"-"`
	// Drained means that Rancher has finished a drain of the node. It stays set while the node is down, which State does not show.
	Drained bool `json:"-"`
	// Departing is an RKE1 host that has no record any more, and is still in the cluster.
	Departing bool `json:"-"`

	// readOnly means that Rancher has shown that the token's user may not delete the node.
	readOnly bool
}

// unmask corrects the state of a node that is closed to pods. Rancher shows such a node as "cordoned" or "drained"
// even when it is down or deleted.
func (n *Node) unmask() {
	n.Drained = n.State == "drained"
	if n.Removed != "" {
		n.State = "removing"
	} else if n.State != "active" && n.Healthy() && !isReady(n.Conditions) {
		n.State = "unavailable"
	}
}

// Name is the node's name in its cluster.
func (n Node) Name() string { return cmp.Or(n.NodeName, n.RequestedHostname, n.ID) }

// Healthy reports whether the node is up. A cordoned or drained node counts.
func (n Node) Healthy() bool {
	return slices.Contains([]string{"active", "cordoned", "draining", "drained"}, n.State)
}

// Pending reports whether the node has registered and has not joined yet.
func (n Node) Pending() bool {
	return slices.Contains([]string{"registering", "provisioning", "waiting", "pending"}, n.State)
}

// Server reports whether the node has the etcd or the control-plane role.
func (n Node) Server() bool { return n.Etcd || n.ControlPlane }

// Pooled reports whether the node is of a pool, whose hosts Rancher makes and replaces by itself.
func (n Node) Pooled() bool {
	return n.NodePoolID != "" || n.Machine != "" && !strings.HasPrefix(n.Machine, MachinePrefix)
}

// Key returns the name by which Rancher deletes the node: its Machine's, or else its record's.
func (n Node) Key() string { return cmp.Or(n.Machine, n.ID) }

// Removing reports whether the node has been deleted and is not gone yet.
func (n Node) Removing() bool { return n.State == "removing" }

// Has reports whether the node has a role.
func (n Node) Has(name string) bool {
	return name == role.Etcd && n.Etcd || name == role.ControlPlane && n.ControlPlane || name == role.Worker && n.Worker
}

// Roles lists the node's roles.
func (n Node) Roles() []string {
	return slices.DeleteFunc(role.All(), func(name string) bool { return !n.Has(name) })
}

// Nodes is a cluster's nodes.
type Nodes []Node

// Nodes lists a cluster's nodes, with those that have only registered and those that are not quite gone.
func (c Client) Nodes(ctx context.Context, cluster *Cluster) (Nodes, error) {
	return c.NodesWith(ctx, cluster, nil)
}

// NodesWith is like Nodes, and adds to each node its Node among those that the cluster itself has listed.
func (c Client) NodesWith(ctx context.Context, cluster *Cluster, live []KubeNode) (Nodes, error) {
	nodes, err := c.listNodes(ctx, cluster, "")
	if err != nil {
		return nil, err
	}
	if cluster.RKE != nil {
		nodes, _ = withKube(nodes, live)
		return c.withDeparting(ctx, cluster, nodes)
	}
	machines, err := c.listMachines(ctx, cluster)
	if err != nil {
		return nil, err
	}
	nodes, unrecorded := withKube(nodes, live)
	return withMachines(append(nodes, unrecorded...), machines), nil
}

// Namesakes returns the nodes of an RKE2 or K3s cluster that have a node name, and the Machines that have had it or asked for it.
// Rancher would make one more Machine of that name, and the cluster would then stay updating until one is deleted.
func (c Client) Namesakes(ctx context.Context, cluster *Cluster, name string) (Nodes, error) {
	nodes, err := c.listNodes(ctx, cluster, "&nodeName="+url.QueryEscape(name))
	if err != nil {
		return nil, err
	}
	// All Machines are listed, because one whose Node is gone has the name only in its status, which no selector reads.
	machines, err := c.listMachines(ctx, cluster)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(withMachines(nodes, machines), func(n Node) bool { return !strings.EqualFold(n.Name(), name) }), nil
}

// listNodes returns a cluster's nodes in /v3. moreFilters continues the query.
func (c Client) listNodes(ctx context.Context, cluster *Cluster, moreFilters string) (nodes Nodes, err error) {
	listed, err := list[struct {
		Node
		Annotations map[string]string
		Links       links
	}](ctx, c, "/v3/nodes?limit=100&clusterId="+url.QueryEscape(cluster.ID)+moreFilters)
	for _, n := range listed {
		// The node's own note of its Machine holds even if the token's list of Machines is filtered.
		n.Machine, n.MachineUID = n.Annotations[machineAnnotation], n.Labels[machineLabel]
		// An RKE2 or K3s node is removed through its Machine, so there the node's own links say nothing.
		n.readOnly = cluster.RKE != nil && n.Links.forbidRemoval()
		n.Mark = markIn(n.Annotations)
		n.unmask()
		nodes = append(nodes, n.Node)
	}
	return nodes, err
}

// links holds an object's links, of which Rancher leaves out those that the token's user may not follow
// (rancher/steve v0.5.15, pkg/resources/common/formatter.go).
type links struct{ Self, Update, Remove string }

// forbidRemoval reports whether the links show a user who may only read the object. With no links at all, that is unknown.
func (l links) forbidRemoval() bool { return l.Self != "" && l.Update == "" && l.Remove == "" }

type appliedHost struct {
	NodeID, HostnameOverride, Address, InternalAddress string
	Role                                               []string
}

// withDeparting adds the deleted hosts that RKE has not yet taken out of the cluster. Rancher removes a custom node's
// record at once, and its etcd member only later.
func (c Client) withDeparting(ctx context.Context, cluster *Cluster, nodes Nodes) (Nodes, error) {
	now, err := get[struct {
		ID          string
		AppliedSpec struct{ RancherKubernetesEngineConfig struct{ Nodes []appliedHost } }
	}](ctx, c, "/v3/clusters/"+url.PathEscape(cluster.ID))
	if err == nil && now.ID == "" {
		return nil, notRancher(http.MethodGet, "/v3/clusters/"+cluster.ID, "JSON with no cluster in it")
	}
	ids, names := map[string]bool{}, map[string]bool{}
	note := func(n Node) { ids[n.ID], names[strings.ToLower(n.RequestedHostname)] = true, true }
	for _, n := range nodes {
		note(n)
	}
	for _, host := range now.AppliedSpec.RancherKubernetesEngineConfig.Nodes {
		if ids[host.NodeID] || names[strings.ToLower(host.HostnameOverride)] {
			continue
		}
		n := Node{ID: host.NodeID, RequestedHostname: host.HostnameOverride, State: "removing", Departing: true}
		has := func(name string) bool { return slices.Contains(host.Role, name) }
		n.Etcd, n.ControlPlane, n.Worker = has(role.Etcd), has(role.ControlPlane), has(role.Worker)
		n.CustomConfig.Address, n.CustomConfig.InternalAddress = host.Address, host.InternalAddress
		note(n)
		nodes = append(nodes, n)
	}
	return nodes, err
}

// Where returns the nodes for which fits is true.
func (nodes Nodes) Where(fits func(Node) bool) Nodes {
	return slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool { return !fits(n) })
}

// With returns the nodes that have a role.
func (nodes Nodes) With(role string) Nodes {
	return nodes.Where(func(n Node) bool { return n.Has(role) })
}

// Names joins the nodes' names.
func (nodes Nodes) Names() string {
	var names []string
	for _, n := range nodes {
		names = append(names, n.Name())
	}
	return strings.Join(names, ", ")
}
