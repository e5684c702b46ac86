package agent

import (
	"context"
	"slices"

	"github.com/nodegate/nodegate/agent/internal/removal"
	"github.com/nodegate/nodegate/agent/internal/reports"
	"github.com/nodegate/nodegate/agent/internal/target"
	"github.com/nodegate/nodegate/agent/internal/wipe"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hoststate"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/report"
	"github.com/nodegate/nodegate/preflight/cleanup"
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
	return LeaveOnceConfirmed(ctx, o, nil)
}

// LeaveOnceConfirmed is like Leave, but first shows confirm what it is about to do, and stops if that returns an error.
// A nil confirm accepts anything.
func LeaveOnceConfirmed(ctx context.Context, o Options, confirm func(*Departure) error) (*Departure, error) {
	if err := target.NeedAPIToken(o.Settings); err != nil {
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
	steps, err := cleanup.Plan(ctx, m.host)
	if err != nil {
		return nil, err
	}
	result := &Departure{
		NodeName: m.node.Name, Cluster: m.target.Cluster.Name, Evidence: m.evidence, DryRun: s.options.DryRun, Cleanup: append([]cleanup.Step{}, steps...),
	}
	r := s.removalOf(m)
	node, err := r.Admit(ctx)
	if err != nil {
		return nil, err
	}
	if s.options.DryRun {
		return result, nil
	}
	var agreed []cleanup.Step
	if confirm != nil && (node != nil || cleanup.Changes(steps)) {
		if err := confirm(result); err != nil {
			return nil, err
		}
		if err := s.requireSameNode(ctx, r.Identity); err != nil {
			return nil, err
		}
		agreed = result.Cleanup
	}
	if err := s.takeOut(ctx, r, node); err != nil {
		return nil, err
	}
	reporter := reports.Start(s.options.Settings, s.options.Version, report.JoinPace(), s.log)
	defer reporter.Close(false)
	reporter.Left(s.ledger)
	result.Quarantine, err = s.cleanAfterLeave(ctx, m.target, agreed)
	return result, err
}

func (s *session) removalOf(m member) removal.Removal {
	return removal.Removal{
		Target: m.target, Ledger: s.ledger, Slots: s.slots(m.target), Log: s.log, DryRun: s.options.DryRun,
		IsNode: s.isSelf(m.target, m.host, m.node), Identity: hoststate.NodeIdentity(m.host),
		Rules: removal.Rules{
			KubernetesHasRun: m.host.Has(inventory.Kubelet) || m.host.Distribution() != "" || m.host.HasEtcdData(),
			HasEtcdData:      m.host.HasEtcdData(),
			LeaseMissing:     s.ledger.Join().Leased && !m.target.Settings.Lease.Enabled(),
			Force:            s.options.ForceLeave,
		},
	}
}

// requireSameNode makes sure that the host is still the node that the operator was shown.
func (s *session) requireSameNode(ctx context.Context, identity []string) error {
	host, err := s.survey.Inventory(ctx)
	if err != nil {
		return err
	}
	if !slices.Equal(identity, hoststate.NodeIdentity(host)) {
		return fault.Refused.New("host-changed", "the host's node changed while leave was waiting for an answer").Fix("Run leave again.")
	}
	return nil
}

// takeOut removes the node, unless it is nil, and saves the host as left once the cluster has recovered.
func (s *session) takeOut(ctx context.Context, r removal.Removal, node *rancherapi.Node) error {
	if node != nil {
		if err := r.Remove(ctx, *node); err != nil {
			return err
		}
	}
	// A boot between two runs of leave may have marked the host as left before the cluster had recovered.
	// The etcd slot is then still held.
	if join := s.ledger.Join(); !join.Left || join.EtcdSlot != "" {
		if err := r.AwaitRecovery(ctx); err != nil {
			return err
		}
	}
	if err := s.ledger.FinishLeaving(r.Identity); err != nil {
		return err
	}
	return r.Slots.ReleaseEtcd(ctx)
}

// cleanAfterLeave cleans a host whose node has been removed. agreed is the plan that the operator saw, or nil if none was shown.
func (s *session) cleanAfterLeave(ctx context.Context, t target.Target, agreed []cleanup.Step) (quarantine string, err error) {
	host, err := s.survey.SettledInventory(ctx)
	if err != nil {
		return "", err
	}
	q := s.savedJoinInquiry(t, host)
	j := s.announce(q.Decide(ctx))
	if j.Action != hoststate.Wipe {
		return "", j.Refusal
	}
	steps, err := cleanup.Plan(ctx, host)
	if err != nil {
		return "", err
	}
	if agreed != nil {
		// Rancher starts containers of its own while it takes a node out. Anything else that is new was not agreed to.
		steps = slices.Concat(agreed, slices.DeleteFunc(steps, func(s cleanup.Step) bool { return s.Action != "remove-container" }))
	}
	return s.wiper(t).Run(ctx, wipe.Order{Inquiry: q, Decision: j.Decision, Plan: steps})
}
