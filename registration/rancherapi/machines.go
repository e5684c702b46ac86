package rancherapi

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"time"
)

// machine is a host of an RKE2 or K3s cluster. It exists from registration, long before its node does.
type machine struct {
	Metadata struct {
		Name, DeletionTimestamp string
		CreationTimestamp       time.Time
		Labels                  map[string]string
		State                   struct{ Name, Message string }
	}
	Spec   struct{ ClusterName string }
	Status struct{ NodeRef struct{ Name string } }
	Links  links
}

func (m machine) name() string { return m.Metadata.Name }

func (c *Cluster) workspace() string { return url.PathEscape(cmp.Or(c.Workspace, "fleet-default")) }

func machinesPath(cluster *Cluster) string {
	return "/v1/cluster.x-k8s.io.machines/" + cluster.workspace()
}

// listMachines returns a cluster's Machines. moreLabels continues the label selector, which only some versions apply.
func (c Client) listMachines(ctx context.Context, cluster *Cluster, moreLabels string) ([]machine, error) {
	// Rancher applies the label selector up to 2.11, and the filter from 2.12, so either way it sends only this cluster's.
	machines, err := listV1[machine](ctx, c, machinesPath(cluster), url.Values{
		"labelSelector": {"cluster.x-k8s.io/cluster-name=" + cluster.Name + moreLabels}, "filter": {"spec.clusterName=" + cluster.Name},
	})
	return slices.DeleteFunc(machines, func(m machine) bool { return m.Spec.ClusterName != cluster.Name }), err
}

// withMachines ties each node to its Machine, and adds the Machines that have no node.
func withMachines(nodes Nodes, machines []machine) Nodes {
	// A node names its Machine in an annotation. One that lacks the annotation goes to the first Machine that names the node.
	byMachine, unclaimed := map[string]int{}, map[string]int{}
	for i, n := range nodes {
		if n.Machine != "" {
			byMachine[n.Machine] = i
		} else if n.NodeName != "" {
			unclaimed[n.NodeName] = i
		}
	}
	for _, m := range machines {
		i, found := byMachine[m.name()]
		if !found {
			i, found = unclaimed[m.Status.NodeRef.Name]
			delete(unclaimed, m.Status.NodeRef.Name)
		}
		if !found {
			i = len(nodes)
			nodes = append(nodes, m.asNode())
		}
		nodes[i].Machine, nodes[i].readOnly = m.name(), m.Links.forbidRemoval()
		if m.Metadata.DeletionTimestamp != "" {
			nodes[i].State = "removing"
		}
	}
	return nodes
}

func (m machine) asNode() Node {
	label := func(name string) string { return m.Metadata.Labels["rke.cattle.io/"+name] }
	n := Node{
		RequestedHostname: cmp.Or(label("node-name"), m.Metadata.Name), State: "registering",
		TransitioningMessage: cmp.Or(m.Metadata.State.Message, m.Metadata.State.Name), Created: m.Metadata.CreationTimestamp,
		Etcd: label("etcd-role") == "true", ControlPlane: label("control-plane-role") == "true", Worker: label("worker-role") == "true",
	}
	if m.Status.NodeRef.Name != "" {
		// The Machine once had a node, so its host may still be an etcd member.
		n.State = "unavailable"
	}
	return n
}
