//go:build linux

package health

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/registration/rke2"
	"github.com/nodegate/nodegate/systemd"
)

// distribution is the setup of a node of RKE2 or K3s. Its observer's Plan is what the last plan left on the host.
type distribution struct {
	*look
	node.Distribution
	// saved is Rancher's agent as it is set up here. It has no Connection if the file cannot be read.
	saved rke2.Agent
	// secret asks Rancher for the plan Secret, only once in a look.
	secret func() (*node.Secret, error)
}

func newDistribution(ctx context.Context, l *look) *distribution {
	d := &distribution{look: l, saved: rke2.AgentOn(l.Settings.Root, l.host.Connection, l.Settings.AgentEnv())}
	d.Distribution = node.Distribution{Subject: l.subject(), Plan: node.ReadConfig(l.Settings.Root), DataDirs: l.host.DataDirs}
	d.Unit = strings.TrimSuffix(d.enabledUnit(), ".service")
	if c := l.host.Connection; c != nil {
		l.link = d.saved.Way(c.CA)
	}
	d.secret = sync.OnceValues(func() (*node.Secret, error) {
		if l.link == nil {
			return nil, errors.New("the agent's connection file is missing, or only root can read it")
		}
		return rke2.ReadPlan(ctx, l.link.Verified(), l.host.Connection)
	})
	return d
}

func (d *distribution) record(context.Context) Check {
	_, err := d.secret()
	switch {
	case errors.Is(err, node.ErrPlanGone):
		return failed(machineDeleted, "Rancher denies this host's plan, as it does once the Machine or its cluster has been deleted",
			"If Rancher still lists the node, as after a restore, only the agent's token is out of date. "+node.ReinstallAgent+
				" Otherwise clean this host, or join it again with: nodegate join --rejoin")
	case err != nil:
		return unknown(err.Error())
	}
	return passed("Rancher has the Machine %s", registration.MachineOf(d.host.Connection.SecretName))
}

func (d *distribution) plan(ctx context.Context) Check {
	s, err := d.secret()
	if err != nil {
		return unknown("the plan could not be read")
	}
	switch _, unhealthy := s.Probes(); {
	case !s.HasPlan():
		return failed("plan-awaited", "Rancher has not made a plan for this host", "See the cluster's page in Rancher.")
	case s.Failed():
		output := s.FailureOutput(ctx, d.Root, d.secrets...)
		remedy := "Mend what it names. For more, see: journalctl -u rancher-system-agent"
		if symptom, known := node.Recognize(output); known {
			remedy = symptom.Remedy
		}
		return failed("plan-failed", "the plan failed: "+cmp.Or(output, "its output is not in the agent's journal"), remedy)
	case !s.Applied() && d.Root.Live() && d.AgentIsStuck(ctx):
		return failed("agent-stuck", "Rancher's agent keeps refusing its plan as too old, since the plan's Secret was made anew",
			"Run \"systemctl restart rancher-system-agent\", which leaves pods alone.")
	case !s.Applied():
		return warned("plan-pending", "the agent has not applied the latest plan yet",
			"That is normal during an upgrade. If it lasts, see: journalctl -u rancher-system-agent")
	case len(unhealthy) == 0:
		return passed("the plan is applied, and its probes pass")
	default:
		failing := "these probes of the plan fail: " + strings.Join(unhealthy, ", ")
		causes := d.RunProbes(ctx, s.Plan, unhealthy)
		if (len(causes) == 0 || causes[0].Follows) && d.has(role.Etcd) {
			if cause, found := node.SilentPeers(ctx, d.Root, d.recentJournal(ctx)); found {
				causes = []node.Cause{cause}
			}
		}
		if len(causes) == 0 {
			return following(failed("probes-failing", failing, "See the logs of those programs, below /var/log/pods."))
		}
		c := failedBy(causes[0])
		c.Observed += "; " + failing
		return c
	}
}

func (d *distribution) agent(ctx context.Context) Check {
	if !d.Root.Live() {
		return unknown(notLive)
	}
	unit := d.Program(ctx, inventory.AgentUnit)
	if pod, crashed := node.CrashedPod(d.Root, node.ClusterAgentPods, d.secrets); crashed && unit.Well {
		c := failed("cluster-agent-down", pod.String(), "Rancher cannot manage the cluster without this pod. It uses the cluster's DNS, the pod "+
			"network and its own CATTLE_CA_CHECKSUM, and not this host's /etc/hosts or CAs. See "+pod.LogHint+".")
		c.follows = d.link != nil && d.ping() != nil
		return c
	}
	c := judgeProgram(unit)
	// The agent ends in these words whatever keeps it from Rancher.
	c.follows = c.follows || strings.Contains(unit.LastError, "error while connecting to Kubernetes cluster")
	return c
}

