package agent

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/internal/doctor"
	"github.com/nodegate/nodegate/agent/internal/health"
	"github.com/nodegate/nodegate/agent/internal/method"
	"github.com/nodegate/nodegate/internal/diagnose"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/role"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/registration"
)

// Diagnosis is the result of Doctor. All of it is redacted.
type Diagnosis struct {
	Findings []diagnose.Finding `json:"findings"`
	// Warnings are worth mending, and do not explain a stuck node.
	Warnings []diagnose.Finding `json:"warnings"`
	// NotChecked says what could not be looked at, and why.
	NotChecked []string `json:"notChecked"`
	// Logs are by container or unit.
	Logs map[string]string `json:"-"`

	// The rest is for the bundle.
	health *health.Report
	checks []preflight.Result
	redact func(string) string
}

// AddFailure adds a finding for an error that came before Doctor could run, such as a config that does not load.
func (d *Diagnosis) AddFailure(cause string, err error) {
	d.add(diagnose.Finding{ID: string(fault.ReasonOf(err)), Cause: cause, Evidence: err.Error(), NextStep: fault.RemedyOf(err)})
}

// add adds findings, but none whose id and evidence are there already.
func (d *Diagnosis) add(findings ...diagnose.Finding) {
	for _, f := range findings {
		f.Cause, f.Evidence = d.redact(f.Cause), d.redact(f.Evidence)
		if !slices.ContainsFunc(d.Findings, func(other diagnose.Finding) bool { return other.ID == f.ID && other.Evidence == f.Evidence }) {
			d.Findings = append(d.Findings, f)
		}
	}
}

// Unmet returns an error if there is a finding.
func (d *Diagnosis) Unmet() error {
	if len(d.Findings) > 0 {
		return fault.Check.New(fault.Reason(d.Findings[0].ID), "findings: %d", len(d.Findings))
	}
	return nil
}

// Doctor explains why this node, or with an API token its cluster, is stuck. It only reads.
func Doctor(ctx context.Context, o Options) (*Diagnosis, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	return withSession(ctx, o, forgiving, func(ctx context.Context, s *session) (*Diagnosis, error) { return s.diagnose(ctx), nil })
}

func (s *session) diagnose(ctx context.Context) *Diagnosis {
	d := &Diagnosis{Findings: []diagnose.Finding{}, Warnings: []diagnose.Finding{}, NotChecked: []string{}}
	host, err := s.survey.Try(ctx, 10*time.Second)
	if err != nil {
		d.NotChecked = append(d.NotChecked, "the containers and the host's files: "+err.Error())
		host, _ = inventory.Glance(ctx, s.options.Settings.Root, nil)
	}
	d.redact = doctor.Redactor(host, s.options.Settings.Secrets())
	if s.stateErr != nil {
		d.AddFailure("nodegate's saved state cannot be read", s.stateErr)
	}
	s.diagnoseNode(ctx, host, d)
	if run := s.ledger.LastRun(); run.ExitCode != 0 && run.HostState != string(preflight.Left) {
		d.add(diagnose.Finding{ID: string(reasonJoinFailed), Cause: "the last join failed in its " + run.Phase + " phase", Evidence: run.LastError, NextStep: run.Remedy})
	}
	found, err := s.diagnoseCluster(ctx)
	d.add(found...)
	if err != nil {
		d.NotChecked = append(d.NotChecked, "the cluster: "+err.Error())
	}
	for i, what := range d.NotChecked {
		d.NotChecked[i] = d.redact(what)
	}
	return d
}

const reasonJoinFailed fault.Reason = "join-failed"

// diagnoseNode adds what this host shows: known messages in its logs, its health, and the checks of a join.
func (s *session) diagnoseNode(ctx context.Context, host *inventory.Host, d *Diagnosis) {
	logs, unread := doctor.Logs(ctx, host, s.survey.Docker())
	d.NotChecked = append(d.NotChecked, unread...)
	d.health = healthOf(s.options, s.ledger, s.survey.Docker()).Look(ctx)
	// An RKE2 or K3s that is well has got past whatever it logged on its way.
	if !d.health.Healthy || host.Connection == nil {
		d.add(doctor.Symptoms(host, logs)...)
	}
	d.Logs = doctor.LogFiles(host)
	maps.Copy(d.Logs, logs)
	for name, text := range d.Logs {
		d.Logs[name] = d.redact(text)
	}

	isNode := d.health.Checks[0].Reason != health.NotANode
	for _, c := range d.health.Checks {
		inLogs := slices.ContainsFunc(d.Findings, func(f diagnose.Finding) bool { return f.ID == string(c.Reason) && c.Reason != "program-down" })
		if isNode && !inLogs {
			d.addResult(string(c.Reason), "the health check "+c.ID, c.Result)
		}
	}
	// On an operator's own machine, the checks of a join would say nothing about any node.
	if isNode || s.ledger.LastRun().Phase != "" || s.target.HasCommand() && s.options.Settings.APIToken == "" {
		d.checks = s.checkAsItIs(ctx, host)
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
		d.add(diagnose.Finding{ID: id, Cause: what + " fails", Evidence: r.Observed, NextStep: r.Remedy})
	case preflight.Warn:
		d.Warnings = append(d.Warnings, diagnose.Finding{ID: id, Cause: what + " warns", Evidence: d.redact(r.Observed), NextStep: r.Remedy})
	case preflight.Unproven:
		d.NotChecked = append(d.NotChecked, what+": "+r.Observed)
	}
}

// checkAsItIs runs the checks of a join, for the node that the host is or tried to become.
func (s *session) checkAsItIs(ctx context.Context, host *inventory.Host) []preflight.Result {
	likely := s.likelyMethod(s.target)
	if host.Connection != nil {
		likely = method.SystemAgent
	}
	local, _ := s.options.Settings.LocalNode(s.ledger.RandomName())
	node := registration.Node{Name: local.Name, InternalAddress: local.InternalAddress, Roles: s.options.Settings.Roles}
	if join := s.ledger.Join(); join != nil {
		node.Name, node.InternalAddress, node.Roles = join.Node.Name, cmp.Or(join.Node.InternalAddress, node.InternalAddress), slices.Concat(join.Node.Roles, node.Roles)
	}
	if len(node.Roles) == 0 {
		node.Roles = []string{role.Worker}
	}
	subject := s.checkSubject(s.target.Assuming(likely), host, node, true)
	subject.Strict = false
	return subject.Check(ctx)
}

func (s *session) diagnoseCluster(ctx context.Context) ([]diagnose.Finding, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	c, err := cluster.Open(ctx, s.target.Access(), s.target.Ref(s.ledger.Join()))
	if err != nil {
		return nil, err
	}
	api, err := c.API(ctx)
	if err != nil {
		return nil, err
	}
	nodes, err := api.Nodes(ctx, c.Info)
	if err != nil {
		return nil, err
	}
	blocked, err := api.BlockedInitNode(ctx, c.Info)
	return doctor.Cluster(c.Info, nodes, blocked), err
}
