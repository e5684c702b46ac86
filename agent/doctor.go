package agent

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/diagnose"
	"github.com/nodegate/nodegate/internal/inventory"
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
	o.DryRun = true
	r, err := begin(ctx, o)
	if err != nil {
		return nil, err
	}
	defer r.close()
	ctx, cancel := context.WithTimeout(ctx, min(o.Settings.Timeout, 2*time.Minute))
	defer cancel()

	d := &Diagnosis{Findings: []diagnose.Finding{}, NotChecked: []string{}}
	quick, stop := context.WithTimeout(ctx, 10*time.Second)
	defer stop()
	if r.host, err = inventory.Take(quick, o.Settings.Root, r.docker, r.hints()); err != nil {
		d.NotChecked = append(d.NotChecked, "containers: "+err.Error())
		r.host, _ = inventory.Take(ctx, o.Settings.Root, nil, r.hints())
	}
	secrets := o.Settings.Secrets()
	for _, agent := range r.host.Agents {
		secrets = append(secrets, agent.Token)
	}
	redact := func(text string) string {
		return loggedSecret.ReplaceAllString(secret.Redact(text, secrets...), "${1}"+secret.Mask)
	}
	var unread []string
	d.Logs, unread = diagnose.Logs(ctx, r.host, r.docker)
	d.NotChecked = append(d.NotChecked, unread...)
	for name, text := range d.Logs {
		d.Logs[name] = redact(text)
	}
	d.Findings = append(d.Findings, slices.Concat(diagnose.Node(ctx, r.host, d.Logs), r.ownFindings())...)

	found, err := r.diagnoseCluster(ctx)
	if d.Findings = append(d.Findings, found...); err != nil {
		d.NotChecked = append(d.NotChecked, redact("the cluster: "+err.Error()))
	}
	for i := range d.Findings {
		d.Findings[i].Evidence = redact(d.Findings[i].Evidence)
	}
	return d, nil
}

func (r *run) ownFindings() (findings []diagnose.Finding) {
	if run := r.state.Run; run.ExitCode != 0 {
		findings = append(findings, diagnose.Finding{ID: "join-failed", Cause: "the last join failed in its " + run.Phase + " phase", Evidence: run.LastError, NextStep: run.Remedy})
	}
	join := r.state.Join
	if join == nil || join.Left || r.cloned() || !r.Settings.Root.Live() {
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

func (r *run) diagnoseCluster(ctx context.Context) ([]diagnose.Finding, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err := r.reachAPI(ctx); err != nil {
		return nil, err
	}
	nodes, err := r.api().Nodes(ctx, r.cluster)
	if err != nil {
		return nil, err
	}
	blocked, err := r.api().BlockedInitNode(ctx, r.cluster)
	return diagnose.Cluster(r.cluster, nodes, blocked), err
}
