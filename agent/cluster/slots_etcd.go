package cluster

import (
	"cmp"
	"context"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/lease"
)

// etcdTurn implements registration.EtcdTurn with the cluster's lock and the store's etcd slot.
type etcdTurn struct {
	slots Slots
	node  string
	entry Entry
	// turn holds nothing before Take and after Drop, and its methods then do nothing.
	turn Turn
}

// EtcdTurn returns a node's turn at adding its etcd member, which is not taken yet.
func (c Slots) EtcdTurn(o registration.Options) registration.EtcdTurn {
	return &etcdTurn{slots: c, node: o.Node.Name, entry: Entry{Cluster: o.Cluster, IsSelf: o.IsSelf}}
}

func (t *etcdTurn) Take(ctx context.Context, slot string) (ordered bool, err error) {
	e := t.entry
	e.Slot, e.Holder = slot, t.slots.holder(t.node)
	e.Holder.Verb = lease.Join
	if join := t.slots.Ledger.Join(); join != nil && join.Registered {
		e.Holder.Machine = state.MachineName(join)
	}
	t.turn, err = t.slots.AwaitTurn(ctx, e)
	return t.turn.Locks() != Locks{}, err
}

// Pin writes the ledger first, so that a later run always knows of a pinned Lease.
func (t *etcdTurn) Pin(ctx context.Context) error {
	held := t.turn.Locks()
	if held == (Locks{}) {
		return nil
	}
	saved := t.slots.Ledger.Join()
	if err := t.slots.Ledger.SetLocks(cmp.Or(held.Slot, saved.EtcdSlot), cmp.Or(held.ClusterID, saved.ClusterLock)); err != nil {
		return err
	}
	return t.turn.Pin(ctx)
}

func (t *etcdTurn) Drop(ctx context.Context) {
	t.turn.Drop(ctx)
	t.turn = Turn{}
}

func (t *etcdTurn) Pinned() bool                      { return t.slots.HoldsEtcd() }
func (t *etcdTurn) Release(ctx context.Context) error { return t.slots.ReleaseEtcd(ctx) }

func (t *etcdTurn) MarkProvisioning(ctx context.Context, slot string) error {
	store, err := t.slots.Store(ctx)
	if err != nil {
		return err
	}
	return store.EtcdSlot(slot).MarkProvisioning(ctx)
}

func (t *etcdTurn) Yield(ctx context.Context, slot string) error {
	store, err := t.slots.Store(ctx)
	if err != nil {
		return err
	}
	return store.EtcdSlot(slot).Yield(ctx, t.slots.Ledger.ID())
}
