// Package inventory finds what Kubernetes has left on a host, and says whose it is. It changes nothing.
//
// Everything that it finds falls into one of three classes:
//   - It belongs to a cluster of the kinds that Rancher sets up: Containers, Units, Processes and Paths.
//   - It is a sign of some other Kubernetes, which nodegate never removes: Others.
//   - It is someone else's, or something else uses it, or that could not be found out: Bystanders and Held.
package inventory

import (
	"slices"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// Host is what one scan of a host found.
type Host struct {
	Root hostfs.Root
	Hints
	// Containers are the cluster's Docker containers, in the order to remove them. Bystanders are all the others.
	Containers, Bystanders []Container
	// Agents are the credentials of RKE1's agents.
	Agents []Agent
	// NodeNames are the node names that RKE1's agents and kubelet use.
	NodeNames []string
	// Paths are the cluster's files and directories, in the order to remove them.
	Paths []Path
	// Held lists the paths that look like a cluster's but must stay, each with its reason. They are not in Paths.
	Held []HeldPath

	// Units and Processes are those of RKE2, K3s and the system agent, in the order to stop them.
	Units     []Unit
	Processes []Process
	// InsideCluster means that nodegate itself descends from one of those processes.
	InsideCluster bool
	// Connection is read from the system agent's connection file. It is nil if there is none.
	Connection *Connection
	// DistributionNode is the node name in RKE2's or K3s's config.
	DistributionNode string

	// StrangeEtcd lists etcd data in the place that RKE1 uses, which is not known to be RKE1's or which something else uses.
	StrangeEtcd []string
	// Others lists the signs of a Kubernetes that nodegate never removes, such as kubeadm's.
	Others []string
	// RancherPod and RancherContainer name a Rancher server that is on this host.
	RancherPod, RancherContainer string

	// DockerOff means that Docker is installed and switched off, and has no container of a cluster.
	DockerOff bool

	// enabled maps the name of each enabled unit to the links that enable it.
	enabled map[string][]string
	// programs holds the names of the processes that run outside any container.
	programs map[string]bool
	outside  outsiders
	// standalonePlugins maps each network plugin that is set up without Kubernetes to what shows that.
	standalonePlugins map[Plugin]string
	// ownDataHeld is set if Held has a datastore that the host's own cluster made.
	ownDataHeld bool
}

// Hints records the evidence that a cleanup destroys as it goes. Saved beforehand, it lets a second run finish the job.
type Hints struct {
	// RKE means that an RKE1 cluster was here.
	RKE bool `json:"rke,omitempty"`
	// Prefixes are the values of RKE1's prefix_path that its containers showed.
	Prefixes []string `json:"prefixes,omitempty"`
	// Distributed means that RKE2, K3s or the system agent was here.
	Distributed bool `json:"distributed,omitempty"`
	// DataDirs, AgentDirs and KubeletDirs are the custom directories of the distribution, the agent and the kubelet.
	DataDirs    []string `json:"dataDirs,omitempty"`
	AgentDirs   []string `json:"agentDirs,omitempty"`
	KubeletDirs []string `json:"kubeletDirs,omitempty"`
	// Cluster means that a cluster of any kind was here.
	Cluster bool `json:"cluster,omitempty"`
	// Calico means that Calico ran here, and FlannelRanges are the pod ranges in which flannel did.
	Calico        bool           `json:"calico,omitempty"`
	FlannelRanges []FlannelRange `json:"flannelRanges,omitempty"`
	// RKELogins are the files with logins that RKE1's containers showed to be RKE1's.
	RKELogins []string `json:"rkeLogins,omitempty"`
	// Departed means that the node was taken out of a cluster that lives on. Rancher still has that cluster's logins, and
	// the host may pass into other hands, so they are deleted and not quarantined.
	Departed bool `json:"departed,omitempty"`
	// Keep lists paths that this cleanup is to leave in place.
	Keep []string `json:"keep,omitempty"`
}

// Agent is a set of credentials that a Rancher agent on this host uses.
type Agent struct {
	// Source is the name of the agent's container.
	Source string
	Server string
	Token  secret.Value
	// CAChecksum is empty if the server has a public certificate.
	CAChecksum string
	// Ours is set on the container that nodegate made.
	Ours bool
	// System is set on the agents that the cluster deployed. They have its system token, not the join command's.
	System  bool
	Created int64
}

// Has reports whether the cluster has a container of this kind here.
func (h *Host) Has(kind Kind) bool {
	return slices.ContainsFunc(h.Containers, func(c Container) bool { return c.Kind == kind })
}

// Untouched reports whether the scan found no trace of any Kubernetes.
func (h *Host) Untouched() bool {
	return !h.Cluster && h.Connection == nil && len(h.Containers)+len(h.Units)+len(h.Processes)+len(h.Held)+len(h.Others) == 0
}

// addOnce appends an item, unless it is empty or already in the list.
func addOnce(list *[]string, item string) {
	if item != "" && !slices.Contains(*list, item) {
		*list = append(*list, item)
	}
}
