package agent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/health"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
)

// Diagnosis is the result of Doctor. All of it is redacted.
type Diagnosis struct {
	Findings []health.Finding `json:"findings"`
	// Warnings are worth mending, and do not explain a stuck node.
	Warnings []health.Finding `json:"warnings"`
	// NotChecked says what was asked about and could not be looked at, and why.
	NotChecked []string `json:"notChecked"`
	// Logs are by container or unit.
	Logs map[string]string `json:"-"`

	// unseen is the cause of the first entry in NotChecked. looked means that the host or a cluster was asked about.
	unseen error
	looked bool

	// The rest is for the bundle.
	health *health.Report
	checks []preflight.Result
	redact func(string) string
}

// AddFailure adds a finding for an error that came before Doctor could run, such as a config that does not load.
func (d *Diagnosis) AddFailure(cause string, err error) {
	d.add(health.Finding{ID: string(fault.ReasonOf(err)), Cause: cause, Evidence: err.Error(), NextStep: fault.RemedyOf(err)})
}

// add adds findings, but none whose id and evidence are there already.
func (d *Diagnosis) add(findings ...health.Finding) {
	for _, f := range findings {
		f.Cause, f.Evidence = d.redact(f.Cause), d.redact(f.Evidence)
		if !slices.ContainsFunc(d.Findings, func(other health.Finding) bool { return other.ID == f.ID && other.Evidence == f.Evidence }) {
			d.Findings = append(d.Findings, f)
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

// Doctor explains why this node, or with an API token its cluster, is stuck. It only reads.
func Doctor(ctx context.Context, o Options) (*Diagnosis, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(o.Patience, 2*time.Minute))
	defer cancel()
	return onHost(ctx, o, host.Forgiving, func(ctx context.Context, h *host.Host, t *cluster.Target) (*Diagnosis, error) {
		return (&doctor{o, h, t}).diagnose(ctx), nil
	})
}

type doctor struct {
	options Options
	host    *host.Host
	target  *cluster.Target
}

func (s *doctor) diagnose(ctx context.Context) *Diagnosis {
	d := &Diagnosis{Findings: []health.Finding{}, Warnings: []health.Finding{}, NotChecked: []string{}, looked: true}
	found, unscanned := s.host.Try(ctx, 10*time.Second)
	if unscanned != nil {
		found, _ = inventory.Glance(ctx, s.options.Settings.Root, nil)
	}
	d.redact = health.Redactor(found, s.options.Settings.Secrets())
	if s.host.StateErr != nil {
		d.AddFailure("nodegate's saved state cannot be read", s.host.StateErr)
	}
	aboutCluster := s.options.Settings.APIToken != ""
	if !aboutCluster || s.mayBeNode(found) {
		if err := host.NeedRoot(s.options.Settings); err != nil {
			d.miss("this host", err)
		}
		if unscanned != nil {
			d.miss("the containers and the host's files", unscanned)
		}
		s.diagnoseNode(ctx, found, d)
	}
	if run := s.host.Ledger.LastRun(); run.ExitCode != 0 && run.HostState != string(hoststate.Left) {
		d.add(health.Finding{ID: string(reasonJoinFailed), Cause: "the last join failed in its " + run.Phase + " phase", Evidence: run.LastError, NextStep: run.Remedy})
	}
	if aboutCluster {
		found, err := s.diagnoseCluster(ctx)
		if d.add(found...); err != nil {
			d.miss("the cluster", err)
		}
	} else if membership := d.health.Checks[0]; membership.Reason == health.NotANode && len(d.Findings) == 0 && host.NeedRoot(s.options.Settings) == nil {
		d.add(health.Finding{
			ID: string(health.NotANode), Cause: "there is no node here to look at, and no cluster was asked about", Evidence: membership.Observed,
			NextStep: "To see whether this host can join, run: nodegate check. To look at a cluster, give --api-token-file.",
		})
	}
	return d
}

// mayBeNode tells a node, or a host that has tried to become one, from an operator's own machine. The units and RKE1's
// folder show even without root, and while Docker is down.
func (s *doctor) mayBeNode(found *inventory.Host) bool {
	return found.Connection != nil || len(found.Units)+len(found.Containers) > 0 || found.Root.Exists("/etc/kubernetes/ssl") ||
		s.host.Ledger.Join() != nil || s.host.Ledger.LastRun().Phase != "" || s.host.StateErr != nil
}

const (
	reasonJoinFailed fault.Reason = "join-failed"
	reasonLogUnread  fault.Reason = "log-unread"
)

// diagnoseNode adds what this host shows: known messages in its logs, its health, and the checks of a join.
func (s *doctor) diagnoseNode(ctx context.Context, found *inventory.Host, d *Diagnosis) {
	// The host gets half of the patience, so that a Rancher which is down leaves time for the checks and the cluster.
	d.health = healthOf(s.options, s.host.Ledger, s.host.Docker).Await(ctx, s.options.patience()/2)
	logs, unread := health.Logs(ctx, found, s.host.Docker)
	// An RKE2 or K3s that is well has got past whatever it logged on its way.
	if !d.health.Healthy || found.Connection == nil {
		d.add(health.Symptoms(found, logs)...)
	}
	d.Logs = health.LogFiles(found)
	maps.Copy(d.Logs, logs)
	for name, text := range d.Logs {
		d.Logs[name] = d.redact(text)
	}

	isNode := d.health.Checks[0].Reason != health.NotANode
	for _, c := range d.health.Checks {
		inLogs := slices.ContainsFunc(d.Findings, func(f health.Finding) bool { return f.ID == string(c.Reason) && c.Reason != "program-down" })
		if isNode && !inLogs {
			d.addResult(string(c.Reason), "the health check "+c.ID, c.Result)
		}
	}
	for _, what := range unread {
		// Logs only explain what is wrong, so a node that is seen to be well does not need them.
		if d.health.Healthy || !isNode {
			d.Warnings = append(d.Warnings, health.Finding{
				ID: string(reasonLogUnread), Cause: "a log could not be read", Evidence: d.redact("could not read " + what), NextStep: "Read it yourself if the node fails.",
			})
		} else {
			d.miss("the logs", errors.New(what))
		}
	}
	// On an operator's own machine, the checks of a join would say nothing about any node.
	if isNode || s.host.Ledger.LastRun().Phase != "" || s.target.HasCommand() && s.options.Settings.APIToken == "" {
		d.checks = s.checkAsItIs(ctx, found)
	}
	for _, r := range d.checks {
		if r.Status == preflight.Fail && !(isNode && d.health.Healthy) {
			d.addResult(r.ID, "the host check "+r.ID, r)
		}
	}
}

func (d *Diagnosis) addResult(id, what string, r preflight.Result) {
	switch r.Status {
	case preflight.Fail:
		d.add(health.Finding{ID: id, Cause: what + " fails", Evidence: r.Observed, NextStep: r.Remedy})
	case preflight.Warn:
		d.Warnings = append(d.Warnings, health.Finding{ID: id, Cause: what + " warns", Evidence: d.redact(r.Observed), NextStep: r.Remedy})
	case preflight.Unproven:
		d.miss(what, errors.New(r.Observed))
	}
}

// checkAsItIs runs the checks of a join, for the node that the host is or tried to become.
func (s *doctor) checkAsItIs(ctx context.Context, found *inventory.Host) []preflight.Result {
	likely := join.LikelyMethod(s.host, s.target)
	if found.Connection != nil {
		likely = cluster.SystemAgent
	}
	local, _ := s.options.Settings.LocalNode(s.host.Ledger.RandomName())
	node := registration.Node{Name: local.Name, InternalAddress: local.InternalAddress, Roles: s.options.Settings.Roles}
	if join := s.host.Ledger.Join(); join != nil {
		node.Name, node.InternalAddress, node.Roles = join.Node.Name, cmp.Or(join.Node.InternalAddress, node.InternalAddress), slices.Concat(join.Node.Roles, node.Roles)
	}
	if len(node.Roles) == 0 {
		node.Roles = []string{role.Worker}
	}
	s.target.Assume(likely)
	subject := join.Subject(s.host, s.target, found, node, true)
	subject.Strict = false
	return subject.Check(ctx)
}

// diagnoseCluster asks until Rancher has shown the cluster and its nodes. The findings may come along with an error.
func (s *doctor) diagnoseCluster(ctx context.Context) (findings []health.Finding, err error) {
	opening, cancel := context.WithTimeout(ctx, s.options.openingTime())
	defer cancel()
	c, err := cluster.Open(opening, s.target.Access(), s.target.Ref(s.host.Ledger.Join()))
	if err != nil {
		return nil, err
	}
	pace := retry.Policy{First: 200 * time.Millisecond, Max: 2 * time.Second, Within: s.options.patience()}
	err = pace.Until(ctx, c.Link.Wait(), func() error {
		api, err := c.API(ctx)
		if err == nil {
			findings, err = health.LookAtCluster(ctx, api, c.Info)
		}
		return err
	})
	return findings, err
}
