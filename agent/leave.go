package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/lookup"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// Departure is what Leave did, or would do.
type Departure struct {
	NodeName   string         `json:"nodeName"`
	Cluster    string         `json:"cluster"`
	DryRun     bool           `json:"dryRun"`
	Cleanup    []cleanup.Step `json:"cleanup"`
	Quarantine string         `json:"quarantine,omitempty"`
}

// Leave takes this node out of its cluster in the safe order, and cleans the host. After a crash it is simply called again.
func Leave(ctx context.Context, o Options) (*Departure, error) {
	if err := needAPIToken(o); err != nil {
		return nil, err
	}
	r, ctx, done, err := beginAside(ctx, o)
	if err != nil {
		return nil, err
	}
	defer done()
	result, err := r.leave(ctx)
	return result, r.timedOut(ctx, err)
}

func (r *run) leave(ctx context.Context) (*Departure, error) {
	if err := r.identifyMember(ctx); err != nil {
		return nil, err
	}
	// The node is not deleted unless the host can then be cleaned.
	steps, err := cleanup.Plan(ctx, r.host)
	if err != nil {
		return nil, err
	}
	result := &Departure{NodeName: r.node.Name, Cluster: r.cluster.Name, DryRun: r.DryRun, Cleanup: append([]cleanup.Step{}, steps...)}
	me, err := r.admitToLeave(ctx)
	if err != nil {
		return nil, err
	}
	if r.DryRun {
		return result, nil
	}
	join := r.state.Join
	if me != nil && !me.Removing() {
		if err := r.removeNode(ctx, *me); err != nil {
			return nil, err
		}
	}
	// A boot in between may have marked the host as left before the cluster had recovered.
	if !join.Left || join.EtcdSlot != "" {
		if err := r.awaitClusterWithoutUs(ctx); err != nil {
			return nil, err
		}
	}
	if err := r.commit(func(s *state.State) { s.Join.Leaving, s.Join.Left = true, true }); err != nil {
		return nil, err
	}
	if err := errors.Join(r.releaseEtcdSlot(ctx), r.awaitInventory(ctx)); err != nil {
		return nil, err
	}
	r.verdict = preflight.Verdict{State: preflight.Leftovers}
	err = r.runCleanup(ctx, join)
	result.Quarantine = r.result.Quarantine
	return result, err
}

// admitToLeave returns this host's node, or nil if an earlier run has deleted it.
func (r *run) admitToLeave(ctx context.Context) (*rancherapi.Node, error) {
	me, others, err := r.findSelf(ctx)
	switch join := r.state.Join; {
	case err != nil:
		return nil, err
	case me == nil && !join.Leaving && !join.Left:
		return nil, fault.New(fault.Refused, "the cluster %s does not list this host, %s", r.cluster.Name, r.node.Name).
			Fix("If it was deleted, use: nodegate clean. If it registered with an address that is not its own, give that as --address.")
	case me != nil && join.Left:
		return nil, fault.New(fault.Refused, "this host has left, so the node %s is another's", r.node.Name).Fix("Use: nodegate clean")
	case me == nil:
		return nil, nil
	case me.Removing():
		return me, r.commit(func(s *state.State) { s.Join.Leaving = true })
	}
	if err := r.mayLeave(*me, others); err != nil {
		return nil, r.stay(ctx, err)
	}
	return me, nil
}

// identifyMember finds the cluster and the name, also of a host that a person joined.
func (r *run) identifyMember(ctx context.Context) error {
	if err := r.takeInventory(ctx); err != nil {
		return err
	}
	if r.cloned() || len(r.host.Others) > 0 || r.host.RancherPod != "" {
		return fault.New(fault.Refused, "this host is a clone, or runs Rancher or another Kubernetes").Fix("Delete the node in Rancher yourself.")
	}
	if join := r.state.Join; join != nil && join.Left && r.host.Active() && !join.Leaving {
		return fault.New(fault.Refused, "the node %s has already been deleted", join.Node.Name).Fix("Use: nodegate clean")
	}
	// The saved id needs no join token, which may have expired.
	if join := r.state.Join; join != nil && join.Attempted && r.sameServer(join) && cmp.Or(join.ClusterID, r.Settings.Cluster) != "" {
		return r.identifyByState(ctx, join)
	}
	if err := r.reachCluster(ctx, nil); err != nil {
		return err
	}
	if err := r.findClusterOrFail(ctx); err != nil {
		return err
	}
	// A node of the same name is not enough to delete it by.
	r.found(r.judgeWithoutPast(ctx))
	if hasOurToken := !r.onSystemAgent() && r.newCase().Recognizes(); r.verdict.State != preflight.Member || !r.verdict.Vouched && !hasOurToken {
		return fault.New(fault.Refused, "nothing shows that this host is a node of the cluster %s (%s)", r.cluster.Name, r.verdict.Reason).
			Fix("Give the command, or the name, of the cluster that it is in.")
	}
	r.node = registration.Node{Name: r.verdict.NodeName}
	join := r.newJoin(r.node)
	join.Attempted, join.Registered, join.Joined = true, true, true
	return r.commit(func(s *state.State) { s.Join = join })
}

// identifyByState refuses settings that name another cluster than the one that the host joined.
func (r *run) identifyByState(ctx context.Context, join *state.Join) error {
	r.node, r.clusterID = join.Node, join.ClusterID
	if err := r.findClusterOrFail(ctx); err != nil {
		return err
	}
	named := r.Settings.Cluster
	if named == "" && r.Settings.Token != "" && !r.sameCommand(join) {
		// A token that the server does not know names nothing.
		answer, _ := lookup.Func(r.lookup).Cluster(ctx, r.Settings.Token)
		named = answer.ClusterID
	}
	if !slices.Contains([]string{"", r.cluster.ID, r.cluster.Name}, named) {
		return fault.New(fault.Refused, "this host joined the cluster %s, and the settings name %s", r.cluster.Name, named).Fix("Give the settings of its own cluster.")
	}
	return nil
}
