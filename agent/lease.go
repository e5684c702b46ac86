package agent

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/lease"
)

// OpenLeases returns the store that the settings name.
func OpenLeases(ctx context.Context, s *config.Settings) (*lease.Store, error) {
	if !s.Lease.Enabled() {
		return nil, fault.New(fault.Usage, "no lease store is configured").
			Fix("Give --kubeconfig, or --token-file with the join command. In the config they are lease.kubeconfig and lease.tokenFile.")
	}
	var server *registration.Server
	if s.Lease.Kubeconfig == "" {
		var err error
		if server, err = trustOf(s).Connect(ctx); err != nil {
			return nil, err
		}
	}
	return openLeases(s, server)
}

func openLeases(s *config.Settings, server *registration.Server) (*lease.Store, error) {
	if s.Lease.Kubeconfig != "" {
		return lease.FromKubeconfig(s.Lease.Kubeconfig, s.Lease.Namespace)
	}
	return lease.ThroughRancher(server, s.Lease.Token, s.Lease.Namespace), nil
}

func validateLease(s *config.Settings) (err error) {
	if s.Lease.Kubeconfig != "" {
		_, err = openLeases(s, nil)
	}
	return err
}

// slotGate holds a registration slot, if a lease is configured.
type slotGate struct {
	*run
	slot *lease.Slot
	// waived is set once the store has failed a host that may go on without it.
	waived bool
}

// admit returns once the host holds a slot, taking one again if it could not renew.
func (g *slotGate) admit(ctx context.Context) error {
	s := g.Settings
	if !s.Lease.Enabled() || g.waived || g.slot != nil && g.slot.Held() {
		return nil
	}
	g.release(ctx)
	store, err := openLeases(s, g.server)
	if err != nil {
		return err
	}
	g.slot, err = store.Acquire(ctx, g.leaseRequest())
	if err == nil || ctx.Err() != nil || g.isEtcd() {
		return err
	}
	g.Log.Warnf("registering without a slot: %v", err)
	g.waived = true
	return nil
}

func (g *slotGate) release(ctx context.Context) {
	if g.slot != nil {
		g.releaseSlot(ctx, g.slot)
		g.slot = nil
	}
}

func (r *run) leaseRequest() lease.Request {
	l := r.Settings.Lease
	return lease.Request{Holder: r.node.Name + "/" + r.state.ID, Duration: l.Duration, StoreTimeout: l.StoreTimeout, Waiting: r.waiting}
}

// releaseSlot also runs after a stop signal, so that the next host need not wait for the slot to expire.
func (r *run) releaseSlot(ctx context.Context, slot *lease.Slot) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := slot.Release(ctx); err != nil {
		r.Log.Warnf("the slot could not be released, and will expire by itself: %v", err)
	}
}
