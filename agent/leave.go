//go:build linux

package agent

import (
	"context"
	"slices"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/state"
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
	return fault.Unseen(d.DryRun || d.done, "the node is out of its cluster")
}

// Leave takes this node out of its cluster in the safe order, and cleans the host. It first shows confirm what it is about
// to do, and stops if that returns an error. A nil confirm accepts anything. After a crash it is simply called again.
func Leave(ctx context.Context, o Options, confirm func(*Departure) error) (*Departure, error) {
	if err := cluster.NeedAPIToken(o.Settings); err != nil {
		return nil, err
	}
	return onHost(ctx, o, host.Exclusive, func(ctx context.Context, h *host.Host, t *cluster.Target) (*Departure, error) {
		m := &member{options: o, host: h, target: t}
		if err := m.identify(ctx); err != nil {
			return nil, err
		}
		result, removals, err := m.plan(ctx)
		if err == nil {
			err = h.Change(func() error { return m.leave(ctx, result, removals, confirm) })
		}
		if err != nil {
			return nil, err
		}
		return result, h.Change(h.RebootDue)
	})
}

// plan works out the removal of the node, and the cleanup after it.
func (m *member) plan(ctx context.Context) (*Departure, []cluster.Step, error) {
	// Plan the cleanup first, so that the node is not deleted unless the host can then be cleaned.
	m.found.Departed = true
	steps, err := cleanup.Plan(ctx, m.found)
	if err != nil {
		return nil, nil, err
	}
	removals, err := m.planDeparture(ctx)
	result := &Departure{
		NodeName: m.join.Node.Name, Cluster: m.cluster.Info.Name, Evidence: m.evidence, DryRun: m.host.DryRun, Cleanup: append([]cleanup.Step{}, steps...),
	}
	for _, removal := range removals {
		result.NodeID, result.Losses = removal.Node().Key(), removal.Losses
	}
	return result, removals, err
}

// leave carries the plan out, once confirm has accepted it.
func (m *member) leave(ctx context.Context, d *Departure, removals []cluster.Step, confirm func(*Departure) error) (err error) {
	var agreed []cleanup.Step
	if confirm != nil && (d.NodeID != "" || cleanup.Changes(d.Cleanup)) {
		if err := confirm(d); err != nil {
			return err
		}
		if err := m.requireSameNode(ctx); err != nil {
			return err
		}
		agreed = d.Cleanup
	}
	for _, removal := range removals {
		if err := m.cluster.Remove(ctx, removal); err != nil {
			return err
		}
	}
	// A boot may have found the node gone and marked the host as left, in which case there was no removal to record this.
	if err := m.host.Ledger.Commit(state.FinishLeaving(hoststate.NodeIdentity(m.found))); err != nil {
		return err
	}
	reporter := fleet.StartReporter(m.options.Settings, m.options.Version, fleet.JoinPace(), m.host.Log)
	defer reporter.Close(false)
	reporter.Left(m.host.Ledger)
	d.Quarantine, err = m.clean(ctx, agreed)
	d.done = err == nil
	return err
}

// requireSameNode makes sure that the host is still the node that the operator was shown.
func (m *member) requireSameNode(ctx context.Context) error {
	now, err := m.host.Inventory(ctx)
	if err != nil {
		return err
	}
	if !slices.Equal(hoststate.NodeIdentity(m.found), hoststate.NodeIdentity(now)) {
		return fault.Refused.New("host-changed", "the host's node changed while leave was waiting for an answer").Fix("Run leave again.")
	}
	return nil
}

// clean cleans a host whose node has been removed. agreed is the plan that was shown, or nil if nobody was asked.
func (m *member) clean(ctx context.Context, agreed []cleanup.Step) (quarantine string, err error) {
	found, err := m.host.SettledInventory(ctx)
	if err != nil {
		return "", err
	}
	found.Departed = true
	q := m.savedJoinInquiry(found)
	d := q.Decide(ctx)
	if _, refusal := m.host.Announce(d); d.Action != hoststate.Wipe {
		return "", refusal
	}
	steps, err := cleanup.Plan(ctx, found)
	if err != nil {
		return "", err
	}
	if agreed != nil {
		// Rancher starts containers of its own while it takes a node out. Anything else that is new was not agreed to.
		steps = slices.Concat(agreed, slices.DeleteFunc(steps, func(s cleanup.Step) bool { return s.Action != "remove-container" }))
	}
	return m.host.Wipe(ctx, host.Order{Inquiry: q, Decision: d, Plan: steps, ReleaseEtcd: slotsOf(m.host, m.target).ReleaseEtcd})
}
