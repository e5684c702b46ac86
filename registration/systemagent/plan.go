package systemagent

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/lookup"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
)

// planSecret is a Machine's plan Secret. It holds the cluster's tokens, so it is never logged, saved or written back.
type planSecret struct {
	Kind     string
	Metadata struct{ Labels map[string]string }
	Data     map[string][]byte
}

var errPlanGone = errors.New("the plan Secret is gone")

func readPlan(ctx context.Context, server *registration.Server, c *inventory.Connection) (*planSecret, error) {
	reply, err := server.Get(ctx, "/api/v1/namespaces/"+url.PathEscape(c.Namespace)+"/secrets/"+url.PathEscape(c.SecretName),
		http.Header{"Authorization": {"Bearer " + string(c.Token)}, "Accept": {"application/json"}})
	if err != nil {
		return nil, err
	}
	var p planSecret
	decoded := json.Unmarshal([]byte(reply.Body), &p) == nil
	switch {
	case reply.Status == http.StatusOK && decoded && p.Kind == "Secret":
		return &p, nil
	// A deleted Machine's Secret gives 404 for a few seconds, and 401 once its account is gone too. Only a Status from the
	// API server counts, since an ingress or a firewall can send the same codes.
	case decoded && p.Kind == "Status" && slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, reply.Status):
		return nil, errPlanGone
	}
	return nil, fmt.Errorf("reading the plan: %s", registration.Reply{Status: reply.Status})
}

// Lookup says whether a connection's plan Secret still exists, and whose it is.
func Lookup(ctx context.Context, server *registration.Server, c *inventory.Connection) (lookup.Answer, error) {
	p, err := readPlan(ctx, server, c)
	if errors.Is(err, errPlanGone) {
		return lookup.Answer{}, nil
	}
	if err != nil {
		return lookup.Answer{}, err
	}
	return lookup.Answer{Exists: true, ClusterID: p.label("cluster-name"), NodeName: p.label("node-name"), Applied: p.text("applied-checksum") != ""}, nil
}

// watchPlan reads the Secret until judge returns nil or a fault. Any other error says what is still awaited.
func (j *Join) watchPlan(ctx context.Context, judge func(*planSecret) error) error {
	gone, explain := retry.Patience{Limit: 4 * j.Settle}, j.explainer()
	err := retry.Policy{First: 100 * time.Millisecond, Max: min(j.Settle/3, 5*time.Second)}.Do(ctx, func() error {
		p, err := readPlan(ctx, j.server, j.connection)
		if errors.Is(err, errPlanGone) {
			j.Waiting("the plan Secret to show")
			return gone.After(fault.New(fault.Rejected, "this host's Machine was deleted in Rancher, alone or with its cluster").
				Fix("If the cluster is still there, run join with --rejoin. If it is not, join with another cluster's command."))
		}
		gone.Reset()
		if err != nil {
			j.Waiting("the server")
			return fmt.Errorf("the server (%w)", err)
		}
		if err = judge(p); err == nil || fault.Final(err) {
			return err
		}
		if reason := explain(ctx); reason != "" {
			err = fmt.Errorf("%w; Rancher says: %s", err, p.redact(reason))
		}
		j.Waiting(err.Error())
		return err
	})
	if err != nil && !fault.Final(err) {
		return fault.New(fault.Timeout, "the host is registered, and was still waiting for %w", err).
			Fix("Nothing is undone. See the cluster's page in Rancher, and run join again to go on waiting.")
	}
	return err
}

// explainer returns a function that gives Rancher's latest reason for one wait. It asks only when the wait has lasted,
// and then seldom, because every host of a large fleet may be waiting.
func (j *Join) explainer() func(context.Context) string {
	asked, reason := time.Now(), ""
	return func(ctx context.Context) string {
		if j.Explain != nil && time.Since(asked) >= 2*j.Settle {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			asked, reason = time.Now(), strings.Join(strings.Fields(fmt.Sprintf("%.300s", j.Explain(ctx))), " ")
		}
		return reason
	}
}

func (p *planSecret) label(name string) string { return p.Metadata.Labels["rke.cattle.io/"+name] }

