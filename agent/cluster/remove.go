package cluster

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Journal keeps a removal's progress on the node's own host. Each call returns once the entry would survive a power cut.
type Journal interface {
	// Begin records that the node is about to be drained and deleted, and Abort that it has stayed after all.
	Begin() error
	Abort() error
	// Holding records which Leases the host may have pinned.
	Holding(Locks) error
	// Deleted records that Rancher has accepted the deletion, and Finished that the cluster has recovered from it.
	Deleted() error
	Finished() error
}

// noJournal is the Journal of a run that keeps no state.
type noJournal struct{}

func (noJournal) Begin() error        { return nil }
func (noJournal) Abort() error        { return nil }
func (noJournal) Holding(Locks) error { return nil }
func (noJournal) Deleted() error      { return nil }
func (noJournal) Finished() error     { return nil }

const (
	// maxDrain bounds the time that Rancher is given for a drain.
	maxDrain = time.Hour
	// fewWorkers is the number of other workers below which a worker is deleted under the lock.
	fewWorkers = 3

	reasonDraining fault.Reason = "draining"
)

// removal is one run at one Step.
type removal struct {
	*Cluster
	step    Step
	journal Journal
	// lock orders changes to the cluster's members, and cordon orders the start of drains.
	lock, cordon *lock
	// seen is the latest snapshot, and node is the node in the latest one that had it.
	seen Snapshot
	node rancher.Node

	// begun is set once the journal has the start, and locked while the next step is taken under the lock.
	begun, locked bool
	// drainAsked is set once this run has asked for a drain, and deleteSent once a request to delete may have been carried out.
	drainAsked, deleteSent bool
	// An earlier drain's error can show for a moment, and so can a node that is not Ready. Neither is believed until it lasts.
	drainFailed, down retry.Patience
	// gone is how long this run has seen the node down, which stands in for a time that the servers do not show.
	gone retry.Patience
	// orphaned times a Node that has outlived its Machine.
	orphaned retry.Patience
	// rejected times Rancher's refusals to delete the node, since a server that has just started refuses good tokens.
	rejected retry.Patience
}

func (c *Cluster) newRemoval(step Step) *removal {
	d, patience := step.departure, retry.Patience{Limit: c.Timing().Absence}
	me := lease.Holder{Node: d.Node.Name(), Host: d.Host, Verb: d.Verb, Machine: lockKey(d.Node)}
	r := &removal{
		Cluster: c, step: step, journal: d.Journal, lock: &lock{Access: c.Access, me: me, patient: true},
		cordon: &lock{Access: c.Access, me: me, patient: true, forCordon: true},
		seen:   step.before, node: d.Node, drainFailed: patience, down: patience, rejected: retry.Patience{Limit: c.Timing().Poll},
		gone: retry.Patience{Limit: step.terms.GoneFor}, orphaned: patience,
	}
	if r.journal == nil {
		r.journal = noJournal{}
	}
	return r
}

// Remove takes one node of a plan out of the cluster, and returns once the cluster has recovered.
// After a crash, a new plan for the same node carries on from wherever this one stopped.
func (c *Cluster) Remove(ctx context.Context, step Step) error {
	if step.departure.Absent {
		return nil
	}
	r := c.newRemoval(step)
	defer r.lock.close(ctx)
	defer r.cordon.close(ctx)
	if !step.departure.Gone {
		wait := retry.Wait{Reason: reasonDraining, What: "the node to be drained and deleted", Remedy: "Run the command again, with a longer --timeout if need be."}
		if err := c.poll(ctx, wait, func() error { return r.advance(ctx) }); err != nil {
			return r.abort(ctx, err)
		}
	}
	if err := r.awaitRecovery(ctx); err != nil {
		return err
	}
	if err := r.journal.Finished(); err != nil {
		return err
	}
	return r.release(ctx, r.isAboutNode)
}

// advance takes the removal as far as it can go now. It returns nil once Rancher has accepted the deletion.
func (r *removal) advance(ctx context.Context) error {
	listed, err := r.admit(ctx)
	if err != nil {
		return err
	}
	if !r.begun {
		if err := r.journal.Begin(); err != nil {
			return fault.Unexpected.New(fault.ReasonOf(err), "%w", err)
		}
		r.begun = true
	}
	if !listed {
		r.cordon.drop(ctx)
		return r.journal.Deleted()
	}
	if err := r.drain(ctx); err != nil {
		return err
	}
	return r.delete(ctx)
}

// admit returns once a look at the cluster that was taken under the lock shows that the node may go.
// listed is false if somebody has deleted the node already.
func (r *removal) admit(ctx context.Context) (listed bool, err error) {
	for isNew := true; isNew; {
		r.seen, err = r.settled(ctx, r.mayEmptyCluster(), func(s Snapshot) string {
			if now := s.find(r.node); now == nil || now.Departing {
				return r.node.Name()
			}
			return ""
		})
		if err != nil {
			return false, err
		}
		now, err := r.seen.follow(r.node)
		if err != nil || now == nil || now.Removing() {
			return false, err
		}
		r.node = *now
		if err = r.mayGo(); err == nil {
			isNew, err = r.takeLocks(ctx)
		}
		// Storage is read just before a drain is started or the node is deleted, and not at each look in between.
		if isDraining := r.needsDrain() && !r.mayStartDrain(); err == nil && !isNew && !isDraining {
			err = r.keepsData(ctx)
		}
		if err != nil {
			// No lock is kept while waiting, because the run that is waited for may need it.
			r.lock.drop(ctx)
			r.cordon.drop(ctx)
			return false, err
		}
	}
	return true, nil
}

