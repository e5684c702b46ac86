package systemagent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/internal/kubelet"
)

func ask(ctx context.Context, program string, args ...string) string {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	// is-active exits non-zero for every state but one, and the output is the answer.
	out, _ := exec.CommandContext(ctx, program, args...).Output()
	return strings.TrimSpace(string(out))
}

func unitState(ctx context.Context, unit string) string {
	return ask(ctx, "systemctl", "is-active", unit)
}

// unitOf is empty if the unit cannot be checked.
func (j *Join) unitOf(p *planSecret) string {
	_, distribution := p.installer()
	server := slices.Contains(j.node.Roles, "etcd") || slices.Contains(j.node.Roles, "controlplane")
	switch {
	case distribution == "" || !j.Root.Live():
		return ""
	case !server:
		return distribution + "-agent"
	case distribution == "k3s":
		return distribution
	}
	return distribution + "-server"
}

// Await returns once the plan is applied, the probes that it names pass, and the unit is active.
// The plan alone is not enough, since it starts the unit without waiting.
func (j *Join) Await(ctx context.Context) error {
	started := time.Now()
	abandoned, rejected := retry.Patience{Limit: 4 * j.Settle}, retry.Patience{Limit: 2 * j.Settle}
	var reported string
	return j.watchPlan(ctx, func(p *planSecret) error {
		unit := j.unitOf(p)
		if p.etcdIsUp() {
			if err := j.EtcdUp(ctx); err != nil {
				return err
			}
		}
		pending := j.pending(ctx, p, unit)
		if pending == "" {
			return nil
		}
		var output string
		if p.failed() && !p.applied() {
			// A first failure often passes: the agent tries again, or systemd does.
			if output = j.failureOutput(ctx, p); output != reported {
				j.Log.Warnf("the plan failed: %s", output)
			}
			reported, pending = output, "the plan, which has failed, to be applied"
		}
		evidence := output
		if unit != "" {
			// Only this join's lines. The journal may hold an earlier cluster's.
			evidence += ask(ctx, "journalctl", "--unit", unit, "--lines", "50", "--output", "cat", "--no-pager",
				"--since", fmt.Sprintf("-%ds", min(60, int(time.Since(started).Seconds())+1)))
		}
		if strings.Contains(evidence, "Node password rejected") {
			j.Waiting("the cluster to accept the node password")
			return rejected.After(j.passwordRejected(p))
		}
		rejected.Reset()
		if strings.Contains(evidence, "too many learner members") {
			return errors.New("etcd's one seat for a joining member; if no other node is joining, a dead one holds it, and must be removed from etcd")
		}
		if p.abandoned() {
			j.Waiting(pending)
			return abandoned.After(fault.New(fault.Check, "the plan failed, and the agent will not try it again: %s", output).
				Fix("Mend the cause. Then change the cluster so that Rancher makes a new plan, or delete the Machine and run join with --rejoin."))
		}
		abandoned.Reset()
		return errors.New(pending)
	})
}

// pending says what success still lacks.
func (j *Join) pending(ctx context.Context, p *planSecret, unit string) string {
	if !p.applied() {
		return "the agent to apply the plan"
	}
	if _, unhealthy := p.probes(); len(unhealthy) > 0 {
		return "these probes to pass: " + strings.Join(unhealthy, ", ")
	}
	if unit != "" && unitState(ctx, unit) != "active" {
		return "the unit " + unit + " to become active"
	}
	return ""
}

func (j *Join) passwordRejected(p *planSecret) error {
	_, distribution := p.installer()
	return fault.New(fault.Rejected, "the cluster rejects the node password, because it remembers another for the name %s", j.node.Name).
		Fix(fmt.Sprintf("If the earlier node of that name is gone, delete its Node and the Secret kube-system/%s.node-password.%s in the cluster. "+
			"If it is alive, delete this Machine and join under another name.", j.node.Name, distribution))
}

// Outcome checks the host's side of success. server is nil if it cannot be asked.
func (j *Join) Outcome(ctx context.Context, server *registration.Server, nodeName string) registration.Outcome {
	o := registration.Outcome{
		AgentRunning:   registration.Unknown("not checked under --root"),
		KubeletHealthy: registration.Unknown("the plan could not be read"),
		NodeReady:      registration.Unknown("the kubelet is not known to be healthy"),
	}
	if j.Root.Live() {
		o.AgentRunning = registration.Yes("")
		if state := unitState(ctx, inventory.AgentUnit); state != "active" {
			o.AgentRunning = registration.No(inventory.AgentUnit + " is " + state)
		}
	}
	connection, ok := inventory.ParseConnection([]byte(j.Root.Text(j.varDir() + "/" + inventory.ConnectionFile)))
	if !ok || server == nil {
		return o
	}
	quick, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	p, err := readPlan(quick, server, connection)
	if err != nil {
		return o
	}
	healthy, unhealthy := p.probes()
	switch _, distribution := p.installer(); {
	case slices.Contains(healthy, "kubelet"):
		o.KubeletHealthy = registration.Yes("")
		o.NodeReady = kubelet.NodeReady(ctx, j.Root, "/var/lib/rancher/"+distribution+"/agent/kubelet.kubeconfig", nodeName)
	case slices.Contains(unhealthy, "kubelet"):
		o.KubeletHealthy = registration.No("the plan's kubelet probe does not pass")
	default:
		o.KubeletHealthy = registration.Unknown("the plan has no kubelet probe, as on a K3s node with only the etcd role")
	}
	return o
}

// Serving reports whether the host's own cluster has its Node as Ready, whatever Rancher says.
func Serving(ctx context.Context, host *inventory.Host) bool {
	hostname, _ := os.Hostname()
	return slices.ContainsFunc(host.Kubeconfigs(), func(file string) bool {
		return kubelet.NodeReady(ctx, host.Root, file, cmp.Or(host.DistributionNode, strings.ToLower(hostname))).Holds()
	})
}
