//go:build linux

package agent

import (
	"cmp"
	"context"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// Cleaned is what Clean found and did, or would do.
type Cleaned struct {
	host.Finding
	DryRun     bool           `json:"dryRun"`
	Changed    bool           `json:"changed"`
	Cleanup    []cleanup.Step `json:"cleanup"`
	Quarantine string         `json:"quarantine,omitempty"`

	// clean is set once a scan has found nothing to remove.
	clean bool
	// rebootDue is set while the kernel still holds a part of the cluster.
	rebootDue error
}

// Unmet returns an error unless the host was seen to be clean, or only the plan was asked for.
// A reboot that an earlier cleanup waits for fails a dry run too, since no plan shows it.
func (c *Cleaned) Unmet() error {
	return cmp.Or(c.rebootDue, fault.Unseen(c.DryRun || c.clean, "the host is clean"))
}

// Clean runs the cleanup alone, once confirm has accepted the plan. It needs no join command,
// but only a server can show that a running cluster is gone.
func Clean(ctx context.Context, o Options, confirm func([]cleanup.Step) error) (*Cleaned, error) {
	return onHost(ctx, o, host.Exclusive, func(ctx context.Context, h *host.Host, t *cluster.Target) (*Cleaned, error) {
		q, err := inquiryToClean(ctx, h, t)
		if err != nil {
			return nil, err
		}
		d := q.Decide(ctx)
		finding, err := h.Announce(d)
		if err != nil {
			return nil, err
		}
		if q.Intent.Force != hoststate.NoForce && !q.Host.Cluster {
			// With force, a link such as cni0 is taken for a cluster's with no other sign of one.
			// The host is scanned again, since the network plugins' files are looked for only where there was a cluster.
			hints := q.Host.Hints
			hints.Cluster = true
			if q.Host, err = inventory.Take(ctx, q.Host.Root, h.Docker, hints); err != nil {
				return nil, err
			}
		}
		steps, err := cleanup.Plan(ctx, q.Host)
		if err != nil {
			return nil, err
		}
		result := &Cleaned{
			Finding: finding,
			DryRun:  o.DryRun, Changed: cleanup.Changes(steps), Cleanup: append([]cleanup.Step{}, steps...),
		}
		saved := h.Ledger.Join()
		stateIsRight := h.Ledger.Cleanup() == nil && (saved == nil || saved.Left && d.HasLeft)
		err = h.Change(func() (err error) {
			if result.Changed {
				err = confirm(steps)
			}
			if err == nil && (result.Changed || !stateIsRight) {
				order := host.Order{Inquiry: q, Decision: d, Plan: steps, ReleaseEtcd: slotsOf(h, t).ReleaseEtcd}
				result.Quarantine, err = wipeAndReport(ctx, h, order, o.Settings, o.Version)
			}
			result.clean = err == nil
			return err
		})
		if err != nil {
			return nil, err
		}
		result.rebootDue = h.RebootDue()
		return result, nil
	})
}

func slotsOf(h *host.Host, t *cluster.Target) cluster.Slots {
	return cluster.Slots{Access: t.Access(), Ledger: h.Ledger}
}

// inquiryToClean looks at the host, and asks the server about the token if the host may be a node.
// Files alone need no server, and --force must work with the server down.
func inquiryToClean(ctx context.Context, h *host.Host, t *cluster.Target) (hoststate.Inquiry, error) {
	found, err := h.SettledInventory(ctx)
	if err != nil {
		return hoststate.Inquiry{}, err
	}
	mayBeNode := found.Active() || found.Connection != nil || h.Ledger.Join() != nil
	if mayBeNode && (t.NamesCluster() || h.Settings.MissingCredential != nil) && !h.Force {
		quick, cancel := context.WithTimeout(ctx, t.Timing().SideQuestion)
		defer cancel()
		if err := t.AwaitToken(quick); err != nil {
			h.Log.Warnf("the server cannot say whose host this is: %v. %s", err, fault.RemedyOf(err))
		}
		t.Identify(ctx, found.Connection, h.Ledger.Join())
	}
	return h.Inquiry(hoststate.Clean, found, t), nil
}

// wipeAndReport carries out the cleanup of clean or seal. Once that has begun, the host's metrics and report say that
// it has left, even if the cleanup then fails.
func wipeAndReport(ctx context.Context, h *host.Host, order host.Order, reportTo *config.Settings, version string) (quarantine string, err error) {
	// The cleanup forgets the saved join, which has the names that the report needs. A clone's are its original's.
	before := state.LedgerInMemory("", nil)
	if !h.Ledger.Cloned() {
		before = state.LedgerInMemory("", h.Ledger.Join())
	}
	found := order.Inquiry.Host
	mayHaveReported := h.Ledger.Join() != nil || h.Ledger.LastRun().Phase != "" || h.Ledger.Cleanup() != nil || found.Active() || found.Connection != nil
	quarantine, err = h.Wipe(ctx, order)
	if mayHaveReported && (err == nil || h.Ledger.Committed() && h.Ledger.Cleanup() != nil) {
		fleet.Cleaned(reportTo, version, before, h.Log)
	}
	return quarantine, err
}