// takeLocks takes the locks that the next step needs, and gives back the others. A drain is started under a lock of its own,
// which is kept until the node shows as closed to pods. So of several runs at once, the one that would take the last worker
// sees the others' cordons, and is refused before it has evicted anything.
func (r *removal) takeLocks(ctx context.Context) (isNew bool, err error) {
	want, forCordon := r.locksNeeded(), Locks{}
	if r.needsDrain() && r.seen.member(r.node).Open == Yes {
		forCordon.ClusterID = r.Info.ID
	}
	r.locked = want != Locks{}
	if isNew, err = r.lock.takeOrDrop(ctx, want, r.claimant()); err != nil {
		return false, err
	}
	cordonIsNew, err := r.cordon.takeOrDrop(ctx, forCordon, claimant{me: r.cordon.me})
	return isNew || cordonIsNew, err
}

func (r *removal) claimant() claimant { return claimant{me: r.lock.me, seen: &r.seen, node: &r.node} }

// mayGo judges the latest snapshot, on all but the node's data.
func (r *removal) mayGo() error {
	terms, isDown := r.step.terms, r.seen.ready(r.node) == No
	if !isDown {
		r.down.Reset()
		r.gone.Reset()
	}
	if err := r.step.judge(r.seen, r.node); err != nil {
		return err
	}
	// A node that is down goes with no drain, and past a joining host's lock, so a short lapse must not pass for that.
	mustLast := isDown && !r.node.Pending() && (r.node.Kube != nil || terms.OnlyIfDown)
	if !mustLast && !terms.OnlyIfDown {
		return nil
	}
	if !isDown {
		return awaitStillDown(r.node.Name())
	}
	switch settled, seenGone := r.down.Lasted(), r.gone.Lasted(); {
	case !seenGone && r.seen.downFor(r.node) < terms.GoneFor:
		return retry.Wait{Reason: reasonConfirmingDown, What: r.node.Name() + " to come back, or to have been down for " + spell(terms.GoneFor)}
	case !settled:
		return awaitStillDown(r.node.Name())
	}
	return nil
}

// keepsData reads the node's storage again. No more data may go than the plan showed.
func (r *removal) keepsData(ctx context.Context) error {
	now := []Step{r.step}
	now[0].departure.Node = r.node
	if err := r.noteLosses(ctx, r.seen, now); err != nil {
		return err
	}
	if err := now[0].judge(r.seen, r.node); err != nil {
		return err
	}
	for _, claim := range now[0].AbandonedVolumes {
		if !slices.Contains(r.step.AbandonedVolumes, claim) {
			return fault.Refused.New("only-copy-of-volume", "%s now holds the only copy of %s, which the plan did not show", r.node.Name(), claim).
				Fix("Run the command again to see the new plan.")
		}
	}
	return nil
}

// locksNeeded names the Leases under which the next step is taken. A server has both from before its drain, and the last workers
// have the cluster's lock to be deleted. A host on which Kubernetes never started changes nothing by going.
func (r *removal) locksNeeded() Locks {
	all := r.locksFor(r.seen)
	switch {
	case r.node.Pending() && r.step.departure.Started == No:
	case r.node.Server():
		return all
	case !r.needsDrain() && len(r.seen.facts(r.node, nil).serving(role.Worker, Yes)) < fewWorkers:
		return Locks{ClusterID: all.ClusterID}
	}
	return Locks{}
}

// needsDrain reports whether the node has yet to be drained. Rancher drains only workers on request, and only while they are up.
func (r *removal) needsDrain() bool {
	return r.node.Worker && r.node.State != "drained" && r.seen.ready(r.node) != No
}

// mayStartDrain reports whether no drain is under way, and Rancher has a record on which to ask for one.
func (r *removal) mayStartDrain() bool {
	return !r.drainAsked && r.node.State != "draining" && r.node.ID != ""
}

// drain returns nil once the node needs no more draining.
func (r *removal) drain(ctx context.Context) error {
	n := r.node
	if !r.needsDrain() {
		return nil
	}
	if r.mayStartDrain() {
		api, err := r.API(ctx)
		if err != nil {
			return err
		}
		deadline, _ := ctx.Deadline()
		if err := api.Drain(ctx, n, min(time.Until(deadline), maxDrain)); err != nil {
			return err
		}
		r.drainAsked = true
	}
	if n.Transitioning == "error" {
		return r.drainFailed.After(fault.Check.New("drain-failed", "the drain failed: %s", n.TransitioningMessage).Fix("Move or delete the pods that it names."))
	}
	r.drainFailed.Reset()
	return retry.Wait{Reason: reasonDraining, What: strings.TrimSuffix("the node to be drained: "+n.TransitioningMessage, ": ")}
}

// delete pins the lock and sends one request. If that gets no answer, the next try begins by judging the cluster again.
func (r *removal) delete(ctx context.Context) error {
	api, err := r.API(ctx)
	if err != nil {
		return err
	}
	if r.locked {
		if err := r.journal.Holding(r.lock.covered); err != nil {
			return fault.Unexpected.New(fault.ReasonOf(err), "%w", err)
		}
		if err := r.lock.pin(ctx); err != nil {
			return fault.Passing(err)
		}
	}
	r.Log.Infof("deleting the node %s in Rancher", r.node.Name())
	// Rancher's refusals are not insisted on, since the facts would grow old meanwhile.
	api.Patience = 0
	if r.Info.RKE == nil && r.node.Machine == "" && r.node.Kube != nil {
		err = api.Kube(r.Info).DeleteNode(ctx, r.node.Kube)
	} else {
		err = api.Delete(ctx, r.Info, r.node)
	}
	if fault.KindOf(err) == fault.Rejected {
		return r.rejected.After(err)
	}
	if r.deleteSent = true; err != nil {
		return err
	}
	return r.journal.Deleted()
}
