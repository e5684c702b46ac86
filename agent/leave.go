package agent

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hoststate"
	"github.com/nodegate/nodegate/internal/lookup"
	"github.com/nodegate/nodegate/internal/serverurl"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// Departure is what Leave did, or would do.
type Departure struct {
	NodeName   string               `json:"nodeName"`
	Cluster    string               `json:"cluster"`
	Evidence   []hoststate.Evidence `json:"evidence,omitempty"`
	DryRun     bool                 `json:"dryRun"`
	Cleanup    []cleanup.Step       `json:"cleanup"`
	Quarantine string               `json:"quarantine,omitempty"`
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
	result := &Departure{NodeName: r.node.Name, Cluster: r.cluster.Name, Evidence: r.result.Evidence, DryRun: r.DryRun, Cleanup: append([]cleanup.Step{}, steps...)}
	me, err := r.admitToLeave(ctx)
	if err != nil {
		return nil, err
	}
	if r.DryRun {
		return result, nil
	}
	identity := hoststate.NodeIdentity(r.host)
	shown := r.ConfirmLeave != nil && (me != nil || cleanup.Changes(steps))
	if shown {
		if err := r.ConfirmLeave(result); err != nil {
			return nil, err
		}
		if err := r.takeInventory(ctx); err != nil {
			return nil, err
		}
		if !slices.Equal(identity, hoststate.NodeIdentity(r.host)) {
			return nil, fault.New(fault.Refused, "the host's node changed while leave was waiting for an answer").Fix("Run leave again.")
		}
	}
	if me != nil {
		if err := r.removeNode(ctx, *me); err != nil {
			return nil, err
		}
	}
	// A boot in between may have marked the host as left before the cluster had recovered.
	if join := r.state.Join; !join.Left || join.EtcdSlot != "" {
		if err := r.awaitClusterWithoutUs(ctx); err != nil {
			return nil, err
		}
	}
	err = r.commit(func(s *state.State) {
		if s.Join.Leaving, s.Join.Left = true, true; s.Join.Departed == nil {
			s.Join.Departed = identity
		}
	})
	if err != nil {
		return nil, err
	}
	if err := r.releaseEtcdSlot(ctx); err != nil {
		return nil, err
	}
	if err := r.awaitInventory(ctx); err != nil {
		return nil, err
	}
	q := r.savedJoinInquiry()
	if r.found(q.Decide(ctx)); r.decision.Action != hoststate.Wipe {
		return nil, r.refusal()
	}
	if steps, err = cleanup.Plan(ctx, r.host); err != nil {
		return nil, err
	}
	if shown {
		// Rancher starts containers of its own while it takes a node out. Anything else that is new was not agreed to.
		steps = append(result.Cleanup, slices.DeleteFunc(steps, func(s cleanup.Step) bool { return s.Action != "remove-container" })...)
	}
	err = r.runCleanup(ctx, q, steps)
	result.Quarantine = r.result.Quarantine
	return result, err
}

// admitToLeave returns this host's node, or nil if an earlier run has deleted it.
func (r *run) admitToLeave(ctx context.Context) (*rancherapi.Node, error) {
	if r.state.Join.Left {
		return nil, nil
	}
	me, others, err := r.findSelfSettled(ctx)
	switch join := r.state.Join; {
	case err != nil:
		return nil, err
	case me == nil && !join.Leaving:
		return nil, fault.New(fault.Refused, "the cluster %s does not list this host, %s", r.cluster.Name, r.node.Name).
			Fix("If it was deleted, use: nodegate clean. If it registered with an address that is not its own, give that as --address.")
	case me == nil:
		return nil, nil
	case me.Removing():
		return nil, r.commit(func(s *state.State) {
			s.Join.Leaving, s.Join.Deleted, s.Join.Departed = true, true, hoststate.NodeIdentity(r.host)
		})
	}
	if err := r.mayLeave(*me, others); err != nil {
		return nil, r.stay(ctx, err)
	}
	return me, nil
}

func (r *run) beginLeaving() error {
	return r.commit(func(s *state.State) { s.Join.Leaving, s.Join.Departed = true, hoststate.NodeIdentity(r.host) })
}

// savedJoinInquiry judges the host by its saved join, whose cluster Rancher's API is then asked about.
// That needs no join token, which may have expired.
func (r *run) savedJoinInquiry() hoststate.Inquiry {
	q := r.inquiry(hoststate.Leave)
	q.Join.SameCommand, q.Command.Server, q.Plan = true, "", nil
	return q
}

// identifyMember finds the cluster and the name, also of a host that a person joined.
func (r *run) identifyMember(ctx context.Context) error {
	if err := r.takeInventory(ctx); err != nil {
		return err
	}
	if r.cloned() {
		return fault.New(fault.Refused, "this host is a clone, or has new hardware, so its saved join may be another host's").Fix("Delete the node in Rancher yourself.")
	}
	if join := r.state.Join; join != nil && join.Attempted && r.sameServer(join) && cmp.Or(join.ClusterID, r.Settings.Cluster) != "" {
		return r.identifyByState(ctx, join)
	}
	if err := r.reachCluster(ctx, nil); err != nil {
		return err
	}
	if err := r.findClusterOrFail(ctx); err != nil {
		return err
	}
	q := r.inquiry(hoststate.Leave)
	q.Join = nil
	if r.found(q.Decide(ctx)); r.decision.Action != hoststate.Remove {
		return r.refusal()
	}
	r.node = registration.Node{Name: r.decision.Verdict.NodeName()}
	if err := r.refuseOtherName(); err != nil {
		return err
	}
	join := r.memberJoin(r.node)
	return r.commit(func(s *state.State) { s.Join = join })
}

// refuseOtherName keeps an operator who names a dead node from removing the live one that they are logged in to.
func (r *run) refuseOtherName() error {
	named := r.Settings.FixedNodeName()
	if named == "" || strings.EqualFold(named, r.node.Name) || strings.EqualFold(named, hoststate.CertifiedName(r.host)) {
		return nil
	}
	return fault.New(fault.Refused, "leave removes only the host that it runs on, which is %s, and the node name is set to %s", r.node.Name, named).
		Fix("Run leave on " + named + ", or delete that node in Rancher. To remove this host, give --node-name " + r.node.Name + ".")
}

// identifyByState refuses settings that name another cluster than the one that the host joined.
func (r *run) identifyByState(ctx context.Context, join *state.Join) error {
	r.node, r.clusterID = join.Node, join.ClusterID
	if err := r.refuseOtherName(); err != nil {
		return err
	}
	if r.found(r.savedJoinInquiry().Decide(ctx)); r.decision.Action == hoststate.Refuse {
		return r.refusal()
	}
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
	// A person may since have joined the host to another RKE1 cluster, whose node the cleanup would destroy.
	for _, agent := range r.host.Agents {
		if !agent.System || agent.Token == "" || !serverurl.Same(agent.Server, r.Settings.Server) {
			continue
		}
		if answer, _ := lookup.Func(r.lookup).Cluster(ctx, agent.Token); answer.ClusterID != "" && answer.ClusterID != r.cluster.ID {
			return fault.New(fault.Refused, "nodegate joined this host to the cluster %s, and it now runs in %s", r.cluster.Name, answer.ClusterID).
				Fix("Run join with that cluster's command, which changes nothing on a member, and then leave.")
		}
	}
	return nil
}
