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

	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rke2"
	"github.com/nodegate/nodegate/systemd"
)

// distribution is the setup of a node of RKE2 or K3s. Its observer's Plan is what the last plan left on the host.
type distribution struct {
	*look
	node.Distribution
	env map[string]string
	// secret asks Rancher for the plan Secret, only once in a look.
	secret func() (*node.Secret, error)
}

func newDistribution(ctx context.Context, l *look) *distribution {
	d := &distribution{look: l, env: l.Settings.AgentEnv()}
	d.Distribution = node.Distribution{Subject: l.subject(), Plan: node.ReadConfig(l.Settings.Root), DataDirs: l.host.DataDirs}
	// Rancher's installer saves the agent's proxy settings in this file.
	for line := range strings.Lines(d.Root.Text("/etc/systemd/system/rancher-system-agent.env")) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), "="); strings.HasSuffix(strings.ToUpper(name), "_PROXY") {
			d.env[name] = strings.Trim(value, `"'`)
		}
	}
	if c := l.host.Connection; c != nil {
		l.link = l.agentsWay(c.Server, c.CA, d.env)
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
			"If Rancher is being restored, wait. Otherwise clean this host, or join it again with: nodegate join --rejoin")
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
		return failed("plan-failed", "the plan failed: "+cmp.Or(output, "its output is not in the agent's journal"),
			"Mend what it names. For more, see: journalctl -u rancher-system-agent")
	case !s.Applied():
		return warned("plan-pending", "the agent has not applied the latest plan yet",
			"That is normal during an upgrade. If it lasts, see: journalctl -u rancher-system-agent")
	case len(unhealthy) == 0:
		return passed("the plan is applied, and its probes pass")
	default:
		for _, probe := range unhealthy {
			if pod, found := node.StaticPodProgram(d.Root, probe, d.secrets); found && pod.LastError != "" {
				return judgeProgram(pod)
			}
		}
		return failed("probes-failing", "these probes of the plan fail: "+strings.Join(unhealthy, ", "), "See the logs of those programs, below /var/log/pods.")
	}
}

func (d *distribution) agent(ctx context.Context) Check {
	if !d.Root.Live() {
		return unknown(notLive)
	}
	return judgeProgram(d.Program(ctx, inventory.AgentUnit))
}

// unit returns the unit that should run Kubernetes here, or "" if none is installed. RKE2 installs both of its units and enables one.
func (d *distribution) unit() string {
	for _, u := range d.host.Units {
		if u.Name != inventory.AgentUnit && len(u.Links) > 0 {
			return u.Name
		}
	}
	plan := d.Plan
	if s, err := d.secret(); err == nil && s.HasPlan() {
		plan = s.Plan
	}
	return plan.Unit(d.has(role.Etcd) || d.has(role.ControlPlane))
}

func (d *distribution) has(name string) bool {
	if d.join != nil && len(d.join.Node.Roles) > 0 {
		return slices.Contains(d.join.Node.Roles, name)
	}
	return name != role.Worker && d.Root.Exists(d.DataDir()+"/server/tls")
}

func (d *distribution) services(ctx context.Context) Check {
	switch unit := d.unit(); {
	case !d.Root.Live():
		return unknown(notLive)
	case unit == "":
		return failed("program-down", "neither RKE2 nor K3s is installed", "See the plan check, and: journalctl -u rancher-system-agent")
	default:
		return judgeProgram(d.Program(ctx, unit))
	}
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
	own := plan.ServerPorts(slices.DeleteFunc(role.All(), func(name string) bool { return !d.has(name) }), d.env)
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

func (d *distribution) certificateFiles() []string {
	dir := d.DataDir()
	return []string{dir + "/agent/*.crt", dir + "/server/tls/*.crt", dir + "/server/tls/etcd/*.crt"}
}
