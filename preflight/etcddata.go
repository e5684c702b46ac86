package preflight

import (
	"context"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
)

// checkEtcdData fails if the new cluster would take over a datastore that cleanup has to leave in place.
func checkEtcdData(_ context.Context, s *Subject) Result {
	// A member's datastore is its own, whoever else mounts it. An earlier cluster's is checked again after the cleanup.
	if s.Occupied && s.Host.HasEtcdData() {
		return skipped("it is the data of the cluster that runs here")
	}
	for _, held := range s.Host.Held {
		if !inventory.IsDatastore(held.Name) || !wouldTakeOver(s, held.Name) {
			continue
		}
		observed := held.Name + " holds data that cleanup leaves (" + held.Reason + "), and "
		switch {
		case s.RKE1:
			return failed(observed+"RKE would take it over", "Remove what uses that data, move it aside yourself, or join without the etcd role.")
		case s.version() == "" && s.Host.RancherContainer != "" && strings.HasPrefix(held.Name, k3sDataDir):
			// RKE2 can join beside a Rancher container, and the join command does not say which distribution will come.
			return warned(observed+"a K3s cluster would take it over", "Join only an RKE2 cluster, or give the K3s cluster another data directory.")
		}
		return failed(observed+"the new cluster would take it over", "Remove what uses that data, or move it aside yourself.")
	}
	return passed("no datastore that must stay is in the new cluster's place")
}

const (
	k3sDataDir  = "/var/lib/rancher/k3s/"
	rke2DataDir = "/var/lib/rancher/rke2/"
)

// wouldTakeOver reports whether the cluster that is being joined may keep its own data where this datastore is.
func wouldTakeOver(s *Subject, datastore string) bool {
	inRKEsPlace := slices.Contains(s.Host.StrangeEtcd, datastore)
	switch {
	case s.RKE1 || inRKEsPlace:
		return s.RKE1 && inRKEsPlace
	case strings.HasPrefix(datastore, k3sDataDir):
		return node.DistributionOf(s.version()) != rke2
	case strings.HasPrefix(datastore, rke2DataDir):
		return node.DistributionOf(s.version()) != k3s
	}
	return true
}
