package agent

import (
	"cmp"
	"context"

	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// Cleaned is what Clean found and did, or would do.
type Cleaned struct {
	HostState  preflight.State      `json:"hostState"`
	Reason     string               `json:"reason"`
	Evidence   []hoststate.Evidence `json:"evidence,omitempty"`
	DryRun     bool                 `json:"dryRun"`
	Changed    bool                 `json:"changed"`
	Cleanup    []cleanup.Step       `json:"cleanup"`
	Quarantine string               `json:"quarantine,omitempty"`

	// clean is set once a scan has found nothing to remove.
	clean bool
	// rebootDue is set while the kernel still holds a part of the cluster.
	rebootDue error
}

// Unmet returns an error unless the host was seen to be clean, or only the plan was asked for.
// A reboot that an earlier cleanup waits for fails a dry run too, since no plan shows it.
func (c *Cleaned) Unmet() error {
	return cmp.Or(c.rebootDue, unseen(c.DryRun || c.clean, "the host is clean"))
}

// Clean runs the cleanup alone, once confirm has accepted the plan. It needs no join command,
// but only a server can show that a running cluster is gone.
func Clean(ctx context.Context, o Options, confirm func([]cleanup.Step) error) (*Cleaned, error) {
	return withSession(ctx, o, exclusive, func(ctx context.Context, s *session) (*Cleaned, error) {
		c, err := s.caseToClean(ctx)
		if err != nil {
			return nil, err
		}
		q := c.Inquiry()
		j := s.announce(q.Decide(ctx))
		if err := s.refusal(c.Target, j); err != nil {
			return nil, err
		}
		if c.Intent.Force != hoststate.NoForce && !q.Host.Cluster {
			// With force, a link such as cni0 is taken for a cluster's with no other sign of one.
			// The host is scanned again, since the network plugins' files are looked for only where there was a cluster.
			hints := q.Host.Hints
			hints.Cluster = true
			if q.Host, err = inventory.Take(ctx, q.Host.Root, s.survey.Docker(), hints); err != nil {
				return nil, err
			}
		}
		steps, err := cleanup.Plan(ctx, q.Host)
		if err != nil {
			return nil, err
		}
		result := &Cleaned{
			HostState: j.state, Reason: j.reason, Evidence: j.evidence,
			DryRun: o.DryRun, Changed: cleanup.Changes(steps), Cleanup: append([]cleanup.Step{}, steps...),
		}
		stage := s.ledger.Stage()
		stateIsRight := s.ledger.Cleanup() == nil && (stage == state.None || stage == state.Left && j.HasLeft)
		if o.DryRun || !result.Changed && stateIsRight {
			result.clean, result.rebootDue = !result.Changed, host.RebootDue(s.ledger)
			return result, nil
		}
		if result.Changed {
			if err := confirm(steps); err != nil {
				return nil, err
			}
		}
		if result.Quarantine, err = s.wipeAndReport(ctx, c.Target, o.Settings, host.Order{Inquiry: q, Decision: j.Decision, Plan: steps}); err != nil {
			return nil, err
		}
		result.clean, result.rebootDue = true, host.RebootDue(s.ledger)
		return result, nil
	})
}

// caseToClean looks at the host, and asks the server about the token if the host may be a node.
// Files alone need no server, and --force must work with the server down.
func (s *session) caseToClean(ctx context.Context) (host.Case, error) {
	found, err := s.inventoryToClean(ctx)
	if err != nil {
		return host.Case{}, err
	}
	c := s.caseFor(hoststate.Clean, s.target, found)
	mayBeNode := found.Active() || found.Connection != nil || s.ledger.Join() != nil
	if !mayBeNode || !s.target.NamesCluster() && s.options.Settings.MissingCredential == nil || s.options.Force {
		return c, nil
	}
	quick, cancel := context.WithTimeout(ctx, s.target.Timing().SideQuestion)
	defer cancel()
	if c.Target, err = s.target.AwaitToken(quick); err != nil {
		s.log.Warnf("the server cannot say whose host this is: %v. %s", err, Remedy(err))
	}
	return c.WithClusterIdentified(ctx), nil
}
