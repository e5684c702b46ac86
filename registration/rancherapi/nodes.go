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
	"github.com/nodegate/nodegate/internal/role"
)

// Node is a node as Rancher sees it.
type Node struct {
	ID, NodeName, RequestedHostname            string
	State, Transitioning, TransitioningMessage string
	Etcd, ControlPlane, Worker                 bool
	Created                                    time.Time
	// Removed is when the node was deleted. It is empty for a live node.
	Removed    string
	Conditions []condition
	// IPAddress is the Node's internal address. It is empty until the node has joined.
	IPAddress string
	// CustomConfig is what an RKE1 node registered with.
	CustomConfig struct{ Address, InternalAddress string }
	// Machine is set for RKE2 and K3s.
	Machine string `json:"-"`
	// Departing is an RKE1 host that has no record any more, and is still in the cluster.
	Departing bool `json:"-"`

	// readOnly means that Rancher has shown that the token's user may not delete the node.
	readOnly bool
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

// Roles lists the node's roles.
func (n Node) Roles() []string {
	return slices.DeleteFunc(role.All(), func(name string) bool { return !n.Has(name) })
}

// Nodes is a cluster's nodes.
type Nodes []Node

// Nodes lists a cluster's nodes, with those that have only registered and those that are not quite gone.
func (c Client) Nodes(ctx context.Context, cluster *Cluster) (Nodes, error) {
	nodes, err := c.listNodes(ctx, cluster, "")
	if err != nil {
		return nil, err
	}
	if cluster.RKE != nil {
		return c.withDeparting(ctx, cluster, nodes)
	}
	machines, err := c.listMachines(ctx, cluster, "")
	if err != nil {
		return nil, err
	}
	return withMachines(nodes, machines), nil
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
		n.Machine = n.Annotations["cluster.x-k8s.io/machine"]
		// An RKE2 or K3s node is removed through its Machine, so there the node's own links say nothing.
		n.readOnly = cluster.RKE != nil && n.Links.forbidRemoval()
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

// MayDelete fails if the list that gave the node showed that the token cannot delete it. It sends no request.
func (Client) MayDelete(cluster *Cluster, n Node) error {
	const remedy = "Use the token of a Cluster Owner."
	switch {
	case n.readOnly:
		return fault.Rejected.New("api-read-only", "the API token may see the node %s, but may not delete it", n.Name()).Fix(remedy)
	case cluster.RKE == nil && n.Machine == "":
		return fault.Rejected.New("machine-hidden", "the API token sees no Machine for the node %s", n.Name()).Fix(remedy)
	}
	return nil
}

// Delete deletes a node, or for RKE2 and K3s its Machine. It can be repeated.
func (c Client) Delete(ctx context.Context, cluster *Cluster, n Node) error {
	if err := c.MayDelete(cluster, n); err != nil {
		return err
	}
	path := "/v3/nodes/" + url.PathEscape(n.ID)
	if cluster.RKE == nil {
		path = machinesPath(cluster) + "/" + url.PathEscape(n.Machine)
	}
	_, err := insist(ctx, c, func(c Client) (struct{}, error) {
		done, err := exchange[struct{}](ctx, c, http.MethodDelete, path, nil)
		if errors.Is(err, errNotFound) {
			return done, nil
		}
		return done, err
	})
	return err
}
