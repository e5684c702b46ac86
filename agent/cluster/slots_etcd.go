package cluster

import (
	"cmp"
	"context"
	"errors"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/registration/lease"
)

// EtcdTurn is this host's turn at adding its etcd member. The zero value holds nothing, and its methods do nothing.
type EtcdTurn struct {
	Turn
	ledger *state.Ledger
}

// TakeEtcdTurn returns once this host is the only one to change the cluster's members. It fills in the entry's Holder.
func (c Slots) TakeEtcdTurn(ctx context.Context, node string, e Entry) (EtcdTurn, error) {
	e.Holder = c.holder(node)
	e.Holder.Verb = lease.Join
	if join := c.Ledger.Join(); join != nil && join.Registered {
		e.Holder.Machine = state.MachineName(join)
	}
	turn, err := c.AwaitTurn(ctx, e)
	return EtcdTurn{turn, c.Ledger}, err
}

// Pin makes the turn this host's until ReleaseEtcd, whatever happens to the process. Call it just before changing etcd.
// The ledger is written first, so that a later run always knows of a pinned Lease.
func (t EtcdTurn) Pin(ctx context.Context) error {
	held := t.Locks()
	if held == (Locks{}) {
		return nil
	}
	saved := t.ledger.Join()
	if err := t.ledger.SetLocks(cmp.Or(held.Slot, saved.EtcdSlot), cmp.Or(held.ClusterID, saved.ClusterLock)); err != nil {
		return err
	}
	return t.Turn.Pin(ctx)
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

// MarkProvisioning notes on a cluster's etcd slot that Rancher has begun to build the cluster, after which YieldEtcd refuses.
func (c Slots) MarkProvisioning(ctx context.Context, clusterID string) error {
	store, err := c.Store(ctx)
	if err != nil {
		return err
	}
	return store.EtcdSlot(clusterID).MarkProvisioning(ctx)
}

// YieldEtcd gives up a pinned slot while the cluster has not begun to be built. Otherwise it returns lease.ErrProvisioning.
func (c Slots) YieldEtcd(ctx context.Context, clusterID string) error {
	store, err := c.Store(ctx)
	if err != nil {
		return err
	}
	return store.EtcdSlot(clusterID).Yield(ctx, c.Ledger.ID())
}
