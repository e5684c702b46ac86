package rancherapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
)

// Node is a node as Rancher sees it.
type Node struct {
	ID, NodeName, RequestedHostname            string
	State, Transitioning, TransitioningMessage string
	Etcd, ControlPlane, Worker                 bool
	Created                                    time.Time
	// Removed is when it was deleted.
	Removed    string
	Conditions []condition
	// CustomConfig is what an RKE1 node registered with.
	CustomConfig struct{ Address, InternalAddress string }
	// Machine is set for RKE2 and K3s.
	Machine string `json:"-"`
	// Departing is an RKE1 host that has no record any more, and is still in the cluster.
	Departing bool `json:"-"`
}

// unmask corrects the state of a node that is closed to pods. Rancher shows such a node as "cordoned" or "drained"
// even when it is down or deleted.
func (n *Node) unmask() {
	if n.Removed != "" {
		n.State = "removing"
	} else if n.State != "active" && n.Healthy() && !slices.Contains(n.Conditions, ready) {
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

// Removing reports whether the node has been deleted and is not gone yet.
func (n Node) Removing() bool { return n.State == "removing" }

// Has reports whether the node has a role.
func (n Node) Has(role string) bool {
	return map[string]bool{"etcd": n.Etcd, "controlplane": n.ControlPlane, "worker": n.Worker}[role]
}

// Nodes is a cluster's nodes.
type Nodes []Node

// Nodes lists a cluster's nodes, with those that have only registered and those that are not quite gone.
func (c Client) Nodes(ctx context.Context, cluster *Cluster) (Nodes, error) {
	listed, err := list[struct {
		Node
		Annotations map[string]string
	}](ctx, c, "/v3/nodes?limit=100&clusterId="+url.QueryEscape(cluster.ID))
	var nodes Nodes
	for _, n := range listed {
		// The node's own note of its Machine holds even if the token's list of Machines is filtered.
		n.Machine = n.Annotations["cluster.x-k8s.io/machine"]
		n.unmask()
		nodes = append(nodes, n.Node)
	}
	switch {
	case err != nil:
		return nil, err
	case cluster.RKE == nil:
		return c.withMachines(ctx, cluster, nodes)
	}
	return c.withDeparting(ctx, cluster, nodes)
}

type appliedHost struct {
	NodeID, HostnameOverride, Address, InternalAddress string
	Role                                               []string
}

// withDeparting adds the deleted hosts that RKE has not yet taken out of the cluster. Rancher removes a custom node's
// record at once, and its etcd member only later.
func (c Client) withDeparting(ctx context.Context, cluster *Cluster, nodes Nodes) (Nodes, error) {
	now, err := get[struct {
		AppliedSpec struct{ RancherKubernetesEngineConfig struct{ Nodes []appliedHost } }
	}](ctx, c, "/v3/clusters/"+url.PathEscape(cluster.ID))
	for _, host := range now.AppliedSpec.RancherKubernetesEngineConfig.Nodes {
		if slices.ContainsFunc(nodes, func(n Node) bool {
			return n.ID == host.NodeID || strings.EqualFold(n.RequestedHostname, host.HostnameOverride)
		}) {
			continue
		}
		n := Node{ID: host.NodeID, RequestedHostname: host.HostnameOverride, State: "removing", Departing: true}
		n.Etcd, n.ControlPlane, n.Worker = slices.Contains(host.Role, "etcd"), slices.Contains(host.Role, "controlplane"), slices.Contains(host.Role, "worker")
		n.CustomConfig.Address, n.CustomConfig.InternalAddress = host.Address, host.InternalAddress
		nodes = append(nodes, n)
	}
	return nodes, err
}

// Where returns the nodes that fit.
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

// InTheWay returns the etcd nodes that another change to etcd should wait for. A Machine
// that has only registered is not among them, since it is itself waiting for its turn.
func (nodes Nodes) InTheWay() Nodes {
	return nodes.With("etcd").Where(func(n Node) bool { return !n.Healthy() && (!n.Pending() || n.Machine == "") })
}

// Drain starts to evict a node's pods. Their emptyDir volumes are deleted, as they would be when the node goes.
func (c Client) Drain(ctx context.Context, n Node, limit time.Duration) error {
	_, err := send[struct{}](ctx, c, http.MethodPost, "/v3/nodes/"+url.PathEscape(n.ID)+"?action=drain", struct {
		IgnoreDaemonSets bool `json:"ignoreDaemonSets"`
		DeleteLocalData  bool `json:"deleteLocalData"`
		GracePeriod      int  `json:"gracePeriod"`
		Timeout          int  `json:"timeout"`
	}{true, true, -1, max(1, int(limit.Seconds()))})
	return err
}

// Delete deletes a node, or for RKE2 and K3s its Machine. It can be repeated.
func (c Client) Delete(ctx context.Context, cluster *Cluster, n Node) error {
	path := "/v3/nodes/" + url.PathEscape(n.ID)
	if cluster.RKE == nil && n.Machine == "" {
		return fault.New(fault.Rejected, "the API token sees no Machine for the node %s", n.Name()).Fix("Use the token of a Cluster Owner.")
	}
	if cluster.RKE == nil {
		path = machinesPath(cluster) + "/" + url.PathEscape(n.Machine)
	}
	if _, err := exchange[struct{}](ctx, c, http.MethodDelete, path, nil); !errors.Is(err, errNotFound) {
		return err
	}
	return nil
}
