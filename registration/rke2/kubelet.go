package rke2

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/systemd"
)

// follow makes the observer go by a plan. Under --root, and for a plan that installs nothing, it has no unit to look at.
func (j *join) follow(plan *node.Plan) {
	o := &j.observer
	o.Subject = node.Subject{Root: j.Root, Name: j.Node.Name, HealthURL: j.KubeletHealthURL, Secrets: []secret.Value{j.Token}, Timeout: registration.AskTimeout}
	if j.connection != nil {
		o.Secrets = append(o.Secrets, j.connection.Token)
	}
	// Only in a run that has registered the host are the roles sure to be those that its plan was made for.
	if j.Root.Live() && j.connection != nil {
		o.Unit = plan.Unit(j.Node.Has(role.Etcd) || j.Node.Has(role.ControlPlane))
	}
	o.Follow(plan)
}

// expectsKubelet reports whether the host has a kubelet to wait for. Rancher does not probe that of a K3s node with only
// the etcd role, which starts only once the cluster has a control plane, so there it counts once K3s has set it up.
func (j *join) expectsKubelet() bool { return j.observer.Plan.HasKubelet() || j.observer.HasStarted() }

// planNow returns the plan Secret. It is nil if server is nil or does not answer soon. A recent answer serves again, since
// the wait for a Node to be Ready can be long.
func (j *join) planNow(ctx context.Context, server *rancher.Server) *node.Secret {
	if j.observed != nil && time.Since(j.observedAt) < retry.TimingFor(j.Settle).Ask {
		return j.observed
	}
	connection, ok := inventory.ParseConnection([]byte(j.Root.Text(j.installer.varDir() + "/" + inventory.ConnectionFile)))
	if !ok || server == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	// A member is judged by its own files while Rancher is down.
	j.observed, _ = ReadPlan(ctx, server, connection)
	j.observedAt = time.Now()
	return j.observed
}

// Observe looks at a host that has joined. The caller says whether the host is registered.
func (j *join) Observe(ctx context.Context, wantReady bool) registration.Sight {
	p := j.planNow(ctx, j.Link.Verified())
	if p != nil {
		j.follow(p.Plan.OnHost(j.Root))
	} else if j.observer.Plan == nil {
		j.follow(node.ReadConfig(j.Root))
	}
	seen := j.watch.Observe(ctx, j.observer, wantReady)
	// A plan that was read from the host has no list of probes, and so excuses nothing.
	if j.observer.Plan.Probes != nil && !j.expectsKubelet() && !wantReady {
		seen.Lacks = nil
		seen.Outcome.KubeletHealthy = registration.Unknown("the plan has no kubelet probe, as on a K3s node with only the etcd role")
	}
	if p != nil {
		address, internal := p.Addresses()
		seen.Addresses, seen.InternalAddresses = slices.Concat(seen.Addresses, address, internal), internal
		if roles := p.Roles(); len(roles) > 0 {
			seen.Roles, seen.RolesByLabel = roles, false
		}
	}
	seen.Outcome.AgentRunning = j.agentRunning(ctx)
	return seen
}

func (j *join) agentRunning(ctx context.Context) registration.Answer {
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
