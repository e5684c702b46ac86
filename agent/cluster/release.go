package cluster

import (
	"context"
	"errors"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/lease"
)

// This file ends a removal: it undoes one that was refused, and frees the locks of one that is over.

// abort undoes a removal that was refused, or whose drain failed. A run that was cut off or ran out of time leaves all as it
// is, for the next to resume. So does one that may have deleted the node.
func (r *removal) abort(ctx context.Context, cause error) error {
	if r.deleteSent {
		r.Log.Warnf("%s may be gone, or may stay cordoned, since the run has ended in the middle of its deletion", r.node.Name())
		return cause
	}
	if ctx.Err() != nil || fault.KindOf(cause) == fault.Timeout {
		r.warnIfCordoned()
		return cause
	}
	if before := r.step.departure.Node.Kube; r.drainSent && before != nil && !before.Spec.Unschedulable {
		api, err := r.API(ctx)
		if err == nil {
			err = api.Uncordon(ctx, r.node)
		}
		if err != nil {
			r.Log.Warnf("the node stays in the cluster, and could not be opened to pods again, so uncordon it in Rancher: %v", err)
		}
	} else {
		r.warnIfCordoned()
	}
	return errors.Join(cause, r.giveUp(ctx))
}

// warnIfCordoned speaks of a node that stays and is closed to pods. It is not opened, since an operator may have closed it.
func (r *removal) warnIfCordoned() {
	if r.drainSent || r.node.Kube != nil && r.node.Kube.Spec.Unschedulable {
		r.Log.Warnf("%s stays in the cluster, and may be cordoned; if it is not to go after all, uncordon it in Rancher", r.node.Name())
	}
}

// abandon gives up what an earlier run began for a node that may now not go, so that its lock does not hold others up.
func (c *Cluster) abandon(ctx context.Context, step Step) error {
	if step.State == Absent || step.departure.Node.Removing() {
		return nil
	}
	r := c.newRemoval(step)
	r.warnIfCordoned()
	if step.Frees == (lease.Holder{}) {
		return r.journal.Abort()
	}
	return r.giveUp(ctx)
}

// giveUp records that the node stays, and frees a lock that was taken to remove it. A node that has not finished joining
// keeps its lock, since its member may be half added.
func (r *removal) giveUp(ctx context.Context) error {
	if err := r.journal.Abort(); err != nil || r.node.Pending() {
		return err
	}
	if h := r.step.Frees; h.Machine != "" && h.Host != r.lock.me.Host && removes(h) {
		// Another run's claim is freed only if that run is dead, which shows in a whole term with no renewal.
		r.lock.watchSilence(ctx, r.locksToFree())
	}
	return r.release(ctx, func(claim lease.Claim) bool {
		w := watched{silent: claim.Silence >= r.Settings.Lease.Duration}
		return removes(claim.Holder) && !claim.Free && r.claimant().standing(claim, w) == inherited
	})
}

// removes reports whether a holder may be taking its node out. Format 1 names no verb.
func removes(h lease.Holder) bool { return h.Verb != lease.Join && h.Verb != lease.Maintain }

// isAboutNode reports whether a claim was made for the node that has gone, by this run or by an earlier one.
func (r *removal) isAboutNode(claim lease.Claim) bool {
	h := claim.Holder
	return h.Host == r.lock.me.Host || h.Machine != "" && h.Machine == r.lock.me.Machine || h == r.step.Frees
}

// locksToFree names the Leases that an earlier run at this node may have pinned.
func (r *removal) locksToFree() Locks {
	all := r.locksFor(r.seen)
	if !r.step.departure.usesSlot() {
		all.Slot = ""
	}
	return all
}

// release frees the claims that fit. It asks for no Lease unless this run has used one, or the plan found one to free.
func (r *removal) release(ctx context.Context, fits func(lease.Claim) bool) error {
	if r.step.Frees != (lease.Holder{}) {
		if err := r.lock.cover(ctx, r.locksToFree()); err != nil {
			return err
		}
	}
	kept, err := r.lock.free(ctx, fits)
	return errors.Join(err, r.journal.Holding(kept))
}
