package agent

import (
	"context"
	"slices"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/preflight/hoststate"
)

// Departure is what Leave did, or would do.
type Departure struct {
	NodeName string `json:"nodeName"`
	// NodeID is the name by which remove finds this host's node and no other: its Machine's, or on RKE1 its id.
	// It is empty if the cluster no longer lists the node.
	NodeID   string               `json:"nodeId"`
	Cluster  string               `json:"cluster"`
	Evidence []hoststate.Evidence `json:"evidence,omitempty"`
	DryRun   bool                 `json:"dryRun"`
	cluster.Losses
	Cleanup    []cleanup.Step `json:"cleanup"`
	Quarantine string         `json:"quarantine,omitempty"`

	// done is set once the node has been seen to be out of its cluster, and the host to be clean.
	done bool
}

// Unmet returns an error unless the host has left, or only the plan was asked for.
func (d *Departure) Unmet() error {
	return unseen(d.DryRun || d.done, "the node is out of its cluster")
}

// Leave takes this node out of its cluster in the safe order, and cleans the host. It first shows confirm what it is about
// to do, and stops if that returns an error. A nil confirm accepts anything. After a crash it is simply called again.
func Leave(ctx context.Context, o Options, confirm func(*Departure) error) (*Departure, error) {
	if err := cluster.NeedAPIToken(o.Settings); err != nil {
		return nil, err
	}
	return withSession(ctx, o, exclusive, func(ctx context.Context, s *session) (*Departure, error) { return s.leave(ctx, confirm) })
}

func (s *session) leave(ctx context.Context, confirm func(*Departure) error) (*Departure, error) {
	m, err := s.identifyMember(ctx)
	if err != nil {
		return nil, err
	}
	// Plan the cleanup first, so that the node is not deleted unless the host can then be cleaned.
	m.host.Departed = true
	steps, err := cleanup.Plan(ctx, m.host)
	if err != nil {
		return nil, err
	}
	removals, err := s.planDeparture(ctx, m)
	if err != nil {
		return nil, err
	}
	result := &Departure{
		NodeName: m.join.Node.Name, Cluster: m.cluster.Info.Name, Evidence: m.evidence, DryRun: s.options.DryRun, Cleanup: append([]cleanup.Step{}, steps...),
	}
	for _, removal := range removals {
		result.NodeID, result.Losses = removal.Node().Key(), removal.Losses
	}
	if s.options.DryRun {
		return result, nil
	}
	var agreed []cleanup.Step
	if confirm != nil && (result.NodeID != "" || cleanup.Changes(steps)) {
		if err := confirm(result); err != nil {
			return nil, err
		}
		if err := s.requireSameNode(ctx, m); err != nil {
			return nil, err
		}
		agreed = result.Cleanup
	}
	for _, removal := range removals {
		if err := m.cluster.Remove(ctx, removal); err != nil {
			return nil, err
		}
	}
	// A boot may have found the node gone and marked the host as left, in which case there was no removal to record this.
	if err := s.ledger.FinishLeaving(hoststate.NodeIdentity(m.host)); err != nil {
		return nil, err
	}
	reporter := fleet.StartReporter(s.options.Settings, s.options.Version, fleet.JoinPace(), s.log)
	defer reporter.Close(false)
	reporter.Left(s.ledger)
	if result.Quarantine, err = s.cleanAfterLeave(ctx, m.target, agreed); err != nil {
		return nil, err
	}
	result.done = true
	return result, host.RebootDue(s.ledger)
}

// requireSameNode makes sure that the host is still the node that the operator was shown.
func (s *session) requireSameNode(ctx context.Context, m member) error {
	host, err := s.survey.Inventory(ctx)
	if err != nil {
		return err
	}
	if !slices.Equal(hoststate.NodeIdentity(m.host), hoststate.NodeIdentity(host)) {
		return fault.Refused.New("host-changed", "the host's node changed while leave was waiting for an answer").Fix("Run leave again.")
	}
	return nil
}

// cleanAfterLeave cleans a host whose node has been removed. agreed is the plan that was shown, or nil if nobody was asked.
func (s *session) cleanAfterLeave(ctx context.Context, t cluster.Target, agreed []cleanup.Step) (quarantine string, err error) {
	found, err := s.survey.SettledInventory(ctx)
	if err != nil {
		return "", err
	}
	found.Departed = true
	q := s.savedJoinInquiry(t, found)
	j := s.announce(q.Decide(ctx))
	if j.Action != hoststate.Wipe {
		return "", j.Refusal
	}
	steps, err := cleanup.Plan(ctx, found)
	if err != nil {
		return "", err
	}
	if agreed != nil {
		// Rancher starts containers of its own while it takes a node out. Anything else that is new was not agreed to.
		steps = slices.Concat(agreed, slices.DeleteFunc(steps, func(s cleanup.Step) bool { return s.Action != "remove-container" }))
	}
	return s.wiper(t).Run(ctx, host.Order{Inquiry: q, Decision: j.Decision, Plan: steps})
}
