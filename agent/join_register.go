package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/registration"
)

// This file holds the phases that involve the cluster: register, handover and wait.

// withdrawTimeout bounds the undoing of a registration, which also runs after the deadline.
const withdrawTimeout = 30 * time.Second

// register creates the node in Rancher, and then gives the registration slot back.
func (f *joinFlow) register(ctx context.Context) error {
	defer f.gate.Release(ctx)
	t := f.target
	if !f.resumed {
		if err := f.saveNewJoin(ctx); err != nil {
			return err
		}
	}
	err := f.joiner.Register(ctx, registration.Attempt{
		Server: t.Link.Verified(), Node: f.node, MachineID: f.ledger.Join().MachineID,
		TokenDoubted: t.Token == cluster.TokenDoubted, Resumed: f.resumed,
		Admit: f.gate.Admit, Lapsed: f.gate.Lapsed, Sending: f.ledger.MarkAttempted,
	})
	if err != nil && f.madeNoRecord(ctx, err) {
		return errors.Join(err, f.withdraw(ctx))
	}
	if err != nil {
		return err
	}
	f.log.Infof("registered as %s", f.node.Name)
	return f.ledger.MarkRegistered(t.Settings.Server, t.Settings.Token.Digest())
}

// saveNewJoin saves what is about to be registered. It first looks at the host and the name once more, because pulls and
// queues take time.
func (f *joinFlow) saveNewJoin(ctx context.Context) error {
	host, err := f.survey.Inventory(ctx)
	if err != nil {
		return err
	}
	othersAgent := slices.ContainsFunc(host.Agents, func(a inventory.Agent) bool { return !a.Ours })
	if host.Has(inventory.Kubelet) || host.Distribution() != "" || othersAgent {
		return fault.Refused.New("host-changed", "something else began to join this host while nodegate was preparing it").
			Fix("Use either nodegate or the join command, not both. Run nodegate again to see where the host stands.")
	}
	if err := f.checkNameFree(ctx); err != nil {
		return err
	}
	return f.ledger.Prepare(f.target.Method.Identify(f.target.Settings, f.newJoin(f.target, f.node)))
}

// madeNoRecord reports whether a failed registration is known to have left nothing on the server. Such a join must be
// forgotten, or a later run could take another host's record of the same name for its own.
func (f *joinFlow) madeNoRecord(ctx context.Context, err error) bool {
	switch saved := f.ledger.Join(); {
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
func (f *joinFlow) withdraw(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
	defer cancel()
	if err := errors.Join(f.joiner.Withdraw(ctx), f.slots(f.target).ReleaseEtcd(ctx)); err != nil {
		return err
	}
	return f.ledger.Withdraw()
}

func (f *joinFlow) handOver(ctx context.Context) error {
	err := f.joiner.HandOver(ctx)
	if f.prefetch != nil {
		f.result.Pulled = append(f.result.Pulled, f.prefetch.Pulled()...)
	}
	return err
}

func (f *joinFlow) await(ctx context.Context) error { return f.joiner.Await(ctx) }

// succeed saves and reports a join whose last phase has ended.
func (f *joinFlow) succeed(ctx context.Context) error {
	if err := f.ledger.MarkJoined(); err != nil {
		return err
	}
	f.hasJoined = true
	if err := f.confirm(ctx, registration.Yes("")); err != nil {
		return err
	}
	f.log.Infof("joined as %s", f.node.Name)
	return nil
}

// letGo ends a run that has succeeded. It stays while the server needs this process, and then frees the etcd slot.
func (f *joinFlow) letGo(ctx context.Context) error {
	if f.options.DryRun {
		return nil
	}
	if f.result.Changed {
		lingering, cancel := context.WithTimeout(ctx, f.target.Settings.DrainTimeout)
		defer cancel()
		f.joiner.Linger(lingering)
		retry.Say(ctx, "", "")
		f.joiner.Close(ctx)
	}
	// Release the etcd slot even if the host was already a member: the previous run may have died after saving Joined and
	// before releasing it. An unfinished leave keeps the slot.
	if join := f.ledger.Join(); join == nil || join.Leaving {
		return nil
	}
	return f.slots(f.target).ReleaseEtcd(ctx)
}
