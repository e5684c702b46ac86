package rke2

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
)

// HandOver waits for a plan, and only then installs Rancher's agent. It pulls images for as long as the host has to wait, for
// its plan and then for its turn.
func (j *join) HandOver(ctx context.Context) error {
	prefetch := j.Prefetch(ctx, j.kubernetesVersion)
	defer prefetch.Stop()
	p, err := j.awaitPlan(ctx)
	if err != nil {
		return err
	}
	// Restarting a running agent could interrupt the plan that it is applying.
	if !j.installer.agentStarted(ctx) {
		err = j.startAgent(ctx, p, prefetch)
	}
	// Remove the interlock file that an installer leaves if it is cut off. The agent would hold plans back for 5 minutes.
	return errors.Join(err, j.Root.Remove(j.installer.interlock()))
}

// startAgent checks the host against its plan, waits for its turn and runs the installer. The checks come first, so that a host
// which turns out to be unfit never holds the etcd slot.
func (j *join) startAgent(ctx context.Context, p *node.Secret, prefetch registration.Prefetch) error {
	plan, cluster := p.Plan.OnHost(j.Root), p.Label("cluster-name")
	if err := j.CheckPlan(ctx, plan); err != nil {
		return err
	}
	if err := j.awaitServer(ctx); err != nil {
		return err
	}
	// Without an API token only the plan tells the cluster's name, which status shows and a later leave goes by.
	if err := j.NameCluster(cluster); err != nil {
		return err
	}
	if err := j.takeTurn(ctx, cluster); err != nil {
		return err
	}
	prefetch.FollowPlan(plan)
	if err := j.installer.ensureAddress(plan); err != nil {
		return err
	}
	if err := j.installer.keepRegistries(plan); err != nil {
		return err
	}
	return j.installer.run(ctx, j.server.Installer, j.connection.Token)
}

// takeTurn returns once an etcd host may add its member. Any other host has no turn to wait for.
func (j *join) takeTurn(ctx context.Context, cluster string) error {
	if !j.Node.Has(role.Etcd) {
		return nil
	}
	if cluster == "" && j.Leased {
		return fault.Rejected.New("plan-names-no-cluster", "the plan Secret names no cluster, so there is no etcd slot to take").
			Fix("Please report this, with the Rancher version.")
	}
	if _, err := j.Etcd.Take(ctx, cluster); err != nil {
		return err
	}
	defer j.Etcd.Drop(ctx)
	return j.Etcd.Pin(ctx)
}

// unreachablePorts dials the server that the plan names. Under --root it dials nothing, since the network is not the host's.
func (j *join) unreachablePorts(ctx context.Context, plan *node.Plan) []node.Port {
	if !j.Root.Live() {
		return nil
	}
	return node.UnreachablePorts(ctx, plan.ServerPorts(j.Node.Roles, j.Link.Trust().Env))
}

// awaitServer warns of each port of the plan's server that cannot be reached, and waits for the one that the host joins
// through, since nothing that is installed could work without it. It follows the plan, which may come to name another server.
func (j *join) awaitServer(ctx context.Context) error {
	var warned []string
	return j.watchPlan(ctx, func(p *node.Secret) error {
		plan := p.Plan.OnHost(j.Root)
		ports := j.unreachablePorts(ctx, plan)
		if len(ports) == 0 || ctx.Err() != nil {
			return ctx.Err()
		}
		for _, port := range ports {
			if !slices.Contains(warned, port.Address) {
				warned = append(warned, port.Address)
				j.Log.Warnf("%s. %s", port, port.Remedy())
			}
		}
		// Only the first port is needed in any case. The others may be served by another of the cluster's servers.
		if first := plan.ServerPorts(j.Node.Roles, j.Link.Trust().Env)[0]; ports[0].Address != first.Address || plan.HasOwnWay(j.Root) {
			return nil
		}
		return retry.Wait{Reason: "server-port-blocked", What: fmt.Sprintf("the cluster's server (%s)", ports[0]), Remedy: ports[0].Remedy()}
	})
}
