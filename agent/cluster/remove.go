package cluster

import (
	"context"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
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

// removal is one Step in a batch.
type removal struct {
	*Cluster
	step    Step
	journal Journal
	// lock orders changes to the cluster's members, and cordon orders the start of drains.
	lock, cordon *lock
	// seen is the latest snapshot, and node is the node in the latest one that had it.
	seen Snapshot
	node rancher.Node

	// begun is set once the journal has the start.
	begun bool
	// wasLive is set once the plan or this run has seen the node up. It then goes only when it has one of the batch's turns.
	wasLive, hasTurn bool
	// deleted is set once Rancher has accepted the deletion, and stays once the run has given the node up.
	deleted, stays bool
	// noted is set once noteMachine has succeeded, or has been refused.
	noted bool
	// announced is set once the cluster's OnDeleted needs no call for the node.
	announced bool
	// drainAsked is set once Rancher has taken this run's request to drain. The other two are set once a request may have been carried out.
	drainAsked, drainSent, deleteSent bool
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
		gone: retry.Patience{Limit: step.terms.GoneFor}, orphaned: patience, deleted: d.Gone, wasLive: step.before.ready(d.Node) != No,
	}
	// On RKE1 the hosts' reports go by name, so a node that an earlier run deleted is not announced once another has its name.
	r.announced = c.Info.RKE != nil && d.Gone && len(step.before.called(d.Node.Name())) > 0
	if r.journal == nil {
		r.journal = noJournal{}
	}
	return r
}

// begin has the journal note the start, once.
func (r *removal) begin() error {
	if !r.begun {
		if err := r.journal.Begin(); err != nil {
			return fault.Unexpected.New(fault.ReasonOf(err), "%w", err)
		}
		r.begun = true
	}
	return nil
}

// see finds the node in a new snapshot. If somebody has deleted it already, there is only that to note.
func (r *removal) see(s Snapshot) error {
	r.seen = s
	now, err := s.follow(r.node)
	switch {
	case err != nil:
		return err
	case now != nil && !now.Removing():
		// A later start of its silence shows that the node was back between two looks.
		was, is := r.node.DownSince(), now.DownSince()
		if s.ready(*now) != No || !was.IsZero() && is.After(was) {
			r.down.Reset()
			r.gone.Reset()
		}
		r.node, r.wasLive = *now, r.wasLive || s.ready(*now) == Yes
		return nil
	}
	if err := r.begin(); err != nil {
		return err
	}
	return r.noteDeleted()
}

func (r *removal) noteDeleted() error {
	err := r.journal.Deleted()
	r.deleted = err == nil
	return err
}

func (r *removal) claimant() claimant { return claimant{me: r.lock.me, seen: &r.seen, node: &r.node} }

// mayGo judges the node on what remains of the latest snapshot, and on all but its data.
func (r *removal) mayGo(rest *outlook) error {
	terms, isDown := r.step.terms, r.seen.ready(r.node) == No
	if err := r.step.judge(rest, r.node); err != nil {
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
	switch settled, seenGone, shown := r.down.Lasted(), r.gone.Lasted(), r.seen.downFor(r.node); {
	case !seenGone && shown < terms.GoneFor:
		wait := retry.Wait{Reason: reasonConfirmingDown, What: r.node.Name() + " to come back, or to have been down for " + spell(terms.GoneFor)}
		if shown == 0 {
			return wait
		}
		// The servers keep this time, so the looks can be few until its last stretch.
		return retry.Later(wait, min(terms.GoneFor-shown-r.Timing().Absence, lookRequests*r.Timing().Ask))
	case !settled:
		return awaitStillDown(r.node.Name())
	}
	return nil
}

// locksNeeded names the Leases under which the next step is taken. A server has both from before its drain, and the last workers
// have the cluster's lock to be deleted. A host on which Kubernetes never started changes nothing by going.
func (r *removal) locksNeeded(rest *outlook) Locks {
	all := r.locksFor(r.seen)
	switch {
	case !r.changesCluster():
	case r.node.Server():
		return all
	case !r.needsDrain() && rest.hasFewWorkers():
		return Locks{ClusterID: all.ClusterID}
	}
	return Locks{}
}

// needsDrain reports whether the node has yet to be drained. Rancher drains only workers that have joined and are up.
func (r *removal) needsDrain() bool {
	return r.node.Worker && !r.node.Pending() && r.node.State != "drained" && r.seen.ready(r.node) != No
}

// mayStartDrain reports whether no drain is under way, and Rancher has a record on which to ask for one.
func (r *removal) mayStartDrain() bool {
	return !r.drainAsked && r.node.State != "draining" && r.node.ID != ""
}

// isUnderWay reports whether a node that is due has its turn, and this run or an earlier one has begun to take it out.
func (r *removal) isUnderWay() bool {
	return r.deleteSent || r.drainSent || r.hasTurn && strings.HasPrefix(r.node.State, "drain")
}

func (r *removal) isDraining() bool { return r.needsDrain() && !r.mayStartDrain() }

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
		err = api.Drain(ctx, n, min(time.Until(deadline), maxDrain))
		if r.drainSent = r.drainSent || !fault.Final(err); err != nil {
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

// confirmDown asks for the Node of a node that goes with no drain, and returns a wait if it has come back.
func (r *removal) confirmDown(ctx context.Context, api rancher.Client) error {
	if r.seen.ready(r.node) != No || r.node.Pending() {
		return nil
	}
	now, err := api.Kube(r.Info).NodeIfAny(ctx, r.node.Name())
	if err == nil && now != nil && (r.node.Kube == nil || now.Metadata.UID != r.node.Kube.Metadata.UID || now.Ready()) {
		r.down.Reset()
		return awaitStillDown(r.node.Name())
	}
	return err
}

// delete asks once for the node to be deleted.
func (r *removal) delete(ctx context.Context, api rancher.Client) (err error) {
	r.Log.Infof("deleting the node %s in Rancher", r.node.Name())
	r.step.noteDrain(r.seen, r.node)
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
	return r.noteDeleted()
}
