package rke2

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/node"
)

// prepare does what can be done only once the plan is known, and must be done before anything is installed.
func (j *Join) prepare(ctx context.Context, plan *node.Plan) error {
	if j.Prepare != nil {
		if err := j.Prepare(ctx, plan); err != nil {
			return err
		}
	}
	return j.awaitServer(ctx)
}

// unreachablePorts dials the server that the plan names. Under --root it dials nothing, since the network is not the host's.
func (j *Join) unreachablePorts(ctx context.Context, plan *node.Plan) []node.Port {
	if !j.Root.Live() {
		return nil
	}
	return node.UnreachablePorts(ctx, plan.ServerPorts(j.node.Roles, j.Trust.Env))
}

// awaitServer warns of each port of the plan's server that cannot be reached, and waits for the one that the host joins
// through, since nothing that is installed could work without it. It follows the plan, which may come to name another server.
func (j *Join) awaitServer(ctx context.Context) error {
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
		if first := plan.ServerPorts(j.node.Roles, j.Trust.Env)[0]; ports[0].Address != first.Address || plan.HasOwnWay(j.Root) {
			return nil
		}
		return retry.Wait{Reason: "server-port-blocked", What: fmt.Sprintf("the cluster's server (%s)", ports[0]), Remedy: ports[0].Remedy()}
	})
}

// savedSuffix ends the name under which a host's own registries.yaml is kept.
const savedSuffix = ".before-rancher"

// keepRegistries warns of a hand-written registries.yaml that the plan will replace, and keeps a copy beside it.
func (j *Join) keepRegistries(plan *node.Plan) error {
	for _, name := range slices.Sorted(maps.Keys(plan.Files)) {
		if path.Base(name) != "registries.yaml" {
			continue
		}
		own := j.Root.Text(name)
		if own == "" || own == strings.TrimSpace(plan.Files[name]) || j.Root.Exists(name+savedSuffix) {
			continue
		}
		if err := j.Root.WriteFile(name+savedSuffix, []byte(own+"\n"), 0o600); err != nil {
			return err
		}
		j.Log.Warnf("Rancher's plan replaces %s, so its mirrors and logins will not apply; set them in the cluster's registry settings "+
			"in Rancher. The file is kept as %s", name, name+savedSuffix)
	}
	return nil
}
