package rke2

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/systemd"
)

// kubeletView looks at the kubelet of RKE2 or K3s.
type kubeletView struct {
	*Join
	// plan is the one in the plan Secret. If that could not be read, it is what the last plan left on the host.
	plan     *node.Plan
	nodeName string
	// since and logStart mark the start of this wait in the journal and in RKE2's kubelet.log. Older lines may be an
	// earlier cluster's.
	since    time.Time
	logStart int64
}

// follow makes the view go by a plan. The first call also marks where the logs stand.
func (v *kubeletView) follow(plan *node.Plan, nodeName string) {
	first := v.plan == nil
	v.plan, v.nodeName = plan, nodeName
	if first {
		v.since, v.logStart = time.Now(), node.LogSize(v.Root, v.files().LogFile())
	}
}

func (v *kubeletView) files() node.Distribution {
	return node.FindDistribution(v.Root, v.plan.DataDir)
}

func (v *kubeletView) secrets() []secret.Value { return append(v.plan.Secrets(), v.Token) }

// unit returns the unit that the plan starts on this host. It is empty under --root, and if the plan installs nothing.
func (v *kubeletView) unit() string {
	if !v.Root.Live() || len(v.node.Roles) == 0 {
		return ""
	}
	return v.plan.Unit(slices.Contains(v.node.Roles, role.Etcd) || slices.Contains(v.node.Roles, role.ControlPlane))
}

func (v *kubeletView) look(ctx context.Context) registration.Sighting {
	files, healthURL := v.files(), v.KubeletHealthURL
	probed := v.plan.Probes["kubelet"]
	if v.Root.Live() {
		healthURL = cmp.Or(probed, healthURL)
	}
	query := files.Query(v.nodeName)
	query.Timeout = registration.AskTimeout
	s := registration.Sighting{
		Down: node.KubeletHealthy(ctx, healthURL), Run: node.KubeletListener(healthURL),
		Uptime:  func() time.Duration { return node.KubeletUptime(healthURL) },
		Log:     func(ctx context.Context) string { return v.log(ctx, files) },
		LogHint: "journalctl -u " + cmp.Or(v.unit(), "'rke2-*' -u 'k3s*'"), Secrets: v.secrets(),
		Ask: query.Ask, Upstreams: func(context.Context) []string { return files.Upstreams() },
	}
	if v.Root.Exists(files.LogFile()) {
		s.LogHint = files.LogFile()
	}
	return s
}

// log returns what RKE2 has logged of its kubelet since the wait began. K3s keeps no such log, because its kubelet runs
// inside its own process.
func (v *kubeletView) log(ctx context.Context, files node.Distribution) string {
	log := node.LogTail(v.Root, files.LogFile(), v.logStart)
	if v.plan.Distribution == "rke2" {
		log += "\n" + node.ExitLines(v.journal(ctx, 500, time.Since(v.since)))
	}
	return log
}

// journal returns the last lines of the distribution's unit that are no older than age, or "" if they cannot be read.
func (v *kubeletView) journal(ctx context.Context, lines int, age time.Duration) string {
	if v.unit() == "" {
		return ""
	}
	text, _ := systemd.Journal(ctx, v.unit(), lines, age)
	return text
}

// expectsKubelet reports whether the host has a kubelet to wait for. Rancher does not probe that of a K3s node with only
// the etcd role, which starts only once the cluster has a control plane, so there it counts once K3s has set it up.
func (v *kubeletView) expectsKubelet() bool { return v.plan.HasKubelet() || v.files().HasStarted() }

// planNow returns the plan Secret. It is nil if server is nil or does not answer soon.
func (j *Join) planNow(ctx context.Context, server *rancher.Server) *node.Secret {
	connection, ok := inventory.ParseConnection([]byte(j.Root.Text(j.varDir() + "/" + inventory.ConnectionFile)))
	if !ok || server == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	// A member is judged by its own files while Rancher is down.
	p, _ := readPlan(ctx, server, connection)
	return p
}

// Observe looks at a host that has joined. server is nil if it cannot be asked. The caller says whether the host is registered.
func (j *Join) Observe(ctx context.Context, server *rancher.Server, nodeName string, wantReady bool) registration.Sight {
	v, p := &j.view, j.planNow(ctx, server)
	if p != nil {
		v.follow(p.Plan.OnHost(j.Root), nodeName)
	} else if v.plan == nil {
		v.follow(node.ReadConfig(j.Root), nodeName)
	}
	seen := j.watch.Observe(ctx, v.look, wantReady)
	// A plan that was read from the host has no list of probes, and so excuses nothing.
	if v.plan.Probes != nil && !v.expectsKubelet() && !wantReady {
		seen.Lacks = nil
		seen.Outcome.KubeletHealthy = registration.Unknown("the plan has no kubelet probe, as on a K3s node with only the etcd role")
	}
	if p != nil {
		address, internal := p.Addresses()
		seen.Addresses, seen.InternalAddresses = slices.Concat(seen.Addresses, address, internal), slices.Concat(seen.InternalAddresses, internal)
		if roles := p.Roles(); len(roles) > 0 {
			seen.Roles, seen.RolesByLabel = roles, false
		}
	}
	seen.Outcome.AgentRunning = j.agentRunning(ctx)
	return seen
}

func (j *Join) agentRunning(ctx context.Context) registration.Answer {
	if !j.Root.Live() {
		return registration.Unknown("not checked under --root")
	}
	if state := unitState(ctx, inventory.AgentUnit); state != "active" {
		return registration.No(inventory.AgentUnit + " is " + state)
	}
	return registration.Yes("")
}

// unitState returns a unit's state, or "unknown".
func unitState(ctx context.Context, unit string) string {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	state, _ := systemd.UnitState(ctx, unit)
	return cmp.Or(state, "unknown")
}

// Serving reports whether the host's own cluster has its Node as Ready, whatever Rancher says.
func Serving(ctx context.Context, host *inventory.Host) bool {
	hostname, _ := os.Hostname()
	return slices.ContainsFunc(host.Kubeconfigs(), func(file string) bool {
		query := node.Query{Root: host.Root, Kubeconfig: file, Name: cmp.Or(host.DistributionNode, strings.ToLower(hostname))}
		return query.Ask(ctx).Ready
	})
}
