package cluster

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/registration/lease"
)

// This file holds a joining host's place: a registration slot in the lease store, which paces the server, and the turn
// at adding an etcd member, which it notes in the ledger so that a later run can give it back.
//
// With nothing to keep a Lease in, every call succeeds without one, so callers need not ask whether there is.

// slotReleaseTimeout bounds the release of a slot that would expire anyway.
const slotReleaseTimeout = 5 * time.Second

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

func (c Slots) request(node string) lease.Request {
	l := c.Settings.Lease
	return lease.Request{Holder: c.holder(node).String(), Duration: l.Duration, StoreTimeout: l.StoreTimeout}
}

// release gives a slot back. It also works after a stop signal, so that the next host need not wait for the slot to expire.
func (c Slots) release(ctx context.Context, slot *lease.Slot) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), slotReleaseTimeout)
	defer cancel()
	if err := slot.Release(ctx); err != nil {
		c.Log.Warnf("the slot could not be released, and will expire by itself: %v", err)
	}
}
