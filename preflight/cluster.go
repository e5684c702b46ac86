package preflight

import (
	"cmp"

	"github.com/nodegate/nodegate/preflight/node"
)

// This file tells the checks what is known about the cluster that the host will join.

const rke2, k3s = node.RKE2, node.K3s

// distribution returns rke2 or k3s, or "" for RKE1 and while it is not known.
func (s *Subject) distribution() string {
	switch {
	case s.RKE1:
		return ""
	case s.Plan != nil:
		return s.Plan.Distribution
	}
	if named := node.DistributionOf(s.KubernetesVersion); named != node.RKE1 {
		return named
	}
	return ""
}

// mayBe reports whether the cluster is, or may turn out to be, of this distribution.
func (s *Subject) mayBe(distribution string) bool {
	return !s.RKE1 && cmp.Or(s.distribution(), distribution) == distribution
}

// version returns the Kubernetes version, or "" while it is not known. The plan's word counts for more than the settings'.
func (s *Subject) version() string {
	if s.Plan != nil && s.Plan.Version != "" {
		return s.Plan.Version
	}
	return s.KubernetesVersion
}

// config returns the distribution's settings: the plan's once there is one, and until then those in the host's own files.
func (s *Subject) config() node.Config {
	switch {
	case s.RKE1:
		return node.Config{}
	case s.Plan != nil:
		return s.Plan.Config
	}
	distribution := s.distribution()
	if distribution == "" && s.Root.Exists("/etc/rancher/k3s") && !s.Root.Exists("/etc/rancher/rke2") {
		distribution = k3s
	}
	return (&node.Plan{Distribution: cmp.Or(distribution, rke2)}).OnHost(s.Root).Config
}

// network returns what is certain about the cluster's pod network.
func (s *Subject) network() node.Network {
	switch {
	case s.Plan != nil:
		return s.Plan.NetworkFor(s.isServer()).Or(s.Network)
	case len(s.config().Network.Ranges()) > 0:
		// The host's own files may overrule Rancher's settings, and only the plan tells whether they do.
		return node.Network{}
	}
	return s.Network
}

// dataDir returns the folder in which RKE2 or K3s keeps its programs, images and datastore.
func (s *Subject) dataDir() string { return cmp.Or(s.config().DataDir, "/var/lib/rancher") }

// failedIf fails where the join is sure to break, and otherwise warns. What is in doubt is judged again when the plan arrives.
func failedIf(sure bool, observed, remedy string) Result {
	if sure {
		return failed(observed, remedy)
	}
	return warned(observed, remedy)
}
