package cluster

import (
	"context"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration/rancher"
)

const reasonBeingRemoved fault.Reason = "node-being-removed"

var recovery = retry.Wait{
	Reason: "cluster-recovering", What: "the cluster to stay healthy",
	Remedy: "Look at the cluster in Rancher, then run nodegate again to go on waiting.",
}

// mayEmptyCluster reports whether the node may be the last of a cluster that never came up, so that an empty list is an answer.
func (r *removal) mayEmptyCluster() bool {
	return !r.step.before.provisioned() && (r.deleteSent || r.step.departure.Gone || r.step.departure.Node.Removing())
}

// awaitRecovery returns once every member is gone, and the cluster has been well for the settle time.
// One look is not enough, since a cluster stays "active" for a moment before Rancher starts to work on it.
func (b *batch) awaitRecovery(ctx context.Context) error {
	well, before := retry.Patience{Limit: b.Timing().Absence}, b.first().step.before
	return b.poll(ctx, recovery, func() error {
		seen, err := b.Look(ctx)
		if err == nil {
			err = b.awaitAllGone(ctx, seen)
		}
		if err == nil && before.provisioned() && slices.ContainsFunc(b.members, (*removal).changesCluster) {
			if why := seen.whyUnwell(before); why != "" {
				err = retry.Wait{Reason: recovery.Reason, What: "the cluster to be healthy again (" + why + ")"}
			}
		}
		if err != nil {
			well.Reset()
			return err
		}
		if !well.Lasted() {
			return recovery
		}
		return nil
	})
}

// awaitAllGone shows a snapshot to every member, and returns the wait of the first that is not gone.
func (b *batch) awaitAllGone(ctx context.Context, seen Snapshot) (wait error) {
	blank := seen.blank(slices.ContainsFunc(b.members, (*removal).mayEmptyCluster))
	for _, r := range b.members {
		r.seen = seen
		if err := r.awaitGone(ctx, blank); err != nil && (wait == nil || fault.Final(err)) {
			wait = b.name(r, err)
		}
	}
	return wait
}

// changesCluster reports whether the cluster has anything to recover from. A host on which Kubernetes never started gives it nothing.
func (r *removal) changesCluster() bool { return !r.node.Pending() || r.step.departure.Started != No }

// awaitGone returns a retry.Wait unless the latest snapshot shows the node gone. blank means that the snapshot shows nothing.
// A Machine whose Node was never Ready leaves that Node behind, so this deletes it, which also removes its etcd member.
func (r *removal) awaitGone(ctx context.Context, blank bool) error {
	node, err := r.seen.follow(r.node)
	if err != nil {
		return err
	}
	if blank || node == nil || node.MachineStatus != nil || node.Kube == nil || r.Info.RKE != nil {
		r.orphaned.Reset()
	} else if r.orphaned.Lasted() {
		api, err := r.API(ctx)
		if err == nil {
			err = api.Kube(r.Info).DeleteNode(ctx, node.Kube)
		}
		if err != nil {
			return err
		}
	}
	switch {
	case blank:
		return nodeList
	case node != nil:
		return r.awaitRemoval(*node)
	}
	return nil
}

// awaitRemoval returns the wait for a node that has been deleted and is still listed.
func (r *removal) awaitRemoval(now rancher.Node) retry.Wait {
	// The message says what holds Cluster API's own drain up, such as a disruption budget.
	wait := retry.Wait{Reason: reasonBeingRemoved, What: strings.TrimSuffix("Rancher to remove the node: "+now.TransitioningMessage, ": ")}
	if r.Info.RKE != nil {
		wait.Remedy = "If its host was destroyed first, run \"nodegate repair ghost-node --node " + r.node.Name() + "\", and then this command again."
	}
	return wait
}

// whyUnwell says how a cluster is worse off than before a removal, or returns nothing. What was wrong before is not waited for.
func (s Snapshot) whyUnwell(before Snapshot) string {
	if s.Stale != nil {
		return "its API does not answer: " + s.Stale.Error()
	}
	for _, n := range s.Nodes.Where(rancher.Node.Server) {
		earlier := before.find(n)
		if earlier == nil || n.Removing() || n.Kube.Mark() != nil {
			continue
		}
		was, is := before.member(*earlier), s.member(n)
		for _, name := range []string{role.Etcd, role.ControlPlane} {
			if was.serves(name) == Yes && is.serves(name) != Yes {
				return is.Name + " is not well: " + is.Note
			}
		}
	}
	// Any node that is down, or waits for its turn, keeps the cluster from being active. So does the loss of its last, dead worker.
	explained := len(s.Nodes.With(role.Worker)) == 0 ||
		slices.ContainsFunc(s.Nodes, func(n rancher.Node) bool { return !n.Healthy() || s.waitingFor(n) != "" })
	if s.Cluster.State != "active" && before.Cluster.State == "active" && !explained {
		return strings.TrimSuffix("it is "+s.Cluster.State+": "+s.Cluster.TransitioningMessage, ": ")
	}
	return ""
}
