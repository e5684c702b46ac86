package cluster

import (
	"context"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/registration/lease"
)

// This file holds what differs for a lease store inside the cluster itself. Such a store is down whenever its cluster is, so
// nothing depends on it: a host goes on without a slot, and takes the cluster's own lock in place of an etcd slot.

// KeepsEtcdSlots reports whether the settings name a store that is kept apart from its hosts' clusters.
func KeepsEtcdSlots(s *config.Settings) bool {
	return s.Lease.Enabled() && lease.HomeOf(s.Lease.Kubeconfig) == lease.Home{}
}

// home returns the cluster that the lease store is inside, if that is one of this server's.
func (a Access) home() lease.Home {
	if home := lease.HomeOf(a.Settings.Lease.Kubeconfig); network.SameServer(home.Server, a.Settings.Server) {
		return home
	}
	return lease.Home{}
}

// homeID returns the id of the cluster that the lease store is inside, if that cluster has this name or id.
func (a Access) homeID(cluster string) string {
	if home := a.home(); cluster == home.ID || cluster == home.Name {
		return home.ID
	}
	return ""
}

// reachesLock reports whether the run has a credential for the lock of the cluster with that id.
func (a Access) reachesLock(id string) bool { return a.Settings.APIToken != "" || a.homeID(id) != "" }

// lockPlace returns the place of a cluster's own lock, for a run that reaches it.
func (a Access) lockPlace(ctx context.Context, id string) (*lease.Store, error) {
	if a.Settings.APIToken == "" {
		store, err := a.Store(ctx)
		if err != nil {
			return nil, err
		}
		return store.ForLock(), nil
	}
	server, err := a.Link.Server(ctx)
	if err != nil {
		return nil, err
	}
	return lease.InCluster(server, a.Settings.APIToken, id)
}
