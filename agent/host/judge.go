package host

import (
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// Informant adds to an inquiry the cluster that the run is aimed at, and the questions that its server may be asked.
type Informant interface {
	Inform(*hoststate.Inquiry)
}

// Inquiry builds the input from which hoststate decides what a verb may do. found is nil if the host has not been looked
// at. rancher is nil for a verb that asks no server, and the saved join is then the only one in question.
func (h *Host) Inquiry(verb hoststate.Verb, found *inventory.Host, rancher Informant) hoststate.Inquiry {
	s, j := h.Settings, h.Ledger.Join()
	q := hoststate.Inquiry{
		Host: found, Join: j, Cleanup: h.Ledger.Cleanup(), Cloned: h.Ledger.Cloned(), Settle: s.SettleTime,
		Intent:  hoststate.Intent{Verb: verb, NeverClean: s.Cleanup == config.CleanupNever, Image: !s.Root.Live()},
		Command: hoststate.Command{NodeName: h.Local(s).Name, IsSaved: true},
		Ask:     hoststate.Witnesses{OwnNode: hoststate.AskOwnCluster},
	}
	if h.Force {
		q.Intent.Force = hoststate.ForceFlag
	} else if s.Cleanup == config.CleanupForce {
		q.Intent.Force = hoststate.ForceKey
	}
	if rancher != nil {
		rancher.Inform(&q)
	}
	return q
}

// Finding is how a host was found, in the form in which results show it. It is redacted.
type Finding struct {
	HostState hoststate.State      `json:"hostState"`
	Reason    string               `json:"reason"`
	Evidence  []hoststate.Evidence `json:"evidence,omitempty"`
}

// Announce logs a decision, and makes its host state the run's. It returns the decision's refusal, if there is one.
func (h *Host) Announce(d hoststate.Decision) (Finding, error) {
	v := d.Verdict
	f := Finding{HostState: v.State, Reason: h.Run.Redact(v.Reason), Evidence: v.Facts.Evidence()}
	for i := range f.Evidence {
		f.Evidence[i].Source = h.Run.Redact(f.Evidence[i].Source)
	}
	h.Run.SetHostState(f.HostState)
	h.Log.Infof("host state: %s (%s)", f.HostState, f.Reason)
	if d.Refusal == nil {
		return f, nil
	}
	if h.DryRun {
		// A refused dry run prints no result, so its evidence goes into the log.
		for _, e := range f.Evidence {
			h.Log.Infof("evidence: %s", e)
		}
	}
	if v.State == hoststate.Foreign && v.Facts.Containers.Yes() && v.Facts.SystemAgent {
		return f, fault.Refused.New(fault.ReasonOf(d.Refusal), "%w", d.Refusal).
			Fix("To move a live RKE1 node to this cluster safely, run: nodegate move. Otherwise: " + fault.RemedyOf(d.Refusal))
	}
	return f, d.Refusal
}
