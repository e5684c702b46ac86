package cluster

import (
	"cmp"
	"context"
	"errors"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Kept is a node that is not up, and that a sweep leaves in its cluster.
type Kept struct {
	NodeName string       `json:"nodeName"`
	Machine  string       `json:"machine,omitempty"`
	Reason   fault.Reason `json:"reason"`
	Why      string       `json:"why"`
}

// Sweep removes dead workers together. Its first look at the cluster decides which nodes can go, and each later look can only spare some.
// It keeps no record and pins no lock: the next sweep finds the Machines that are being deleted, and waits for them too.
type Sweep struct {
	// Kept lists the nodes that stay.
	Kept []Kept

	cluster *Cluster
	rules   SweepRules
	seen    Snapshot
	// due holds the nodes that are yet to be deleted, and going those whose deletion Rancher has accepted.
	due, going []Step
}

// PlanSweep returns a sweep of the nodes that the rules take, and that have stayed down for the settle time. It changes nothing.
func PlanSweep(ctx context.Context, c *Cluster, rules SweepRules) (*Sweep, error) {
	w, down, begun := &Sweep{cluster: c, rules: rules}, retry.Patience{Limit: c.Timing().Absence}, false
	err := c.poll(ctx, awaitContents, func() error {
		if err := w.look(ctx); err != nil {
			down.Reset()
			return err
		}
		if !begun {
			w.begin()
			begun = true
		}
		if err := w.narrow(); err != nil {
			return err
		}
		if len(w.due) > 0 && !down.Lasted() {
			return awaitStillDown("the nodes")
		}
		return w.weigh(ctx)
	})
	if err != nil {
		return nil, err
	}
	if rules.Max > 0 && len(w.due) > rules.Max {
		return nil, fault.Refused.New("too-many-gone", "%d nodes would be removed, and --max allows %d", len(w.due), rules.Max).
			Fix("List them with --dry-run and no --max. If they are really gone, run the command once with a higher --max.")
	}
	return w, nil
}

// Steps returns a step for each node that the sweep takes, or has taken.
func (w *Sweep) Steps() []Step { return append(append([]Step{}, w.going...), w.due...) }

// look takes a snapshot that the cluster's own API has confirmed, and that shows no outage.
func (w *Sweep) look(ctx context.Context) (err error) {
	var wanted []Departure
	for _, step := range w.due {
		wanted = append(wanted, step.departure)
	}
	if w.seen, err = w.cluster.settled(ctx, false, func(s Snapshot) string { return firstMissing(s, wanted) }); err != nil {
		return err
	}
	if w.seen.Stale != nil && w.seen.provisioned() {
		return Facts{WhyStale: w.seen.Stale.Error()}.awaitFresh()
	}
	return w.rules.refuseOutage(w.seen)
}

// begin makes a step of every node that is not up. Of those that are leaving already, it takes the ones that a sweep may have deleted.
func (w *Sweep) begin() {
	s, run := w.seen, newRunID()
	for _, n := range s.Nodes {
		wasSwept := !n.Server() && !n.Pooled() && !reports(n) && (n.Departing || w.rules.selects(n))
		if s.ready(n) != No || s.stageOf(n) == Leaving && !(n.Removing() && wasSwept) {
			continue
		}
		w.due = append(w.due, Step{
			NodeName: n.Name(), Machine: n.Machine, Roles: n.Roles(), State: n.State, DownSeconds: int(s.downFor(n).Seconds()),
			departure: Departure{Node: n, Host: run, Verb: lease.Remove}, terms: Terms{OnlyIfDown: true, GoneFor: w.rules.GoneFor}, before: s,
		})
	}
}

// narrow judges each node that is due on the latest snapshot. One that may not go, or is not shown to be free to, is kept.
// Only a token that cannot delete is an error.
func (w *Sweep) narrow() error {
	var due []Step
	whole := w.seen.outlook()
	for _, step := range w.due {
		now := w.seen.find(step.Node())
		if now == nil || now.Removing() {
			w.going = append(w.going, step)
			continue
		}
		err := w.rules.whyKept(whole, *now)
		if err == nil {
			err = step.judge(whole, *now)
		}
		switch {
		case err == nil:
			step.departure.Node = *now
			due = append(due, step)
		case fault.KindOf(err) == fault.Rejected:
			return err
		default:
			kept := Kept{NodeName: step.NodeName, Machine: step.Machine, Reason: fault.ReasonOf(err), Why: err.Error()}
			if wait, isWait := errors.AsType[retry.Wait](err); isWait {
				kept.Reason = wait.Reason
			}
			w.Kept = append(w.Kept, kept)
		}
	}
	w.due = due
	return nil
}

// weigh reads what data is on the nodes that are due, and keeps those that hold the only copy of a volume.
func (w *Sweep) weigh(ctx context.Context) error {
	if err := w.cluster.noteLosses(ctx, w.seen.outlook(), w.due); err != nil {
		return err
	}
	return w.narrow()
}

// Run deletes the nodes, and returns once they are gone and the cluster is well. It gathers all proof again first.
func (w *Sweep) Run(ctx context.Context) error {
	steps := w.Steps()
	if len(steps) == 0 {
		return nil
	}
	// The lock's holder is the last step's node, which is due if any is.
	holder := w.cluster.newRemoval(steps[len(steps)-1])
	defer holder.lock.close(ctx)
	err := w.cluster.poll(ctx, awaitContents, func() error {
		if err := w.admit(ctx, holder); err != nil {
			// No lock is kept while waiting, because the run that is waited for may need it.
			holder.lock.drop(ctx)
			return err
		}
		return w.deleteDue(ctx)
	})
	w.cluster.tellDeleted(ctx, NodesOf(w.going))
	if err != nil || len(w.going) == 0 {
		return err
	}
	return w.cluster.newBatch(w.going).awaitRecovery(ctx)
}

// admit returns once all that is due has been judged on fresh facts. If few workers are left, that is under the cluster's lock.
func (w *Sweep) admit(ctx context.Context, holder *removal) (err error) {
	for isNew := true; isNew && len(w.due) > 0; {
		if err := w.look(ctx); err != nil {
			return err
		}
		if err := w.narrow(); err != nil {
			return err
		}
		var want Locks
		if len(w.due) > 0 && w.seen.outlook().hasFewWorkers() {
			want.ClusterID = w.cluster.Info.ID
		}
		holder.seen = w.seen
		if isNew, err = holder.lock.takeOrDrop(ctx, want, holder.claimant()); err != nil {
			return err
		}
	}
	return w.weigh(ctx)
}

// deleteDue deletes the nodes that are due, several at a time. After an error, the next try begins by judging the rest again.
func (w *Sweep) deleteDue(ctx context.Context) error {
	api, err := w.cluster.API(ctx)
	if err != nil {
		return err
	}
	var deleted, due []Step
	for i, failure := range inParallel(len(w.due), func(i int) error { return w.delete(ctx, api, w.due[i].Node()) }) {
		if failure == nil {
			deleted = append(deleted, w.due[i])
			continue
		}
		if due = append(due, w.due[i]); !errors.Is(failure, errNotTried) {
			err = cmp.Or(err, failure)
		}
	}
	w.going, w.due = append(deleted, w.going...), due
	return err
}

// delete asks for the Node of that name once more, and deletes the node only if that Node is still absent, or has not been heard from.
func (w *Sweep) delete(ctx context.Context, api rancher.Client, n rancher.Node) error {
	now, err := api.Kube(w.cluster.Info).NodeIfAny(ctx, n.Name())
	if err != nil {
		return err
	}
	if now != nil && (n.Kube == nil || now.Metadata.UID != n.Kube.Metadata.UID || !now.Silent() || !now.Heard().Equal(n.Kube.Heard())) {
		return awaitStillDown(n.Name())
	}
	w.cluster.Log.Infof("deleting the node %s in Rancher", n.Name())
	return api.Delete(ctx, w.cluster.Info, n)
}
