// Package health says what is wrong with a node or a cluster, and packs that up for a bug report. It only reads.
package health

import (
	"cmp"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
)

// Finding is one cause, with what shows it.
type Finding struct {
	ID       string `json:"id"`
	Cause    string `json:"cause"`
	Evidence string `json:"evidence"`
	NextStep string `json:"nextStep"`
	// Nodes names the hosts that a finding from outside is about. It is empty for one about the whole cluster.
	Nodes []string `json:"nodes,omitempty"`
	// Consequences are what else was seen to be wrong because of this. Each starts with its own reason.
	Consequences []string `json:"consequences,omitempty"`
}

// Diagnosis is the result of Diagnose. All of it is redacted.
type Diagnosis struct {
	Findings []Finding `json:"findings"`
	// Warnings are worth mending, and do not explain a stuck node.
	Warnings []Finding `json:"warnings"`
	// NotChecked says what was asked about and could not be looked at, and why.
	NotChecked []string `json:"notChecked"`

	// unseen is the cause of the first entry in NotChecked. looked means that the host or a cluster was asked about.
	unseen error
	looked bool
	redact func(string) string
	hostEvidence
}

// AddFailure adds a finding for an error that came before Diagnose could run, such as a config that does not load.
func (d *Diagnosis) AddFailure(cause string, err error) {
	d.add(Finding{ID: string(fault.ReasonOf(err)), Cause: cause, Evidence: err.Error(), NextStep: fault.RemedyOf(err)})
}

// add adds findings, but none whose id and evidence are there already.
func (d *Diagnosis) add(findings ...Finding) {
	known := map[[2]string]bool{}
	for _, f := range d.Findings {
		known[[2]string{f.ID, f.Evidence}] = true
	}
	for _, f := range findings {
		f.Cause, f.Evidence = d.redact(f.Cause), d.redact(f.Evidence)
		if key := [2]string{f.ID, f.Evidence}; !known[key] {
			d.Findings, known[key] = append(d.Findings, f), true
		}
	}
}

// miss records that something which was asked about could not be looked at.
func (d *Diagnosis) miss(what string, why error) {
	d.NotChecked, d.unseen = append(d.NotChecked, d.redact(what+": "+why.Error())), cmp.Or(d.unseen, why)
}

// Unmet returns nil only if all that was asked about was seen, and there is no finding.
func (d *Diagnosis) Unmet() error {
	switch {
	case len(d.Findings) > 0:
		return fault.Check.New(fault.Reason(d.Findings[0].ID), "findings: %d", len(d.Findings))
	case d.unseen == nil:
		return fault.Unseen(d.looked, "the host or its cluster is well")
	}
	kind, reason := fault.Timeout, fault.Reason("doctor-could-not-look")
	if fault.Known(d.unseen) {
		kind, reason = fault.KindOf(d.unseen), fault.ReasonOf(d.unseen)
	}
	return kind.New(reason, "could not look at %s", strings.Join(d.NotChecked, "; ")).Fix(fault.RemedyOf(d.unseen))
}

// These reasons say that a host belongs to no cluster. NotANode and filesGone are those of a look's only check.
const (
	NotANode       fault.Reason = "not-a-node"
	filesGone      fault.Reason = "node-files-gone"
	machineDeleted fault.Reason = "machine-deleted"
	nodeDeleted    fault.Reason = "node-deleted"
)
