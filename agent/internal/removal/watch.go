package removal

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/agent/internal/method"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/role"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

const (
	reasonRecovering   fault.Reason = "cluster-recovering"
	reasonBeingRemoved fault.Reason = "node-being-removed"
)

var (
	nodeList = retry.Wait{
		Reason: "node-list-empty", What: "Rancher to list the cluster's nodes",
		Remedy: "See that the API token's user can list the cluster's nodes and Machines, then run nodegate again.",
	}
	recovery = retry.Wait{
		Reason: reasonRecovering, What: "the cluster to stay healthy",
		Remedy: "Look at the cluster in Rancher, then run nodegate again to go on waiting.",
	}
)

// settledNodes lists the nodes, but does not trust a list that is empty or short for a moment, as it is while Rancher's
// cache is cold. It waits while the list is blank, and believes that the node is missing only once that has lasted.
func (r Removal) settledNodes(ctx context.Context) (node *rancherapi.Node, others rancherapi.Nodes, err error) {
	timing := r.Target.Timing()
	missing := retry.Patience{Limit: timing.Absence}
	err = timing.Polling().Until(ctx, nil, nodeList, func() (err error) {
		node, others, err = r.Target.Nodes(ctx, r.IsNode)
		switch {
		case err != nil:
			return err
		case r.isBlank(node, others):
			missing.Reset()
			return nodeList
		case (node == nil || node.Departing) && !missing.Lasted():
			return retry.Wait{Reason: "confirming-removal", What: "Rancher to confirm that it no longer lists this host"}
		}
		return nil
	})
	return node, others, err
}

func (r Removal) hasMachines() bool { return method.Of(r.Target.Cluster).Traits().UsesPlan }

// isBlank reports whether one of Rancher's lists came back empty. That is an answer only for the last node of a cluster
// that never came up, once Rancher has accepted its deletion.
func (r Removal) isBlank(node *rancherapi.Node, others rancherapi.Nodes) bool {
	all := others
	if node != nil {
		all = append(rancherapi.Nodes{*node}, others...)
	}
	if len(all) == 0 {
		return !r.Ledger.Join().Deleted || r.Rules.KubernetesHasRun
	}
	hasRecord := func(n rancherapi.Node) bool { return n.ID != "" && !n.Departing }
	if !r.hasMachines() {
		return !slices.ContainsFunc(all, hasRecord)
	}
	hasMachine := func(n rancherapi.Node) bool { return n.Machine != "" }
	allPending := len(all.Where(func(n rancherapi.Node) bool { return n.Pending() || n.Removing() })) == len(all)
	return !slices.ContainsFunc(all, hasMachine) || !slices.ContainsFunc(all, hasRecord) && !allPending
}

// AwaitRecovery returns once the node is gone and the cluster has been healthy for the settle time.
// One look is not enough, since a cluster stays "active" for a moment before Rancher starts to work on it.
func (r Removal) AwaitRecovery(ctx context.Context) error {
	timing := r.Target.Timing()
	healthy := retry.Patience{Limit: timing.Absence}
	return timing.Polling().Until(ctx, nil, recovery, func() error {
		if err := r.recovered(ctx); err != nil {
			healthy.Reset()
			return err
		}
		if !healthy.Lasted() {
			return recovery
		}
		return nil
	})
}

// recovered looks once, and returns a retry.Wait unless the node is gone and the cluster is healthy.
func (r Removal) recovered(ctx context.Context) error {
	node, others, err := r.Target.Nodes(ctx, r.IsNode)
	if err != nil {
		return err
	}
	api, err := r.Target.API(ctx)
	if err != nil {
		return err
	}
	cluster, err := api.Find(ctx, r.Target.Cluster.ID)
	// Machines that wait for our etcd slot keep the cluster from being active, so they must not be waited for.
	onlyQueued := r.hasMachines() && len(others.With(role.Etcd).Where(rancherapi.Node.Pending)) > 0 && len(others.InTheWay()) == 0
	switch {
	case err != nil:
		return err
	case r.isBlank(node, others):
		return nodeList
	case node != nil:
		return retry.Wait{Reason: reasonBeingRemoved, What: "Rancher to remove the node"}
	case !r.Rules.KubernetesHasRun:
		// The cluster may never have been healthy.
		return nil
	case cluster.State != "active" && !onlyQueued:
		return r.judgeUnwell(cluster, others)
	}
	return nil
}

// judgeUnwell decides whether a cluster that is not active is still recovering from this removal. It is not if the only nodes
// that are unwell are ones that a removal cannot have harmed: those that were down before, and those that run no etcd or API server.
func (r Removal) judgeUnwell(cluster *rancherapi.Cluster, others rancherapi.Nodes) error {
	unwell := others.Where(func(n rancherapi.Node) bool { return !n.Healthy() })
	mayBeOurs := unwell.Where(func(n rancherapi.Node) bool { return takesSlot(n) && !slices.Contains(r.AlreadyDown, n.Name()) })
	what := "the cluster to be healthy again (it is " + cluster.State
	switch {
	case len(mayBeOurs) > 0:
		what += fmt.Sprintf(", and %s is %s", mayBeOurs[0].Name(), strings.TrimSuffix(mayBeOurs[0].State+": "+mayBeOurs[0].TransitioningMessage, ": "))
	case len(unwell) > 0:
		return nil
	}
	return retry.Wait{Reason: reasonRecovering, What: what + ")"}
}
