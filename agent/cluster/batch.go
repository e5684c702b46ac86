package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file takes the nodes of a batch out together. They share each look at the cluster, the locks and the wait for recovery.
// A server is always a batch by itself.

// batch is one run at some steps.
type batch struct {
	*Cluster
	// members all have the first one's locks.
	members []*removal
	// seen is the latest snapshot.
	seen Snapshot
	// locked is set while the next deletions are made under the lock.
	locked bool
	// failure holds the members' refusals. After the first, the drains that are under way are finished, and nothing else is begun.
	failure error
}

func (c *Cluster) newBatch(steps []Step) *batch {
	b := &batch{Cluster: c}
	for _, step := range steps {
		r := c.newRemoval(step)
		if len(b.members) > 0 {
			r.lock, r.cordon = b.first().lock, b.first().cordon
		}
		b.members = append(b.members, r)
	}
	return b
}

func (b *batch) first() *removal { return b.members[0] }

// Remove takes one node of a plan out of the cluster, or one of its Batches, and returns once the cluster has recovered. It corrects
// each step's Skipped to what was done. After a crash, a new plan for the same nodes carries on from wherever this one stopped.
func (c *Cluster) Remove(ctx context.Context, steps ...Step) error {
	if steps[0].departure.Absent {
		return nil
	}
	b := c.newBatch(steps)
	err := b.run(ctx)
	for i, r := range b.members {
		steps[i].Skipped = r.step.Skipped
	}
	return err
}

func (b *batch) run(ctx context.Context) error {
	r := b.first()
	defer r.lock.close(ctx)
	defer r.cordon.close(ctx)
	wait := retry.Wait{Reason: reasonDraining, What: "the node to be drained and deleted", Remedy: "Run the command again, with a longer --timeout if need be."}
	err := b.poll(ctx, wait, func() error {
		defer b.announce(ctx)
		return b.advance(ctx)
	})
	if err != nil {
		return b.abort(ctx, err)
	}
	if b.failure != nil {
		return b.failure
	}
	if err := b.awaitRecovery(ctx); err != nil {
		return err
	}
	if err := r.journal.Finished(); err != nil {
		return err
	}
	return r.release(ctx, r.isAboutNode)
}

// announce tells OnDeleted of the members that have been deleted since the last call.
func (b *batch) announce(ctx context.Context) {
	var nodes rancher.Nodes
	for _, r := range b.members {
		if r.deleted && !r.announced {
			r.announced, nodes = true, append(nodes, r.step.Node())
		}
	}
	b.tellDeleted(ctx, nodes)
}

// due returns the members that have yet to be deleted.
func (b *batch) due() []*removal {
	return slices.DeleteFunc(slices.Clone(b.members), func(r *removal) bool { return r.deleted || r.stays })
}

// advance takes every member as far as it can go now. It returns nil once none is due, and otherwise what holds one up.
func (b *batch) advance(ctx context.Context) error {
	due := b.due()
	if len(due) == 0 {
		return nil
	}
	// These writes come before the look, so that a slow one cannot make the proof for a deletion older.
	inParallel(len(due), func(i int) error {
		due[i].noteMachine(ctx)
		return nil
	})
	admitted, held := b.admit(ctx)
	var drained []*removal
	for _, r := range admitted {
		if r.stays {
			continue
		}
		err := r.begin()
		if err == nil {
			err = r.drain(ctx)
		}
		if err == nil {
			drained = append(drained, r)
		}
		held = cmp.Or(held, b.note(ctx, r, err))
	}
	err := b.delete(ctx, drained)
	if len(b.due()) == 0 {
		return nil
	}
	return cmp.Or(err, held, b.awaitTurn())
}

// awaitTurn returns the wait for a member that has been deleted, and keeps its turn because it is not gone yet.
func (b *batch) awaitTurn() error {
	for _, r := range b.members {
		if now := b.seen.find(r.node); r.hasTurn && r.deleted && now != nil {
			return b.name(r, r.awaitRemoval(*now))
		}
	}
	return retry.Wait{Reason: reasonDraining, What: "the next node's turn"}
}

