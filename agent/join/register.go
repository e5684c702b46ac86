package join

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
)

// This file holds the phases that involve the cluster: from jitter to wait.

// withdrawTimeout bounds the undoing of a registration, which also runs after the deadline.
const withdrawTimeout = 30 * time.Second

func (f *flow) isEtcd() bool { return slices.Contains(f.node.Roles, role.Etcd) }

// jitter paces the server, as the registration slot does. Registration is free of conflicts without either.
// It takes the run's random pause, unless an earlier phase has. etcd hosts skip it, because if they were spread out,
// Rancher would start with one and add the rest together.
func jitter(ctx context.Context, f *flow) error {
	if f.isEtcd() || f.resumed {
		return nil
	}
	return f.pacer.Pause(ctx)
}

// queue frees the host's name, and waits for its turn. The etcd turn comes before the registration slot, so that etcd hosts
// which wait for each other hold no slot that other hosts need.
func queue(ctx context.Context, f *flow) error {
	if err := f.host.Ledger.AdoptIdentity(); err != nil {
		return err
	}
	if err := f.replaceNamesakes(ctx); err != nil {
		return err
	}
	if err := f.joiner.Queue(ctx); err != nil {
		return err
	}
	f.gate = f.slots().Gate(f.node)
	return f.gate.Admit(ctx)
}

// register creates the node in Rancher, and then gives the registration slot back.
func register(ctx context.Context, f *flow) error {
	defer f.gate.Release(ctx)
	t := f.target
	if !f.resumed {
		if err := saveNewJoin(ctx, f); err != nil {
			return err
		}
	}
	err := f.joiner.Register(ctx, registration.Attempt{
		MachineID: f.host.Ledger.Join().MachineID, TokenDoubted: t.Token == cluster.TokenDoubted,
		Admit: f.gate.Admit, Lapsed: f.gate.Lapsed, Sending: func() error { return f.host.Ledger.Commit(state.MarkAttempted()) },
	})
	if err != nil && madeNoRecord(ctx, f, err) {
		return errors.Join(err, f.withdraw(ctx))
	}
	if err != nil {
		return err
	}
	f.host.Log.Infof("registered as %s", f.node.Name)
	return f.host.Ledger.Commit(state.MarkRegistered(t.Settings.Server, t.Settings.Token.Digest()))
}

// saveNewJoin saves what is about to be registered. It first looks at the host and the name once more, because pulls and
// queues take time.
func saveNewJoin(ctx context.Context, f *flow) error {
	found, err := f.host.Inventory(ctx)
	if err != nil {
		return err
	}
	othersAgent := slices.ContainsFunc(found.Agents, func(a inventory.Agent) bool { return !a.Ours })
	if found.Has(inventory.Kubelet) || found.Distribution() != "" || othersAgent {
		return fault.Refused.New("host-changed", "something else began to join this host while nodegate was preparing it").
			Fix("Use either nodegate or the join command, not both. Run nodegate again to see where the host stands.")
	}
	if err := f.checkNameFree(ctx); err != nil {
		return err
	}
	t := f.target
	saved := cluster.JoinOf(t, f.node, f.host.Local(t.Settings), nil)
	saved.MachineID, saved.Plan = t.Method.Identify(t.Settings.Env)
	return f.host.Ledger.Commit(state.Prepare(saved))
}

// madeNoRecord reports whether a failed registration is known to have left nothing on the server. Such a join must be
// forgotten, or a later run could take another host's record of the same name for its own.
func madeNoRecord(ctx context.Context, f *flow, err error) bool {
	switch saved := f.host.Ledger.Join(); {
	case saved.Registered:
		return false
	case !saved.Attempted && fault.KindOf(err) == fault.Check:
		// Rancher's agent did not start. It can do no harm, and is left for the operator to inspect.
		return false
	case !saved.Attempted, errors.Is(err, registration.ErrNameTaken):
		return true
	}
	return f.joiner.MadeNoRecord(ctx, err)
}

// withdraw undoes and forgets a join that made no record. It frees the etcd slot even if the agent cannot be removed.
func (f *flow) withdraw(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
	defer cancel()
	if err := errors.Join(f.joiner.Withdraw(ctx), f.slots().ReleaseEtcd(ctx)); err != nil {
		return err
	}
	return f.host.Ledger.Commit(state.Withdraw())
}

func handOver(ctx context.Context, f *flow) error {
	err := f.joiner.HandOver(ctx)
	if f.prefetch != nil {
		f.result.Pulled = append(f.result.Pulled, f.prefetch.Pulled()...)
	}
	return err
}

// await waits for the node, saves that it has joined, and confirms that it is as asked.
func await(ctx context.Context, f *flow) error {
	if err := f.joiner.Await(ctx); err != nil {
		return err
	}
	if err := f.host.Ledger.Commit(state.MarkJoined()); err != nil {
		return err
	}
	f.hasJoined = true
	if err := f.confirm(ctx, registration.Yes("")); err != nil {
		return err
	}
	f.host.Log.Infof("joined as %s", f.node.Name)
	return nil
}

// letGo ends a run that has succeeded. It stays while the server needs this process, and then frees the etcd slot.
func (f *flow) letGo(ctx context.Context) error {
	if f.result.Changed {
		lingering, cancel := context.WithTimeout(ctx, f.target.Settings.DrainTimeout)
		defer cancel()
		f.joiner.Linger(lingering)
		retry.Say(ctx, "", "")
		f.joiner.Close(ctx)
	}
	// Release the etcd slot even if the host was already a member: the previous run may have died after saving Joined and
	// before releasing it. An unfinished leave keeps the slot.
	if join := f.host.Ledger.Join(); join == nil || join.Leaving {
		return nil
	}
	return f.slots().ReleaseEtcd(ctx)
}
