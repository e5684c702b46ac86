package removal

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// This file plans the removal of several nodes from outside. It does no I/O.

// Find returns the node that a name stands for, or nil. The name may be a node's, a Machine's or a node's id in Rancher.
func Find(nodes rancherapi.Nodes, name string) (*rancherapi.Node, error) {
	found := nodes.Where(func(n rancherapi.Node) bool {
		return strings.EqualFold(n.Name(), name) || n.Machine == name || n.ID == name
	})
	switch len(found) {
	case 0:
		return nil, nil
	case 1:
		return &found[0], nil
	}
	var ids []string
	for _, n := range found {
		ids = append(ids, cmp.Or(n.Machine, n.ID)+" ("+n.State+")")
	}
	return nil, fault.Refused.New("node-name-ambiguous", "several nodes are named %s: %s", secret.Quote(name), strings.Join(ids, ", ")).
		Fix("Give the one that you mean by its name in that list.")
}

// Same returns a function that picks a node out of a later list. It never goes by the name, which a new host may have taken.
func Same(node rancherapi.Node) func(rancherapi.Node) bool {
	if node.Machine != "" {
		return func(n rancherapi.Node) bool { return n.Machine == node.Machine || node.ID != "" && n.ID == node.ID }
	}
	return func(n rancherapi.Node) bool { return n.ID == node.ID }
}

// Order sorts nodes into the safe order. Those that are down go first, etcd before the rest, since that raises etcd's margin.
// Of the others, workers go while there is still a control plane to drain them, and etcd goes last.
func Order(nodes rancherapi.Nodes) {
	rank := func(n rancherapi.Node) int {
		switch {
		case n.Removing():
			return 0
		case !n.Healthy() && n.Etcd:
			return 1
		case !n.Healthy():
			return 2
		case n.Etcd:
			return 5
		case n.ControlPlane:
			return 4
		}
		return 3
	}
	slices.SortStableFunc(nodes, func(a, b rancherapi.Node) int { return rank(a) - rank(b) })
}

// Rehearse refuses unless each of the leaving nodes, in their order, may leave what the earlier ones have left of the cluster.
func Rehearse(cluster *rancherapi.Cluster, all, leaving rancherapi.Nodes, rulesFor func(rancherapi.Node) Rules) error {
	rest := slices.Clone(all)
	for _, node := range leaving {
		rest = slices.DeleteFunc(rest, Same(node))
		if node.Removing() {
			continue
		}
		if err := cmp.Or(rancherapi.Client{}.MayDelete(cluster, node), rulesFor(node).MayLeave(node, rest)); err != nil {
			return fault.KindOf(err).New(fault.ReasonOf(err), "%s cannot be removed: %w", node.Name(), err)
		}
	}
	return nil
}
