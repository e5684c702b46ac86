//go:build linux

package health

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/systemd"
)

// lookTimeout bounds one look. On a well host every answer comes within milliseconds.
const lookTimeout = 8 * time.Second

// Check is one thing that was looked at.
type Check struct {
	preflight.Result
	// Reason is set for a warning, a failure and an unknown.
	Reason fault.Reason `json:"reason,omitempty"`
	// Because is the id of the check whose failure accounts for this one, which then has no remedy of its own.
	Because string `json:"because,omitempty"`
	// follows marks a failure that says nothing of its own cause.
	follows bool
	// unanswered marks a failure that is only the lack of an answer, so that asking again may bring one.
	unanswered bool
}

// Report is the result of one look.
type Report struct {
	Healthy  bool      `json:"healthy"`
	NodeName string    `json:"nodeName,omitempty"`
	Time     time.Time `json:"time"`
	Checks   []Check   `json:"checks"`
}

// unseenReason is the reason of a check that could not look.
const unseenReason fault.Reason = "health-unknown"

// Unmet returns nil only if every check that applies has looked, and none has failed. A cause is named before all else.
func (r *Report) Unmet() error {
	var unseen []string
	for _, c := range r.CausesFirst() {
		switch c.Status {
		case preflight.Fail:
			return fault.Check.New(c.Reason, "the node is not well: %s", c.Observed).Fix(c.Remedy)
		case preflight.Unproven:
			unseen = append(unseen, c.ID+" ("+c.Observed+")")
		}
	}
	if len(r.Checks) == 0 {
		unseen = []string{"all of them"}
	}
	if len(unseen) > 0 {
		return fault.Timeout.New(unseenReason, "these checks could not look: %s", strings.Join(unseen, ", ")).
			Fix("Mend what keeps them from looking. To wait longer for an answer, give --timeout.")
	}
	return nil
}

// Denied reports whether the look shows that the host is in no cluster any more: Rancher denies its node, or its files are gone.
func (r *Report) Denied() bool {
	return slices.ContainsFunc(r.Checks, func(c Check) bool {
		return slices.Contains([]fault.Reason{NotANode, filesGone, machineDeleted, nodeDeleted}, c.Reason)
	})
}

// settled reports whether looking again is pointless, because the node is well or something on it is seen to be broken.
func (r *Report) settled() bool {
	return r.Healthy || slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Status == preflight.Fail && !c.unanswered })
}

// Subject is the host to look at.
type Subject struct {
	Settings *config.Settings
	// Docker is nil if the host has none.
	Docker *docker.Client
	Ledger *state.Ledger
}

// Open reads the saved state as it is now, and finds Docker. It takes no lock.
func Open(s *config.Settings) (n Subject, err error) {
	if err := host.NeedRoot(s); err != nil {
		return n, err
	}
	if n.Ledger, err = state.OpenLedger(s, nil); err != nil {
		return n, err
	}
	n.Settings = s
	n.Docker, err = docker.Find(s.Root, s.DockerHost)
	return n, err
}

// Close closes the Docker client.
func (n Subject) Close() {
	if n.Docker != nil {
		_ = n.Docker.Close()
	}
}

// look is one pass over a node. Its checks run at the same time, and only read it.
type look struct {
	Subject
	// join is nil unless nodegate has joined this host, or has seen that it is a member.
	join    *hoststate.SavedJoin
	host    *inventory.Host
	setup   setup
	secrets []secret.Value
	// link is the way to Rancher that its agent takes. It is nil if the host does not show one.
	link *rancher.Link
	// ownNode asks the cluster about the Node, only once in a look.
	ownNode func() node.Object
	// ping asks over link whether Rancher itself answers, only once in a look.
	ping func() error
}

// checks lists what is looked at on every node, with the causes before their effects.
var checks = []struct {
	id  string
	run func(*look, context.Context) Check
}{
	{"address", compareSaved("address")},
	{"certificates", compareSaved("certificates")},
	{"saved", compareSaved("saved")},
	{"rancher", (*look).rancher},
	{"record", func(l *look, ctx context.Context) Check { return l.setup.record(ctx) }},
	{"agent", func(l *look, ctx context.Context) Check { return l.setup.agent(ctx) }},
	{"servers", (*look).servers},
	{"kubernetes", func(l *look, ctx context.Context) Check { return l.setup.services(ctx) }},
	{"kubelet", (*look).kubelet},
	{"plan", func(l *look, ctx context.Context) Check { return l.setup.plan(ctx) }},
	{"node", (*look).node},
	{"drift", (*look).drift},
	{"quarantines", (*look).quarantines},
}

// Await looks until every check has an answer or one finds a fault, and starts no new look once patience is over.
// It returns the last look that ctx did not cut short, or else the first.
func (n Subject) Await(ctx context.Context, patience time.Duration) (last *Report) {
	// The error is the last look's, which the caller gets from the report.
	_ = retry.Policy{First: 200 * time.Millisecond, Max: 2 * time.Second, Within: patience}.Do(ctx, func() error {
		if report := n.lookOnce(ctx); last == nil || ctx.Err() == nil {
			last = report
		}
		if last.settled() {
			return nil
		}
		return fault.Passing(last.Unmet())
	})
	return last
}

