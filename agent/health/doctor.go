//go:build linux

package health

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// hostEvidence is what a diagnosis keeps of a host, for the bundle. The logs are by container or unit.
type hostEvidence struct {
	logs   map[string]string
	health *Report
	checks []preflight.Result
}

// Doctor explains why this node, or with an API token its cluster, is stuck. It only reads.
type Doctor struct {
	Host   *host.Host
	Target *cluster.Target
	// Patience is how long an answer is waited for, and Opening how long Rancher gets to describe the cluster.
	Patience, Opening time.Duration
	// Check runs the checks of a join.
	Check func(context.Context, *host.Host, *cluster.Target, *inventory.Host) []preflight.Result
	Hosts Witness
}

// Diagnose looks at the host, and at the cluster if there is an API token.
func (doc Doctor) Diagnose(ctx context.Context) *Diagnosis {
	d := &Diagnosis{Findings: []Finding{}, Warnings: []Finding{}, NotChecked: []string{}, looked: true}
	found, unscanned := doc.Host.Try(ctx, 10*time.Second)
	if unscanned != nil {
		found, _ = inventory.Glance(ctx, doc.Host.Settings.Root, nil)
	}
	d.redact = redactor(secretsOn(found, doc.Host.Settings))
	if doc.Host.StateErr != nil {
		d.AddFailure("nodegate's saved state cannot be read", doc.Host.StateErr)
	}
	aboutCluster := doc.Host.Settings.APIToken != ""
	if !aboutCluster || doc.mayBeNode(found) {
		if err := host.NeedRoot(doc.Host.Settings); err != nil {
			d.miss("this host", err)
		}
		if unscanned != nil {
			d.miss("the containers and the host's files", unscanned)
		}
		doc.diagnoseNode(ctx, found, d)
	}
	if run := doc.Host.Ledger.LastRun(); run.ExitCode != 0 && !run.FoundLeft() {
		failure := Finding{ID: string(reasonJoinFailed), Cause: "the last join failed in its " + run.Phase + " phase", Evidence: run.LastError, NextStep: run.Remedy}
		if run.Phase == "handover" && found.Connection != nil && !found.Root.Exists(inventory.AgentConfigDir+"/config.yaml") {
			d.putFirst(failure)
		} else {
			d.addFailedJoin(failure, run.Phase == "wait" && fault.Kind(run.ExitCode) != fault.Refused)
		}
	}
	if aboutCluster {
		t := doc.Target
		Outside{Access: t.Access(), Ref: t.Ref(doc.Host.Ledger.Join()), Patience: doc.Patience, Opening: doc.Opening, Hosts: doc.Hosts}.addTo(ctx, d)
	} else if membership := d.health.Checks[0]; membership.Reason == NotANode && len(d.Findings) == 0 && host.NeedRoot(doc.Host.Settings) == nil {
		d.add(Finding{
			ID: string(NotANode), Cause: "there is no node here to look at, and no cluster was asked about", Evidence: membership.Observed,
			NextStep: "To see whether this host can join, run: nodegate check. To look at a cluster, give --api-token-file.",
		})
	}
	return d
}

// mayBeNode tells a node, or a host that has tried to become one, from an operator's own machine. The units and RKE1's
// folder show even without root, and while Docker is down.
func (doc Doctor) mayBeNode(found *inventory.Host) bool {
	return found.Connection != nil || len(found.Units)+len(found.Containers) > 0 || found.Root.Exists("/etc/kubernetes/ssl") ||
		doc.Host.Ledger.Join() != nil || doc.Host.Ledger.LastRun().Phase != "" || doc.Host.StateErr != nil
}

const (
	reasonJoinFailed fault.Reason = "join-failed"
	reasonLogUnread  fault.Reason = "log-unread"
)

