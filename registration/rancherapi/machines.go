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
		State                   struct{ Message string }
	}
	Spec   struct{ ClusterName string }
	Status struct{ NodeRef struct{ Name string } }
}

func machinesPath(cluster *Cluster) string {
	return "/v1/cluster.x-k8s.io.machines/" + url.PathEscape(cmp.Or(cluster.Workspace, "fleet-default"))
}

// withMachines ties each node to its Machine, and adds the Machines that have no node.
func (c Client) withMachines(ctx context.Context, cluster *Cluster, nodes Nodes) (Nodes, error) {
	machines, err := list[machine](ctx, c, machinesPath(cluster)+"?limit=100")
	if err != nil {
		return nil, err
	}
	for _, m := range machines {
		if m.Spec.ClusterName != cluster.Name {
			continue
		}
		i := slices.IndexFunc(nodes, func(n Node) bool { return n.NodeName != "" && n.NodeName == m.Status.NodeRef.Name })
		if i < 0 {
			i, nodes = len(nodes), append(nodes, m.asNode())
		}
		if nodes[i].Machine = m.Metadata.Name; m.Metadata.DeletionTimestamp != "" {
			nodes[i].State = "removing"
		}
	}
	return nodes, nil
}

func (m machine) asNode() Node {
	label := func(name string) string { return m.Metadata.Labels["rke.cattle.io/"+name] }
	n := Node{
		RequestedHostname: cmp.Or(label("node-name"), m.Metadata.Name), State: "registering",
		TransitioningMessage: m.Metadata.State.Message, Created: m.Metadata.CreationTimestamp,
		Etcd: label("etcd-role") == "true", ControlPlane: label("control-plane-role") == "true", Worker: label("worker-role") == "true",
	}
	if m.Status.NodeRef.Name != "" {
		// It had a node once, so it may well be an etcd member.
		n.State = "unavailable"
	}
	return n
}
