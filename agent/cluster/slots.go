package cluster

import (
	"context"
	"errors"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/registration/lease"
)

// This file holds a joining host's place: a registration slot in the lease store, which paces the server, and the turn
// at adding an etcd member, which it notes in the ledger so that a later run can give it back.
//
// With nothing to keep a Lease in, every call succeeds without one, so callers need not ask whether there is.

// ValidateStore refuses a kubeconfig that cannot be used. It sends nothing.
func ValidateStore(s config.Lease) error {
	if s.Kubeconfig == "" {
		return nil
	}
	_, err := lease.FromKubeconfig(s.Kubeconfig, s.Namespace)
	return err
}

// Slots takes and releases slots for this host.
type Slots struct {
	Access
	Ledger *state.Ledger
}

// Enabled reports whether a lease store is configured.
func (c Slots) Enabled() bool { return c.Settings.Lease.Enabled() }

// holder names this host in a Lease. Clones can share a node name, so it includes the host's ID.
func (c Slots) holder(node string) lease.Holder {
	return lease.Holder{Node: node, Host: c.Ledger.ID()}
}

// Held returns the Leases that the ledger says this host may have pinned. A clone's ledger speaks of its original.
func (c Slots) Held() Locks {
	join := c.Ledger.Join()
	if join == nil || c.Ledger.Cloned() {
		return Locks{}
	}
	return Locks{Slot: join.EtcdSlot, ClusterID: join.ClusterLock}
}

// HoldsEtcd reports whether this host may have pinned any Lease.
func (c Slots) HoldsEtcd() bool { return c.Held() != Locks{} }

// ReleaseEtcd frees the Leases that this host has pinned, as far as the settings reach them. It also works after a stop signal.
func (c Slots) ReleaseEtcd(ctx context.Context) error {
	if !c.HoldsEtcd() {
		return nil
	}
	held, join := c.Held(), c.Ledger.Join()
	if !network.SameServer(join.Server, c.Settings.Server) {
		// The cluster's id means nothing to another server.
		held.ClusterID = ""
	}
	kept, err := c.Release(ctx, held, c.holder(join.Node.Name))
	return errors.Join(err, c.Ledger.SetLocks(kept.Slot, kept.ClusterID))
}
