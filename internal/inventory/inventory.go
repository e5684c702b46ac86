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
	// StrangeEtcd is etcd data in RKE's place that nothing shows to be RKE's.
	StrangeEtcd []string
	// Others are enabled units and running processes of a Kubernetes that nodegate does not manage.
	Others []string
	// RancherPod and RancherContainer name a Rancher server that is here.
	RancherPod, RancherContainer string
}

// Hints is the evidence that cleanup destroys on its way. Saved beforehand, it lets a second run finish the job.
type Hints struct {
	// RKE means that an RKE1 cluster was here.
	RKE bool `json:"rke,omitempty"`
	// Prefixes are RKE's prefix paths.
	Prefixes []string `json:"prefixes,omitempty"`
}

// Agent is a set of credentials that a Rancher agent on this host uses.
type Agent struct {
	Source string
	Server string
	Token  secret.Value
	// Ours is set on the container that nodegate made.
	Ours bool
}

// Take looks at the host. docker is nil on a host that has none.
func Take(ctx context.Context, root hostfs.Root, docker *client.Client, hints Hints) (*Host, error) {
	h := &Host{Root: root, Hints: Hints{RKE: hints.RKE, Prefixes: slices.Clone(hints.Prefixes)}}
	if docker != nil {
		if err := h.readContainers(ctx, docker); err != nil {
			return nil, err
		}
	}
	etcdInUse := h.readServices()
	h.readPaths(etcdInUse)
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
