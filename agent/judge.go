package agent

import (
	"context"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// caseFor returns the classifier's view of a host for one verb. host may be nil.
func (s *session) caseFor(verb hoststate.Verb, t cluster.Target, found *inventory.Host) host.Case {
	o := s.options
	intent := hoststate.Intent{Verb: verb, NeverClean: o.Settings.Cleanup == config.CleanupNever, Rejoin: o.Rejoin, Image: !o.Settings.Root.Live()}
	if o.Force {
		intent.Force = hoststate.ForceFlag
	} else if o.Settings.Cleanup == config.CleanupForce {
		intent.Force = hoststate.ForceKey
	}
	return host.Case{Target: t, Ledger: s.ledger, Host: found, Intent: intent}
}

// inventoryToClean takes the inventory for a command that may clean the host. A dry run does not wait for Rancher's own cleaner.
func (s *session) inventoryToClean(ctx context.Context) (*inventory.Host, error) {
	if s.options.DryRun {
		return s.survey.Inventory(ctx)
	}
	return s.survey.SettledInventory(ctx)
}

// judgement is a decision, with its grounds in the form in which results show them. They are redacted.
type judgement struct {
	hoststate.Decision
	state    preflight.State
	reason   string
	evidence []hoststate.Evidence
}

// announce logs a decision, and makes its host state the run's.
func (s *session) announce(d hoststate.Decision) judgement {
	v := d.Verdict
	j := judgement{Decision: d, state: preflight.State(v.State), reason: s.status.Redact(v.Reason), evidence: v.Facts.Evidence()}
	for i := range j.evidence {
		j.evidence[i].Source = s.status.Redact(j.evidence[i].Source)
	}
	s.status.SetHostState(j.state)
	s.log.Infof("host state: %s (%s)", j.state, j.reason)
	return j
}

// refusal returns the decision's refusal, if any, and points to move where that fits. A refused dry run prints no result, so it logs the evidence.
func (s *session) refusal(t cluster.Target, j judgement) error {
	if j.Refusal != nil && s.options.DryRun {
		for _, e := range j.evidence {
			s.log.Infof("evidence: %s", e)
		}
	}
	if j.state == preflight.Foreign && j.Verdict.Facts.Containers.Yes() && t.Traits().UsesPlan && j.Refusal != nil {
		return fault.Refused.New(fault.ReasonOf(j.Refusal), "%w", j.Refusal).
			Fix("To move a live RKE1 node to this cluster safely, run: nodegate move. Otherwise: " + fault.RemedyOf(j.Refusal))
	}
	return j.Refusal
}
