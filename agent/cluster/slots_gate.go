package cluster

import (
	"context"
	"slices"

	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/lease"
)

// Gate holds a registration slot for one node.
type Gate struct {
	client Slots
	node   registration.Node
	slot   *lease.Slot
	// waived is set once the store has failed a host that may go on without it.
	waived bool
}

// Gate returns a gate that holds no slot yet.
func (c Slots) Gate(node registration.Node) *Gate { return &Gate{client: c, node: node} }

// Admit returns once the host holds a slot, and takes a new one if the last could not be renewed.
// Registration slots only pace the server, so a host without the etcd role goes on if the store is out of reach.
func (g *Gate) Admit(ctx context.Context) error {
	if !g.client.Enabled() || g.waived || g.slot != nil && g.slot.Held() {
		return nil
	}
	g.Release(ctx)
	store, err := g.client.Store(ctx)
	if err != nil {
		return err
	}
	g.slot, err = store.Acquire(ctx, g.client.request(g.node.Name))
	if err == nil || ctx.Err() != nil || slices.Contains(g.node.Roles, role.Etcd) {
		return err
	}
	g.client.Log.Warnf("registering without a slot: %v", err)
	g.waived = true
	return nil
}

// Lapsed reports whether the slot that Admit took has run out since.
func (g *Gate) Lapsed() bool { return g.slot != nil && !g.slot.Held() }

// Release gives the slot back, if one is held.
func (g *Gate) Release(ctx context.Context) {
	if g.slot != nil {
		g.client.release(ctx, g.slot)
		g.slot = nil
	}
}
