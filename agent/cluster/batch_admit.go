package cluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/nodegate/nodegate/internal/fault"
)

// This file decides which members of a batch may take their next step.

// admit returns the members that a look at the cluster, taken under the locks that they need, shows to be free to go on.
// held says what keeps any other back.
func (b *batch) admit(ctx context.Context) (admitted []*removal, held error) {
	first := b.first()
	for isNew := true; isNew; {
		err := b.look(ctx)
		if err != nil {
			return nil, err
		}
		active, rest := b.active(), b.outlook()
		if len(active) > 0 && first.node.Server() && blamesOthers(first.step.judge(rest, first.node)) {
			// When a member has gone, Rancher restarts the others. So they count as sick only once no other change holds the lock.
			if isNew, err = b.takeLocks(ctx, active, rest); err != nil {
				b.dropLocks(ctx)
				return nil, err
			}
			if isNew {
				continue
			}
		}
		admitted, held = b.judge(ctx, active, rest, (*removal).mayGo)
		if len(admitted) > 0 {
			isNew, err = b.takeLocks(ctx, admitted, rest)
		}
		// Storage is read just before a drain is started or a node is deleted, and not at each look in between.
		if err == nil && !isNew && slices.ContainsFunc(admitted, func(r *removal) bool { return !r.isDraining() }) {
			admitted, err = b.keepData(ctx, active, admitted)
		}
		if err != nil || len(admitted) == 0 {
			b.dropLocks(ctx)
			return nil, cmp.Or(err, held)
		}
	}
	return admitted, held
}

// dropLocks gives the locks back before a wait, because the run that is waited for may need them. The recovery keeps its lock.
func (b *batch) dropLocks(ctx context.Context) {
	if len(b.due()) > 0 {
		b.first().lock.drop(ctx)
	}
	b.first().cordon.drop(ctx)
}

// look takes a snapshot, and finds each member in it. One that somebody else has deleted counts as deleted.
func (b *batch) look(ctx context.Context) (err error) {
	due := b.due()
	mayBeEmpty := slices.ContainsFunc(b.members, (*removal).mayEmptyCluster)
	b.seen, err = b.settled(ctx, mayBeEmpty, func(s Snapshot) string {
		for _, r := range due {
			if now := s.find(r.node); now == nil || now.Departing {
				return r.node.Name()
			}
		}
		return ""
	})
	for i := 0; i < len(due) && err == nil; i++ {
		err = b.note(ctx, due[i], due[i].see(b.seen))
	}
	return err
}

// active returns the members that are due and may be judged now. Those that have been down all along are. The others take turns,
// and each keeps its turn until it is gone. So a fault in the network that comes, or goes, during a run cannot take many at once.
func (b *batch) active() (active []*removal) {
	turns := max(1, b.first().step.terms.Parallel)
	for _, r := range b.members {
		if r.hasTurn && !r.stays && b.seen.find(r.node) != nil {
			turns--
		}
	}
	for _, r := range b.due() {
		isDown := !r.wasLive && b.seen.ready(r.node) == No
		if !isDown && !r.hasTurn && turns > 0 {
			r.hasTurn = true
			turns--
		}
		// A node that may only go while it is down needs no turn to be refused.
		if isDown || r.hasTurn || r.step.terms.OnlyIfDown {
			active = append(active, r)
		}
	}
	return active
}

// outlook returns the latest snapshot without the members that have been deleted.
func (b *batch) outlook() *outlook {
	rest := b.seen.outlook()
	for _, r := range b.members {
		if r.deleted {
			rest.drop(r.node)
		}
	}
	return rest
}

// judge returns the members that pass a test, each on what the ones before it would leave. It drops all of them from rest.
func (b *batch) judge(ctx context.Context, members []*removal, rest *outlook, test func(*removal, *outlook) error) (passed []*removal, held error) {
	for _, r := range members {
		if r.stays {
			continue
		}
		err := test(r, rest)
		if err == nil {
			passed = append(passed, r)
		}
		held = cmp.Or(held, b.note(ctx, r, err))
		rest.drop(r.node)
	}
	return slices.DeleteFunc(passed, func(r *removal) bool { return r.stays }), held
}

// takeLocks takes the locks that the members' next steps need, and gives back the others. A drain is started under a lock of its
// own, which is kept until the node shows as closed to pods. So of several runs at once, the one that would take the last worker
// sees the others' cordons, and is refused before it has evicted anything.
func (b *batch) takeLocks(ctx context.Context, admitted []*removal, rest *outlook) (isNew bool, err error) {
	var want, forCordon Locks
	// Only a node that is down may go past another's claim, so the claim is made for one that is not, if there is one.
	lead := admitted[0]
	for _, r := range admitted {
		want = cmp.Or(want, r.locksNeeded(rest))
		if r.needsDrain() && b.seen.member(r.node).Open == Yes {
			forCordon.ClusterID = b.Info.ID
		}
		if b.seen.ready(r.node) != No {
			lead = r
		}
	}
	b.locked = want != Locks{}
	if isNew, err = lead.lock.takeOrDrop(ctx, want, lead.claimant()); err != nil {
		return false, err
	}
	cordonIsNew, err := lead.cordon.takeOrDrop(ctx, forCordon, claimant{me: lead.cordon.me})
	return isNew || cordonIsNew, err
}

// keepData reads the storage of the active members again, and returns those of the admitted that lose no more than the plan showed.
func (b *batch) keepData(ctx context.Context, active, admitted []*removal) ([]*removal, error) {
	steps, now := make([]Step, len(active)), map[*removal]*Step{}
	for i, r := range active {
		steps[i], now[r] = r.step, &steps[i]
		steps[i].departure.Node = r.node
	}
	if err := b.noteLosses(ctx, b.outlook(), steps); err != nil {
		return nil, err
	}
	// Which of two members holds the last copy depends on which was closed to pods first, so the whole batch's losses count.
	shown := map[string]bool{}
	for _, r := range b.members {
		for _, claim := range r.step.AbandonedVolumes {
			shown[claim] = true
		}
	}
	return b.judge(ctx, admitted, b.outlook(), func(r *removal, rest *outlook) error {
		if err := now[r].judge(rest, r.node); err != nil {
			return err
		}
		for _, claim := range now[r].AbandonedVolumes {
			if !shown[claim] {
				return fault.Refused.New("only-copy-of-volume", "%s now holds the only copy of %s, which the plan did not show", r.node.Name(), claim).
					Fix("Run the command again to see the new plan.")
			}
		}
		return nil
	})
}
