package agent

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/diagnose"
	"github.com/nodegate/nodegate/internal/netinfo"
	"github.com/nodegate/nodegate/internal/secret"
)

// Diagnosis is the result of Doctor. All of it is redacted.
type Diagnosis struct {
	Findings []diagnose.Finding `json:"findings"`
	// NotChecked says what could not be looked at, and why.
	NotChecked []string `json:"notChecked"`
	// Logs are by container or unit.
	Logs map[string]string `json:"-"`
}

// RKE2's and K3s's own tokens, and whatever is given after a word that names a secret.
var loggedSecret = regexp.MustCompile(`K10[0-9a-f]{64}::\S+|eyJ[\w-]+\.[\w.-]+|(?i:((?:token|password|secret|key)["']?\s*[=:]\s*|--[\w-]*(?:token|password|key)\s+|bearer\s+))\S+`)

// Doctor explains why this node, or with an API token its cluster, is stuck. It only reads.
func Doctor(ctx context.Context, o Options) (*Diagnosis, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	return withSession(ctx, o, shared, func(ctx context.Context, s *session) (*Diagnosis, error) { return s.diagnose(ctx) })
}

func (s *session) diagnose(ctx context.Context) (*Diagnosis, error) {
	d := &Diagnosis{Findings: []diagnose.Finding{}, NotChecked: []string{}}
	host, err := s.survey.Try(ctx, 10*time.Second)
	if err != nil {
		d.NotChecked = append(d.NotChecked, "containers: "+err.Error())
		if host, err = s.survey.WithoutContainers(ctx); err != nil {
			return nil, err
		}
	}
	secrets := s.options.Settings.Secrets()
	for _, agent := range host.Agents {
		secrets = append(secrets, agent.Token)
	}
	redact := func(text string) string {
		return loggedSecret.ReplaceAllString(secret.Redact(text, secrets...), "${1}"+secret.Mask)
	}
	var unread []string
	d.Logs, unread = diagnose.Logs(ctx, host, s.survey.Docker())
	d.NotChecked = append(d.NotChecked, unread...)
	for name, text := range d.Logs {
		d.Logs[name] = redact(text)
	}
	d.Findings = append(d.Findings, slices.Concat(diagnose.Node(ctx, host, d.Logs), s.ownFindings())...)

	found, err := s.diagnoseCluster(ctx)
	d.Findings = append(d.Findings, found...)
	if err != nil {
		d.NotChecked = append(d.NotChecked, redact("the cluster: "+err.Error()))
	}
	for i := range d.Findings {
		d.Findings[i].Evidence = redact(d.Findings[i].Evidence)
	}
	return d, nil
}

func (s *session) ownFindings() (findings []diagnose.Finding) {
	if run := s.ledger.LastRun(); run.ExitCode != 0 {
		findings = append(findings, diagnose.Finding{ID: "join-failed", Cause: "the last join failed in its " + run.Phase + " phase", Evidence: run.LastError, NextStep: run.Remedy})
	}
	join := s.ledger.Join()
	if join == nil || join.Left || s.ledger.Cloned() || !s.options.Settings.Root.Live() {
		return findings
	}
	// Only an address that was the host's own can be missed.
	if was := cmp.Or(join.Node.InternalAddress, join.LocalAddress); join.AddressWasLocal && !netinfo.Has(was) {
		changed := diagnose.AddressChanged
		changed.Evidence = fmt.Sprintf("it joined as %s, which is on no interface now", was)
		findings = append(findings, changed)
	}
	return findings
}

func (s *session) diagnoseCluster(ctx context.Context) ([]diagnose.Finding, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	t, err := s.target.ResolveCluster(ctx, s.ledger.Join())
	if err != nil {
		return nil, err
	}
	api, err := t.API(ctx)
	if err != nil {
		return nil, err
	}
	nodes, err := api.Nodes(ctx, t.Cluster)
	if err != nil {
		return nil, err
	}
	blocked, err := api.BlockedInitNode(ctx, t.Cluster)
	return diagnose.Cluster(t.Cluster, nodes, blocked), err
}