// diagnoseNode adds what this host shows: known messages in its logs, its health, and the checks of a join.
func (doc Doctor) diagnoseNode(ctx context.Context, found *inventory.Host, d *Diagnosis) {
	// The host gets half of the patience, so that a Rancher which is down leaves time for the checks and the cluster.
	d.health = Subject{doc.Host.Settings, doc.Host.Docker, doc.Host.Ledger}.Await(ctx, doc.Patience/2)
	logs, unread := readLogs(ctx, found, doc.Host.Docker)
	logged := len(d.Findings)
	// An RKE2 or K3s that is well has got past whatever it logged on its way.
	if !d.health.Healthy || found.Connection == nil {
		d.add(symptoms(ctx, found, logs)...)
	}
	if logged == len(d.Findings) {
		logged = -1
	}
	d.logs = logFiles(found)
	maps.Copy(d.logs, logs)
	for name, text := range d.logs {
		d.logs[name] = d.redact(text)
	}

	isNode := d.health.Checks[0].Reason != NotANode
	own, vague := d.health.causes()
	if isNode {
		d.addCauses(own, logged)
		for _, c := range d.health.Checks {
			if c.Status != preflight.Fail && c.Because == "" {
				d.addResult(string(c.Reason), "the health check "+c.ID, c.Result)
			}
		}
	}
	for _, what := range unread {
		// Logs only explain what is wrong, so a node that is seen to be well does not need them.
		if d.health.Healthy || !isNode {
			d.Warnings = append(d.Warnings, Finding{
				ID: string(reasonLogUnread), Cause: "a log could not be read", Evidence: d.redact("could not read " + what),
				NextStep: "Read it yourself if the node fails.",
			})
		} else {
			d.miss("the logs", errors.New(what))
		}
	}
	// On an operator's own machine, the checks of a join would say nothing about any node.
	if isNode || doc.Host.Ledger.LastRun().Phase != "" || doc.Target.HasCommand() && doc.Host.Settings.APIToken == "" {
		d.checks = doc.Check(ctx, doc.Host, doc.Target, found)
	}
	for _, r := range d.checks {
		if r.Status == preflight.Fail && !(isNode && d.health.Healthy) {
			d.addResult(r.ID, "the host check "+r.ID, r)
		}
	}
	// What only shows that something is down comes last, since a host check may have said why.
	d.addCauses(vague, logged)
}

// addCauses adds failed health checks, each with its consequences. logged is the index of the first finding from a log,
// which accounts for the checks that say nothing of their own, or is negative.
func (d *Diagnosis) addCauses(causes []Check, logged int) {
	for _, c := range causes {
		effects := d.health.consequences(c)
		at := slices.IndexFunc(d.Findings, func(f Finding) bool { return f.ID == string(c.Reason) && c.Reason != "program-down" })
		if at < 0 && logged >= 0 && c.follows {
			at, effects = logged, append([]Check{c}, effects...)
		}
		if at < 0 {
			d.addResult(string(c.Reason), "the health check "+c.ID, c.Result)
			at = len(d.Findings) - 1
		}
		for _, effect := range effects {
			d.Findings[at].Consequences = append(d.Findings[at].Consequences, string(effect.Reason)+": "+d.redact(effect.Observed))
		}
	}
}

// putFirst adds the failure of a join that stopped before it had installed Rancher's agent. That nothing runs follows from it.
func (d *Diagnosis) putFirst(f Finding) {
	f.Evidence = d.redact(f.Evidence)
	d.Findings = slices.DeleteFunc(d.Findings, func(other Finding) bool {
		if other.ID != "program-down" {
			return false
		}
		f.Consequences = slices.Concat(f.Consequences, []string{other.ID + ": " + other.Evidence}, other.Consequences)
		return true
	})
	d.Findings = slices.Insert(d.Findings, 0, f)
}

// addFailedJoin adds the last join's failure. If that join only waited for the node, it is a consequence of what is wrong
// with the node now, and is past if nothing is.
func (d *Diagnosis) addFailedJoin(f Finding, onlyWaited bool) {
	f.Evidence = d.redact(f.Evidence)
	switch {
	case onlyWaited && d.health != nil && d.health.Healthy:
		f.NextStep = "The node is well now. Run nodegate join again, which records that."
		d.Warnings = append(d.Warnings, f)
	case onlyWaited && len(d.Findings) > 0:
		d.Findings[0].Consequences = append(d.Findings[0].Consequences, f.ID+": "+f.Evidence)
	default:
		d.add(f)
	}
}

func (d *Diagnosis) addResult(id, what string, r preflight.Result) {
	switch r.Status {
	case preflight.Fail:
		d.add(Finding{ID: id, Cause: what + " fails", Evidence: r.Observed, NextStep: r.Remedy})
	case preflight.Warn:
		d.Warnings = append(d.Warnings, Finding{ID: id, Cause: what + " warns", Evidence: d.redact(r.Observed), NextStep: r.Remedy})
	case preflight.Unproven:
		d.miss(what, errors.New(r.Observed))
	}
}
