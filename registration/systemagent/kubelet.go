package systemagent

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/kubelet"
	"github.com/nodegate/nodegate/internal/nodeplan"
	"github.com/nodegate/nodegate/internal/program"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/role"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/internal/units"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/internal/nodewatch"
)

// kubeletView looks at the kubelet of RKE2 or K3s.
type kubeletView struct {
	*Join
	// plan is the one in the plan Secret. If that could not be read, it is what the last plan left on the host.
	plan     *nodeplan.Plan
	nodeName string
	// since and logStart mark the start of this wait in the journal and in RKE2's kubelet.log. Older lines may be an
	// earlier cluster's.
	since    time.Time
	logStart int64
}

func (v *kubeletView) files() kubelet.Distribution {
	return kubelet.FindDistribution(v.Root, v.plan.DataDir)
}

func (v *kubeletView) secrets() []secret.Value { return append(v.plan.Secrets(), v.Token) }

// unit returns the unit that the plan starts on this host. It is empty under --root, and if the plan installs nothing.
func (v *kubeletView) unit() string {
	if !v.Root.Live() || len(v.node.Roles) == 0 {
		return ""
	}
	return v.plan.Unit(slices.Contains(v.node.Roles, role.Etcd) || slices.Contains(v.node.Roles, role.ControlPlane))
}

func (v *kubeletView) look(ctx context.Context) nodewatch.Sighting {
	files, healthURL := v.files(), v.KubeletHealthURL
	probed := v.plan.Probes["kubelet"]
	if v.Root.Live() {
		healthURL = cmp.Or(probed, healthURL)
	}
	query := files.Query(v.nodeName)
	query.Timeout = nodewatch.AskTimeout
	s := nodewatch.Sighting{
		Down: kubelet.Healthy(ctx, healthURL), Run: kubelet.Listener(healthURL),
		// A plan that was read from the host has no list of probes, so there the kubeconfig alone shows that a kubelet is due.
		Optional: !v.Root.Live() || !files.HasStarted() || v.plan.Probes != nil && probed == "",
		Log:      func(ctx context.Context) string { return v.log(ctx, files) },
		LogHint:  "journalctl -u " + cmp.Or(v.unit(), "'rke2-*' -u 'k3s*'"), Secrets: v.secrets(),
		Ask: query.Ask, Upstreams: func(context.Context) []string { return files.Upstreams() },
	}
	if v.Root.Exists(files.LogFile()) {
		s.LogHint = files.LogFile()
	}
	return s
}

// log returns what RKE2 has logged of its kubelet since the wait began. K3s keeps no such log, because its kubelet runs
// inside its own process.
func (v *kubeletView) log(ctx context.Context, files kubelet.Distribution) string {
	log := program.Tail(v.Root, files.LogFile(), v.logStart)
	if v.plan.Distribution == "rke2" {
		log += "\n" + program.ExitLines(v.journal(ctx, 500, time.Since(v.since)))
	}
	return log
}

// journal returns the last lines of the distribution's unit that are no older than age, or "" if they cannot be read.
func (v *kubeletView) journal(ctx context.Context, lines int, age time.Duration) string {
	if v.unit() == "" {
		return ""
	}
	text, _ := units.Journal(ctx, v.unit(), lines, age)
	return text
}

// view returns a view of a joined host's kubelet, and the plan Secret. That is nil if server is nil or does not answer soon.
func (j *Join) view(ctx context.Context, server *registration.Server, nodeName string) (*kubeletView, *nodeplan.Secret) {
	v := &kubeletView{Join: j, plan: nodeplan.ReadConfig(j.Root), nodeName: nodeName, since: time.Now()}
	connection, ok := inventory.ParseConnection([]byte(j.Root.Text(j.varDir() + "/" + inventory.ConnectionFile)))
	if !ok || server == nil {
		return v, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	p, err := readPlan(ctx, server, connection)
	if err != nil {
		return v, nil
	}
	v.plan = p.Plan.OnHost(j.Root)
	return v, p
}

// AwaitReady returns once the joined host's Node is Ready, or at once if the Node cannot be asked for. server may be nil.
func (j *Join) AwaitReady(ctx context.Context, server *registration.Server, nodeName string) error {
	view, p := j.view(ctx, server, nodeName)
	if p != nil && !p.Plan.HasKubelet() {
		return nil
	}
	return nodewatch.AwaitReady(ctx, retry.TimingFor(j.Settle), view.look, j.Waiting)
}

// Outcome checks the host's side of success as it is now. server is nil if it cannot be asked.
func (j *Join) Outcome(ctx context.Context, server *registration.Server, nodeName string) registration.Outcome {
	view, p := j.view(ctx, server, nodeName)
	sighting := view.look(ctx)
	o := sighting.Outcome(ctx)
	if sighting.Down != nil && sighting.Optional {
		o.KubeletHealthy = kubeletByProbe(p)
	}
	o.AgentRunning = registration.Unknown("not checked under --root")
	if j.Root.Live() {
		o.AgentRunning = registration.Yes("")
		if state := unitState(ctx, inventory.AgentUnit); state != "active" {
			o.AgentRunning = registration.No(inventory.AgentUnit + " is " + state)
		}
	}
	return o
}

// unitState returns a unit's state, or "unknown".
func unitState(ctx context.Context, unit string) string {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	state, _ := units.State(ctx, unit)
	return cmp.Or(state, "unknown")
}

// kubeletByProbe gives the agent's word on a kubelet that nodegate cannot see for itself. p is nil if the plan could not be read.
func kubeletByProbe(p *nodeplan.Secret) registration.Answer {
	if p == nil {
		return registration.Unknown("the plan could not be read")
	}
	switch healthy, _ := p.Probes(); {
	case !p.Plan.HasKubelet():
		return registration.Unknown("the plan has no kubelet probe, as on a K3s node with only the etcd role")
	case slices.Contains(healthy, "kubelet"):
		return registration.Yes("by the agent's probe only")
	}
	return registration.No("the plan's kubelet probe does not pass")
}

// Serving reports whether the host's own cluster has its Node as Ready, whatever Rancher says.
func Serving(ctx context.Context, host *inventory.Host) bool {
	hostname, _ := os.Hostname()
	return slices.ContainsFunc(host.Kubeconfigs(), func(file string) bool {
		query := kubelet.Query{Root: host.Root, Kubeconfig: file, Name: cmp.Or(host.DistributionNode, strings.ToLower(hostname))}
		return query.Ask(ctx).Ready
	})
}
