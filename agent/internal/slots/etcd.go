package slots

import (
	"context"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/lease"
)

// EtcdTurn is this host's turn at changing a cluster's etcd. The zero value holds no slot, and its methods do nothing.
type EtcdTurn struct {
	client  Client
	cluster string
	slot    *lease.Slot
}

var etcdReady = retry.Wait{
	Reason: "etcd-not-ready", What: "the cluster's etcd to be ready for a change",
	Remedy: "Mend or remove the etcd nodes that are not healthy, then run nodegate again.",
}

// TakeEtcdTurn returns once this host is the only one to change the cluster's etcd, and ready returns nil.
// ready looks at the cluster once, and returns a retry.Wait while the change has to wait.
// With a lease store, the turn is never had without the slot. Without one, only ready is asked.
func (c Client) TakeEtcdTurn(ctx context.Context, node, cluster string, ready func(context.Context) error) (EtcdTurn, error) {
	awaitReady := func() error {
		return retry.TimingFor(c.Settings.SettleTime).Polling().Until(ctx, nil, etcdReady, func() error { return ready(ctx) })
	}
	if !c.Enabled() {
		c.Log.Warn("etcd joins are not ordered without a lease: change a running cluster's etcd and control-plane nodes one at a time")
		return EtcdTurn{}, awaitReady()
	}
	store, err := c.open(ctx)
	if err != nil {
		return EtcdTurn{}, err
	}
	request := c.request(node)
	request.EtcdOf = cluster
	for {
		slot, err := store.Acquire(ctx, request)
		if err != nil {
			return EtcdTurn{}, err
		}
		// A pinned slot means that this host is resuming, and is itself the member that is not healthy yet.
		if slot.Pinned() || ready(ctx) == nil && slot.Held() {
			return EtcdTurn{client: c, cluster: cluster, slot: slot}, nil
		}
		// Wait without the slot, because the node that is in the way may need it in order to leave.
		c.release(ctx, slot)
		if err := awaitReady(); err != nil {
			return EtcdTurn{}, err
		}
	}
}

// Pin makes the slot this host's until ReleaseEtcd, whatever happens to the process. Call it just before changing etcd.
// The ledger is written first, so that a later run always knows of a pinned slot.
func (t EtcdTurn) Pin(ctx context.Context) error {
	if t.slot == nil {
		return nil
	}
	if err := t.client.Ledger.SetEtcdSlot(t.cluster); err != nil {
		return err
	}
	if err := t.slot.Pin(ctx); err != nil {
		return fault.Timeout.New("etcd-slot-not-pinned", "keeping the etcd slot: %w", err).Fix("Run nodegate again to resume.")
	}
	return nil
}

// DropUnpinned gives the slot back if nothing was begun under it.
func (t EtcdTurn) DropUnpinned(ctx context.Context) {
	if t.slot != nil && !t.slot.Pinned() {
		t.client.release(ctx, t.slot)
	}
}

// HoldsEtcd reports whether the ledger says that this host may hold an etcd slot. A clone's ledger speaks of its original.
func (c Client) HoldsEtcd() bool {
	join := c.Ledger.Join()
	return join != nil && join.EtcdSlot != "" && !c.Ledger.Cloned()
}

// ReleaseEtcd frees the etcd slot that this host has pinned, if any. It also works after a stop signal.
func (c Client) ReleaseEtcd(ctx context.Context) error {
	if !c.HoldsEtcd() || !c.Enabled() {
		return nil
	}
	join := c.Ledger.Join()
	if err := c.FreeEtcd(ctx, join.EtcdSlot, c.holder(join.Node.Name)); err != nil {
		return err
	}
	return c.Ledger.SetEtcdSlot("")
}

// FreeEtcd frees a cluster's etcd slot if that holder has it. It also works after a stop signal.
func (c Client) FreeEtcd(ctx context.Context, cluster, holder string) error {
	err := c.insist(context.WithoutCancel(ctx), func(ctx context.Context, store *lease.Store) error { return store.ReleaseEtcd(ctx, cluster, holder) })
	if err != nil {
		node, _, _ := strings.Cut(holder, "/")
		return fault.Timeout.New("etcd-slot-not-released", "the etcd slot could not be released, and other etcd hosts are waiting for it: %w", err).
			Fix("Run nodegate again, or: nodegate lease release " + node)
	}
	return nil
}

// EtcdHolder returns who has pinned a cluster's etcd slot. It is empty if nobody has, or if there is no lease store.
func (c Client) EtcdHolder(ctx context.Context, cluster string) (holder string, err error) {
	if !c.Enabled() {
		return "", nil
	}
	err = c.insist(ctx, func(ctx context.Context, store *lease.Store) (err error) {
		holder, err = store.EtcdHolder(ctx, cluster)
		return err
	})
	return holder, err
}

// insist repeats a request to the store for as long as the store may stay out of reach.
func (c Client) insist(ctx context.Context, request func(context.Context, *lease.Store) error) error {
	ctx, cancel := context.WithTimeout(ctx, c.Settings.Lease.StoreTimeout)
	defer cancel()
	return retry.TimingFor(c.Settings.SettleTime).Polling().Do(ctx, func() error {
		store, err := c.open(ctx)
		if err != nil {
			return err
		}
		return request(ctx, store)
	})
}

// MarkProvisioning notes on a cluster's etcd slot that Rancher has begun to build the cluster, after which YieldEtcd refuses.
func (c Client) MarkProvisioning(ctx context.Context, cluster string) error {
	store, err := c.open(ctx)
	if err != nil {
		return err
	}
	return store.MarkProvisioning(ctx, cluster)
}

// YieldEtcd gives up a pinned slot while the cluster has not begun to be built. Otherwise it returns lease.ErrProvisioning.
func (c Client) YieldEtcd(ctx context.Context, node, cluster string) error {
	store, err := c.open(ctx)
	if err != nil {
		return err
	}
	return store.YieldEtcd(ctx, cluster, c.holder(node))
}