func (p *planSecret) text(key string) string { return string(p.Data[key]) }

type instruction struct {
	Image string
	Env   []string
}

type plan struct {
	Files        []struct{ Content string }
	Instructions []instruction
	Probes       map[string]json.RawMessage
}

func (p *planSecret) plan() (content plan) {
	// A plan that cannot be decoded is treated as having no image and no probes. Its checksum still shows whether it was applied.
	_ = json.Unmarshal(p.Data["plan"], &content)
	return content
}

var installerImage = regexp.MustCompile(`system-agent-installer-(rke2|k3s)|(rke2)r\d+$|(k3s)\d+$`)

// installer returns the plan's installer image and its distribution, if it has one.
func (p *planSecret) installer() (image, distribution string) {
	for _, instruction := range p.plan().Instructions {
		if m := installerImage.FindStringSubmatch(instruction.Image); m != nil {
			return instruction.Image, m[1] + m[2] + m[3]
		}
	}
	return "", ""
}

func (p *planSecret) checksum() string { return secret.Value(p.Data["plan"]).Digest() }

// applied reports whether the agent has applied the current plan. The state "pending" counts, because an older agent
// under Rancher 2.15 never changes it.
func (p *planSecret) applied() bool {
	return p.text("plan") != "" && p.text("applied-checksum") == p.checksum() && slices.Contains([]string{"", "succeeded", "pending"}, p.text("plan-state"))
}

// abandoned reports whether the agent will not try this plan again.
func (p *planSecret) abandoned() bool {
	return p.text("plan-state") == "failed" || p.text("plan-state") == "cancelled"
}

func (p *planSecret) failed() bool { return p.text("failed-checksum") == p.checksum() || p.abandoned() }

// probes splits those that the plan names by their health.
func (p *planSecret) probes() (healthy, unhealthy []string) {
	var statuses map[string]struct{ Healthy bool }
	_ = json.Unmarshal(p.Data["probe-statuses"], &statuses)
	for _, name := range slices.Sorted(maps.Keys(p.plan().Probes)) {
		if statuses[name].Healthy {
			healthy = append(healthy, name)
		} else {
			unhealthy = append(unhealthy, name)
		}
	}
	return healthy, unhealthy
}

// etcdIsUp reports whether the host's etcd member is healthy. It ignores the other probes, because they may need a control
// plane on a host that is still waiting for the etcd slot. K3s has no etcd probe, so there the API server's probe stands
// in for it; on a K3s host with neither, the installer itself waits for the member.
func (p *planSecret) etcdIsUp() bool {
	healthy, unhealthy := p.probes()
	return p.applied() && (slices.Contains(healthy, "etcd") || !slices.Contains(unhealthy, "etcd") && !slices.Contains(unhealthy, "kube-apiserver"))
}

var secretSetting = regexp.MustCompile(`(?i)(?:token|password|secret[\w-]*|access-key|auth)"?\s*:\s*"?([^\s",]+)`)

// redact masks the given secrets, and every secret in the plan's files and in its instructions' variables.
func (p *planSecret) redact(text string, secrets ...secret.Value) string {
	for _, instruction := range p.plan().Instructions {
		for _, pair := range instruction.Env {
			name, value, _ := strings.Cut(pair, "=")
			secrets = append(secrets, secret.InVariable(name, value))
		}
	}
	for _, file := range p.plan().Files {
		content, _ := base64.StdEncoding.DecodeString(file.Content)
		for _, m := range secretSetting.FindAllSubmatch(content, -1) {
			secrets = append(secrets, secret.Value(m[1]))
		}
	}
	return secret.Redact(text, secrets...)
}

// savedOutput returns what the failed plan's instructions printed, if they asked for that to be saved.
func (p *planSecret) savedOutput() string {
	var outputs map[string][]byte
	if unzipped, err := gzip.NewReader(bytes.NewReader(p.Data["failed-output"])); err == nil {
		_ = json.NewDecoder(io.LimitReader(unzipped, 8<<20)).Decode(&outputs)
	}
	var text string
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		text += string(outputs[name])
	}
	return text
}
