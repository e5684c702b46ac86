// Package inventory finds what Kubernetes has left on a host, and says whose it is. It changes nothing.
package inventory

import (
	"context"
	"slices"

	"github.com/docker/docker/client"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// Host is one look at a host.
type Host struct {
	Root hostfs.Root
	Hints
	// Containers are a cluster's, in the order to remove them. Bystanders are everyone else's.
	Containers, Bystanders []Container
	Agents                 []Agent
	// NodeNames are the names that the agents and the kubelet here go by.
	NodeNames []string
	Paths     []Path
	// Held lists the paths that look like a cluster's but must stay, each with its reason. They are not in Paths.
	Held []HeldPath

	// Units and Processes are those of RKE2, K3s and their agent, in the order to stop them.
	Units     []Unit
	Processes []Process
	// InsideCluster means that nodegate itself is one of those processes' descendants.
	InsideCluster bool
	// Connection is the system agent's, and DistributionNode the node name in RKE2's or K3s's config.
	Connection       *Connection
	DistributionNode string

	// StrangeEtcd is etcd data in RKE's place that nothing shows to be RKE's.
	StrangeEtcd []string
	// Others are enabled units and running processes of a Kubernetes that nodegate does not manage.
	Others []string
	// RancherPod and RancherContainer name a Rancher server that is here.
	RancherPod, RancherContainer string

	enabled                       map[string][]string
	programs, usedNetworks, noted map[string]bool
	joinConfigs                   []string
}

// Hints is the evidence that cleanup destroys on its way. Saved beforehand, it lets a second run finish the job.
type Hints struct {
	// RKE means that an RKE1 cluster was here.
	RKE bool `json:"rke,omitempty"`
	// Prefixes are RKE's prefix paths.
	Prefixes []string `json:"prefixes,omitempty"`
	// Distributed means that RKE2, K3s or their agent was here. The directories are their custom ones.
	Distributed bool     `json:"distributed,omitempty"`
	DataDirs    []string `json:"dataDirs,omitempty"`
	AgentDirs   []string `json:"agentDirs,omitempty"`
	KubeletDirs []string `json:"kubeletDirs,omitempty"`
	// Cluster means that a cluster of any kind was here.
	Cluster bool `json:"cluster,omitempty"`
	// Keep lists paths that this cleanup leaves.
	Keep []string `json:"keep,omitempty"`
}

// Agent is a set of credentials that a Rancher agent on this host uses.
type Agent struct {
	Source string
	Server string
	Token  secret.Value
	// Ours is set on the container that nodegate made.
	Ours bool
	// System is set on the agents that the cluster deployed, which have its system token.
	System  bool
	Created int64
}

// Take looks at the host. docker is nil on a host that has none.
func Take(ctx context.Context, root hostfs.Root, docker *client.Client, hints Hints) (*Host, error) {
	h := &Host{Root: root, Hints: hints, noted: map[string]bool{}}
	for _, list := range []*[]string{&h.Prefixes, &h.DataDirs, &h.AgentDirs, &h.KubeletDirs} {
		*list = slices.Clone(*list)
	}
	if docker != nil {
		if err := h.readContainers(ctx, docker); err != nil {
			return nil, err
		}
	}
	h.readUnits()
	h.readDistribution()
	h.readProcesses()
	h.readDistributionPaths()
	h.readPaths()
	return h, nil
}

// Has reports whether a container of the kind is here.
func (h *Host) Has(kind Kind) bool {
	return slices.ContainsFunc(h.Containers, func(c Container) bool { return c.Kind == kind })
}

func addOnce(list *[]string, item string) {
	if item != "" && !slices.Contains(*list, item) {
		*list = append(*list, item)
	}
}
