package agent

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/netinfo"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/systemagent"
)

// register paces the registration with jitter and a slot. It would be free of conflicts without either.
func (r *run) register(ctx context.Context) error {
	// The identity is saved before it is first used, as a slot's holder.
	err := r.commit(func(s *state.State) {
		s.ID, s.Machine, s.Cleanup = r.next.ID, state.ThisMachine(r.Settings.Root), nil
	})
	if err != nil {
		return err
	}
	r.enter(phaseJitter)
	if err := r.jitter(ctx); err != nil {
		return err
	}
	r.enter(phaseLease)
	// Before a registration slot, so that etcd hosts that wait for each other starve nobody.
	var etcdSlot *lease.Slot
	if r.isEtcd() && !r.onSystemAgent() && (!r.resumed || !r.state.Join.Registered) {
		if etcdSlot, err = r.takeEtcdSlot(ctx, r.clusterID, r.etcdIsHealthy); err != nil {
			return err
		}
		defer r.dropUnpinned(ctx, etcdSlot)
	}
	// The record may exist, in which case nothing below would be sent.
	if r.resumed {
		if err := r.pin(ctx, etcdSlot, r.clusterID); err != nil {
			return err
		}
	}
	gate := &slotGate{run: r}
	defer gate.release(ctx)
	if err := gate.admit(ctx); err != nil {
		return err
	}

	r.enter(phaseRegister)
	if !r.resumed {
		if err := r.startAfresh(ctx); err != nil {
			return err
		}
	}
	err = r.method().Register(ctx, registration.Attempt{
		Server: r.server, Node: r.node, MachineID: r.state.Join.MachineID, TokenDoubted: r.tokenDoubted, Resumed: r.resumed,
		Admit: gate.admit, Lapsed: func() bool { return gate.slot != nil && !gate.slot.Held() },
		Sending: func() error {
			if err := r.pin(ctx, etcdSlot, r.clusterID); err != nil {
				return err
			}
			return r.commit(func(s *state.State) { s.Join.Attempted = true })
		},
	})
	if err != nil && r.madeNoRecord(ctx, err) {
		return errors.Join(err, r.withdraw(ctx))
	}
	if err != nil {
		return err
	}
	r.Log.Infof("registered as %s", r.node.Name)
	return r.commit(func(s *state.State) {
		s.Join.Registered, s.Join.Server, s.Join.TokenDigest = true, r.Settings.Server, r.Settings.Token.Digest()
	})
}

// madeNoRecord reports whether a failed registration is known to have left nothing on the server.
// If we kept believing that it might have, a later run could take another host's record for its own.
func (r *run) madeNoRecord(ctx context.Context, err error) bool {
	switch saved := r.state.Join; {
	case saved.Registered:
		return false
	case !saved.Attempted && fault.KindOf(err) == fault.Check:
		// The agent did not start. It can do no harm, and is left for the operator to inspect.
		return false
	case !saved.Attempted, errors.Is(err, registration.ErrNameTaken):
		return true
	case r.onSystemAgent():
		return errors.Is(err, systemagent.ErrTokenRefused) && !r.resumed
	case errors.Is(ctx.Err(), context.Canceled):
		// A stop must be quick.
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*r.Settings.SettleTime)
	defer cancel()
	for started := time.Now(); time.Since(started) < r.Settings.SettleTime; {
		answer, err := r.lookup(ctx, r.Settings.Token, r.node.Name)
		if err != nil || answer.Exists || answer.Refused || retry.Sleep(ctx, r.Settings.SettleTime/5) != nil {
			return false
		}
	}
	return true
}

// withdraw forgets a join that has no record.
func (r *run) withdraw(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	if err := errors.Join(r.method().Withdraw(ctx), r.releaseEtcdSlot(ctx)); err != nil {
		return err
	}
	return r.commit(func(s *state.State) { s.Join = nil })
}

func (r *run) newJoin(node registration.Node) *state.Join {
	s := r.Settings
	local, _ := s.LocalNode(r.randomName())
	return &state.Join{
		Method: s.Method, Server: s.Server, TokenDigest: s.Token.Digest(), ClusterID: r.clusterID, Cluster: s.Cluster, Node: node,
		LocalAddress: local.Address, AddressWasLocal: netinfo.Has(cmp.Or(node.InternalAddress, local.Address)), Leased: s.Lease.Enabled(),
	}
}

// startAfresh looks once more, because pulls and queues take time, and saves what is about to be registered.
func (r *run) startAfresh(ctx context.Context) error {
	if err := r.takeInventory(ctx); err != nil {
		return err
	}
	if r.host.Has(inventory.Kubelet) || r.host.Distribution() != "" || slices.ContainsFunc(r.host.Agents, func(a inventory.Agent) bool { return !a.Ours }) {
		return fault.New(fault.Refused, "something else began to join this host while nodegate was preparing it").
			Fix("Use either nodegate or the join command, not both. Run nodegate again to see where the host stands.")
	}
	if err := r.checkNameFree(ctx); err != nil {
		return err
	}
	join := r.newJoin(r.node)
	if r.onSystemAgent() {
		join.MachineID = cmp.Or(r.Settings.Env["CATTLE_ID"], systemagent.NewID())
		join.Plan = systemagent.PlanName(join.MachineID)
	}
	return r.commit(func(s *state.State) { s.Join = join })
}

func (r *run) jitter(ctx context.Context) error {
	// Spread out, etcd hosts would make Rancher start with one and add the rest together.
	if r.isEtcd() || r.resumed {
		return nil
	}
	return r.pause(ctx)
}

func (r *run) pause(ctx context.Context) error {
	if r.Settings.Jitter == 0 {
		return nil
	}
	pause := rand.N(r.Settings.Jitter)
	r.waiting(pause.Round(10*time.Millisecond).String() + " of jitter")
	return retry.Sleep(ctx, pause)
}