// Watch gives saw a look at each interval until ctx ends. It opens the host anew each time, since a join may have run meanwhile.
func Watch(ctx context.Context, s *config.Settings, interval time.Duration, saw func(Subject, *Report)) error {
	systemd.Ready()
	for ctx.Err() == nil {
		n, err := Open(s)
		if err != nil {
			return err
		}
		report := n.lookOnce(ctx)
		if n.Close(); ctx.Err() == nil {
			saw(n, report)
		}
		// If ctx ends the pause, it also ends the loop.
		_ = retry.Sleep(ctx, interval)
	}
	return nil
}

// lookOnce judges the node as it is now. What it returns is redacted.
func (n Subject) lookOnce(ctx context.Context) *Report {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	l, membership := n.begin(ctx)
	membership.ID = "member"
	report := &Report{Time: time.Now().UTC().Truncate(time.Second), Checks: []Check{membership}}
	if l.link != nil {
		defer l.link.Close()
	}
	if l.setup != nil {
		l.ownNode = sync.OnceValue(func() node.Object { return l.setup.Node(ctx) })
		l.ping = sync.OnceValue(func() error { return l.pingRancher(ctx) })
		results := make([]Check, len(checks))
		var running sync.WaitGroup
		for i, c := range checks {
			running.Go(func() {
				results[i] = c.run(l, ctx)
				results[i].ID = c.id
			})
		}
		running.Wait()
		fold(results)
		report.Checks, report.NodeName = append(report.Checks, results...), cmp.Or(l.ownNode().Name, l.registeredName())
	}
	for i := range report.Checks {
		c := &report.Checks[i]
		c.Observed, c.Remedy = secret.Redact(c.Observed, l.secrets...), secret.Redact(c.Remedy, l.secrets...)
	}
	report.Healthy = report.Unmet() == nil
	return report
}

// begin finds out what kind of node the host is. The look has no setup if it is none.
func (n Subject) begin(ctx context.Context) (*look, Check) {
	host, err := inventory.Glance(ctx, n.Settings.Root, n.Docker)
	l := &look{Subject: n, host: host, secrets: secretsOn(host, n.Settings)}
	if !n.Ledger.Cloned() {
		l.join = n.Ledger.Join()
	}
	isOurs := l.join != nil && l.join.Registered && !l.join.Left
	switch {
	case l.join != nil && l.join.Left && !host.Active():
		return l, failed(NotANode, "this host has left its cluster", "To join again, run: nodegate join --rejoin")
	case host.Connection != nil || slices.ContainsFunc(host.Units, func(u inventory.Unit) bool { return len(u.Links) > 0 }):
		l.setup = newDistribution(ctx, l)
	case err != nil:
		return l, unanswered("docker-not-answering", "Docker is installed and does not answer: "+err.Error(), "Start Docker.")
	case len(host.Agents) > 0 || host.Has(inventory.Kubelet):
		l.setup = newRKE1(l)
	case isOurs:
		return l, failed(filesGone, "this host joined as "+l.join.Node.Name+", and nothing of the cluster is on it now", "Run: nodegate join")
	default:
		return l, failed(NotANode, "this host is not a node of a Rancher cluster", "To see how far a join has come, run: nodegate status")
	}
	if isOurs && !l.join.Joined {
		return l, warned("join-unfinished", "this host has registered, and its join has not finished", "See: nodegate status")
	}
	return l, passed("this host is a node of a Rancher cluster")
}

// secretsOn returns the secrets of the settings, and those that the host holds.
func secretsOn(host *inventory.Host, s *config.Settings) []secret.Value {
	secrets := append(s.Secrets(), node.ReadConfig(s.Root).Secrets()...)
	for _, agent := range host.Agents {
		secrets = append(secrets, agent.Token)
	}
	if host.Connection != nil {
		secrets = append(secrets, host.Connection.Token)
	}
	return secrets
}

// subject describes the node to its observer.
func (l *look) subject() node.Subject {
	return node.Subject{Root: l.Settings.Root, Name: l.registeredName(), HealthURL: l.Settings.KubeletHealthURL, Secrets: l.secrets}
}

func (l *look) registeredName() string {
	if l.join != nil {
		return l.join.Node.Name
	}
	if len(l.host.NodeNames) > 0 {
		return l.host.NodeNames[0]
	}
	return l.host.DistributionNode
}

func passed(format string, args ...any) Check {
	return Check{Result: preflight.Result{Status: preflight.Pass, Observed: fmt.Sprintf(format, args...)}}
}

func unknown(why string) Check {
	return Check{Result: preflight.Result{Status: preflight.Unproven, Observed: why}, Reason: unseenReason}
}

func skipped(why string) Check {
	return Check{Result: preflight.Result{Status: preflight.Skipped, Observed: why}}
}

func warned(reason fault.Reason, observed, remedy string) Check {
	return Check{Result: preflight.Result{Status: preflight.Warn, Observed: observed, Remedy: remedy}, Reason: reason}
}

func failed(reason fault.Reason, observed, remedy string) Check {
	return Check{Result: preflight.Result{Status: preflight.Fail, Observed: observed, Remedy: remedy}, Reason: reason}
}

// unanswered is a failure to get an answer from a server that the node needs.
func unanswered(reason fault.Reason, observed, remedy string) Check {
	c := failed(reason, observed, remedy)
	c.unanswered = true
	return c
}

const notLive = "only the running system shows this, and not --root"
