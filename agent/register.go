package agent

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration"
)

// register paces the registration with jitter and a slot. It would be free of conflicts without either.
func (r *run) register(ctx context.Context) error {
	// The identity is saved before it is first used, as a slot's holder.
	err := r.commit(func(s *state.State) {
		s.ID, s.Machine, s.Cleanup = r.next.ID, r.next.Machine, nil
	})
	if err != nil {
		return err
	}
	r.enter(phaseJitter)
	if err := r.jitter(ctx); err != nil {
		return err
	}
	r.enter(phaseLease)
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
	err = r.method.Register(ctx, registration.Attempt{
		Server: r.server, Node: r.node, Resumed: r.resumed, Admit: gate.admit,
		Sending: func() error { return r.commit(func(s *state.State) { s.Join.Attempted = true }) },
	})
	if errors.Is(err, registration.ErrNameTaken) {
		// The record is another host's, so there is nothing of ours to resume.
		return errors.Join(err, r.commit(func(s *state.State) { s.Join = nil }))
	}
	if err != nil {
		return err
	}
	r.Log.Infof("registered as %s in the cluster %s", r.node.Name, r.clusterID)
	return r.commit(func(s *state.State) {
		s.Join.Registered, s.Join.Server, s.Join.TokenDigest = true, r.Settings.Server, r.Settings.Token.Digest()
	})
}

// startAfresh looks once more, because pulls and queues take time, and saves what is about to be registered.
func (r *run) startAfresh(ctx context.Context) error {
	if err := r.takeInventory(ctx); err != nil {
		return err
	}
	if r.host.Has(inventory.Kubelet) || slices.ContainsFunc(r.host.Agents, func(a inventory.Agent) bool { return !a.Ours }) {
		return fault.New(fault.Refused, "something else began to join this host while nodegate was preparing it").
			Fix("Use either nodegate or the join command, not both. Run nodegate again to see where the host stands.")
	}
	if err := r.checkNameFree(ctx); err != nil {
		return err
	}
	s := r.Settings
	return r.commit(func(saved *state.State) {
		saved.Join = &state.Join{Method: s.Method, Server: s.Server, TokenDigest: s.Token.Digest(), ClusterID: r.clusterID, Node: r.node}
	})
}

func (r *run) jitter(ctx context.Context) error {
	if slices.Contains(r.node.Roles, "etcd") {
		// Spread out, etcd hosts would make Rancher start with one and add the rest together.
		r.Log.Warn("etcd joins are not ordered: add etcd nodes to a running cluster one at a time")
		return nil
	}
	if r.resumed || r.Settings.Jitter == 0 {
		return nil
	}
	pause := rand.N(r.Settings.Jitter)
	r.waiting(pause.Round(10*time.Millisecond).String() + " of jitter")
	return retry.Sleep(ctx, pause)
}