// note deals with one member's error, and returns it if it is one that may pass.
func (b *batch) note(ctx context.Context, r *removal, err error) error {
	if err = b.name(r, err); !fault.Final(err) {
		return err
	}
	// A worker that has come back from the dead may be the first of many, so the refusal of one stops all that have not begun.
	for _, other := range b.due() {
		if other != r && !other.isUnderWay() {
			other.stays = true
			other.warnIfCordoned()
		}
	}
	r.stays = true
	b.failure = errors.Join(b.failure, r.abort(ctx, err))
	return nil
}

// abort undoes what has been begun for the members that are due, after an error that is not one member's.
func (b *batch) abort(ctx context.Context, cause error) error {
	for i, r := range b.due() {
		if i == 0 || r.drainSent || r.deleteSent {
			cause = r.abort(ctx, cause)
		} else {
			r.warnIfCordoned()
		}
	}
	return errors.Join(b.failure, cause)
}

// delete makes sure of the lock, and sends one request for each member. After one that fails, the next try begins by judging the cluster again.
func (b *batch) delete(ctx context.Context, members []*removal) error {
	members = slices.DeleteFunc(members, func(r *removal) bool { return r.stays })
	if len(members) == 0 {
		return nil
	}
	api, err := b.API(ctx)
	if err != nil {
		return err
	}
	first, isOneOfMany := b.first(), len(b.members) > 1
	switch {
	case b.locked && isOneOfMany:
		// No run counts on a worker that is down or drained, so none has to wait for the rest of the batch. The claim keeps its term,
		// because it names only one member, and the cluster could not show a later run that it was over.
		defer first.lock.drop(ctx)
		if err := first.lock.confirm(ctx, b.Settings.Lease.Duration); err != nil {
			return fault.Passing(err)
		}
	case b.locked:
		if err := first.journal.Holding(first.lock.covered); err != nil {
			return fault.Unexpected.New(fault.ReasonOf(err), "%w", err)
		}
		if err := first.lock.pin(ctx); err != nil {
			return fault.Passing(err)
		}
	}
	failures := inParallel(len(members), func(i int) error {
		if isOneOfMany {
			// The look may be old by the time that the last of many has its turn.
			if err := members[i].confirmDown(ctx, api); err != nil {
				return err
			}
		}
		return members[i].delete(ctx, api)
	})
	for i, failure := range failures {
		if !errors.Is(failure, errNotTried) {
			err = cmp.Or(err, b.note(ctx, members[i], failure))
		}
	}
	return err
}

var errNotTried = errors.New("an earlier request has failed")

// inParallel makes count requests, several at a time, and returns the error of each. After an error it starts no more of them,
// and gives those errNotTried.
func inParallel(count int, request func(i int) error) []error {
	var group errgroup.Group
	var failed atomic.Bool
	group.SetLimit(parallelRequests)
	failures := make([]error, count)
	for i := range count {
		group.Go(func() error {
			if failures[i] = errNotTried; !failed.Load() {
				failures[i] = request(i)
			}
			failed.CompareAndSwap(false, failures[i] != nil)
			return nil
		})
	}
	// The errors are in failures.
	_ = group.Wait()
	return failures
}

// name adds a member's name to its error or its wait, if the batch has several.
func (b *batch) name(r *removal, err error) error {
	if len(b.members) == 1 {
		return err
	}
	if fault.Final(err) {
		return cannotRemove(r.node.Name(), err)
	}
	if wait, isWait := errors.AsType[retry.Wait](err); isWait && (wait.Reason == reasonDraining || wait.Reason == reasonBeingRemoved) {
		wait.What += fmt.Sprintf(" (%s)", r.node.Name())
		return wait
	}
	return err
}
