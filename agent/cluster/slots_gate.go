package cluster

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration/lease"
)

// Gate holds a registration slot for one node.
type Gate struct {
	slots Slots
	node  node.Spec
	slot  *lease.Slot
	// waived is set once the store has failed a host that may go on without it.
	waived bool
}

// Gate returns a gate that holds no slot yet.
func (c Slots) Gate(node node.Spec) *Gate { return &Gate{slots: c, node: node} }

// Admit returns once the host holds a slot, and takes a new one if the last could not be renewed.
// Registration slots only pace the server, so a host without the etcd role goes on if the store is out of reach.
// So does any host whose store is inside a cluster, since that host may be what brings the cluster back.
func (g *Gate) Admit(ctx context.Context) error {
	if !g.slots.Enabled() || g.waived || g.slot != nil && g.slot.Held() {
		return nil
	}
	g.Release(ctx)
	store, err := g.slots.Store(ctx)
	if err != nil {
		return err
	}
	l := g.slots.Settings.Lease
	g.slot, err = store.Acquire(ctx, lease.Request{Holder: g.slots.holder(g.node.Name).String(), Duration: l.Duration, StoreTimeout: l.StoreTimeout})
	if err == nil || ctx.Err() != nil || g.node.Has(role.Etcd) && KeepsEtcdSlots(g.slots.Settings) {
		return err
	}
	g.slots.Log.Warnf("registering without a slot: %v", err)
	g.waived = true
	return nil
}

// Lapsed reports whether the slot that Admit took has run out since.
func (g *Gate) Lapsed() bool { return g.slot != nil && !g.slot.Held() }

// slotReleaseTimeout bounds the release of a slot that would expire anyway.
const slotReleaseTimeout = 5 * time.Second

// Release gives the slot back, if one is held. It also works after a stop signal, so that the next host need not wait for the
// slot to expire.
func (g *Gate) Release(ctx context.Context) {
	if g.slot == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), slotReleaseTimeout)
	defer cancel()
	if err := g.slot.Release(ctx); err != nil {
		g.slots.Log.Warnf("the slot could not be released, and will expire by itself: %v", err)
	}
	g.slot = nil
}