func (d *distribution) staleCA(ctx context.Context) Check {
	c := d.host.Connection
	return newCA(ctx, rancher.Trust{URL: c.Server, Env: d.saved.Env, Installer: true}, c.File,
		"Run nodegate join with Rancher's current command, which replaces that copy and leaves pods alone.")
}

// enabledUnit returns the distribution's unit that is enabled, or "". RKE2 installs both of its units and enables one.
func (d *distribution) enabledUnit() string {
	for _, u := range d.host.Units {
		if u.Name != inventory.AgentUnit && len(u.Links) > 0 {
			return u.Name
		}
	}
	return ""
}

// unit returns the unit that should run Kubernetes here, or "" if none is installed.
func (d *distribution) unit() string {
	if enabled := d.enabledUnit(); enabled != "" {
		return enabled
	}
	plan := d.Plan
	if s, err := d.secret(); err == nil && s.HasPlan() {
		plan = s.Plan
	}
	return plan.Unit(d.has(role.Etcd) || d.has(role.ControlPlane))
}

// configDir is where a host's own settings for the distribution go.
func (d *distribution) configDir() string {
	return "/etc/rancher/" + d.Plan.Distribution + "/config.yaml.d"
}

func (d *distribution) recentJournal(ctx context.Context) string {
	if !d.Root.Live() {
		return ""
	}
	return d.Journal(ctx, logLines, 5*time.Minute)
}

func (d *distribution) has(name string) bool {
	if d.join != nil && len(d.join.Node.Roles) > 0 {
		return slices.Contains(d.join.Node.Roles, name)
	}
	return name != role.Worker && d.Root.Exists(d.DataDir()+"/server/tls")
}

func (d *distribution) services(ctx context.Context) Check {
	unit := d.unit()
	switch {
	case !d.Root.Live():
		return unknown(notLive)
	case unit == "":
		return following(failed("program-down", "neither RKE2 nor K3s is installed", "See: journalctl -u rancher-system-agent"))
	}
	program := d.Program(ctx, unit)
	c := judgeProgram(program)
	if c.Status != preflight.Fail {
		return c
	}
	if program.State != "inactive" {
		journal := d.recentJournal(ctx)
		if cause, found := node.EtcdObstacle(ctx, d.Root, journal); found {
			return failedBy(cause)
		}
		if c.follows {
			if cause, found := node.SilentPeers(ctx, d.Root, journal); found {
				return failedBy(cause)
			}
		}
	}
	// A unit that no plan has started yet was not stopped by anyone.
	if s, err := d.secret(); err == nil && !s.EverApplied() && program.LastError == "" {
		c.follows = true
	}
	return c
}

func (d *distribution) serverPorts(context.Context) []node.Port {
	plan := d.Plan
	if s, err := d.secret(); err == nil && plan.Server == "" {
		plan = s.Plan
	}
	ports := map[string]node.Port{}
	for _, address := range d.Upstreams() {
		if host, _, _ := net.SplitHostPort(address); !net.ParseIP(host).IsLoopback() {
			ports[address] = node.Port{Address: address, Purpose: "an API server of the cluster"}
		}
	}
	own := plan.ServerPorts(slices.DeleteFunc(role.All(), func(name string) bool { return !d.has(name) }), d.saved.Env)
	for _, port := range own {
		delete(ports, port.Address)
	}
	for _, address := range slices.Sorted(maps.Keys(ports)) {
		own = append(own, ports[address])
	}
	return own
}

// hasKubelet goes by the plan, because a K3s node with only the etcd role has no kubelet.
func (d *distribution) hasKubelet() bool {
	if !d.Root.Live() {
		return false
	}
	if s, err := d.secret(); err == nil && s.HasPlan() {
		return s.Plan.HasKubelet()
	}
	return d.HasStarted()
}

func (d *distribution) whyDown(ctx context.Context, k node.Kubelet) node.Program {
	// If the unit has been stopped, the log's last exit is an old one that has nothing to do with it.
	state, _ := systemd.UnitState(ctx, d.unit())
	if last, exited := d.Explain(ctx, k); exited && (state == "active" || state == "activating") {
		last.State = "down"
		return last
	}
	return node.Program{}
}

func (d *distribution) certificateFiles() []string { return d.Certificates() }
