package agent

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/netinfo"
	"github.com/nodegate/nodegate/registration/rancherapi"
	"github.com/nodegate/nodegate/registration/systemagent"
)

func (r *run) api() rancherapi.Client {
	return rancherapi.Client{Server: r.server, Token: r.Settings.APIToken}
}

func needAPIToken(o Options) error {
	if o.Settings.APIToken == "" || o.Settings.Server == "" {
		return fault.New(fault.Usage, "this command needs a Rancher API token, and the server").Fix("Give --api-token-file, with the join command or --server.")
	}
	return nil
}

// reachAPI finds the cluster by its name, by the saved join, or by the command's token.
func (r *run) reachAPI(ctx context.Context) error {
	if err := needAPIToken(r.Options); err != nil {
		return err
	}
	if join := r.state.Join; r.Settings.Cluster == "" && join != nil && r.sameServer(join) {
		r.clusterID = join.ClusterID
	}
	if r.Settings.Cluster == "" && r.clusterID == "" && r.Settings.Method != "" {
		if err := r.reachCluster(ctx, nil); err != nil {
			return err
		}
	}
	return r.findClusterOrFail(ctx)
}

func (r *run) findClusterOrFail(ctx context.Context) error {
	err := r.askServer(ctx, func() error {
		if err := r.connect(ctx); err != nil {
			return err
		}
		if name := cmp.Or(r.clusterID, r.Settings.Cluster); name != "" && r.cluster == nil {
			var err error
			r.cluster, err = r.api().Find(ctx, name)
			return err
		}
		return nil
	})
	if err == nil && r.cluster == nil {
		return fault.New(fault.Usage, "the cluster is not known").Fix("Name it with --cluster.")
	}
	return err
}

// findSelf returns this host's node, or nil, and the others.
func (r *run) findSelf(ctx context.Context) (me *rancherapi.Node, others rancherapi.Nodes, err error) {
	err = r.askServer(ctx, func() (err error) {
		others, err = r.api().Nodes(ctx, r.cluster)
		return err
	})
	if i := slices.IndexFunc(others, r.isSelf); i >= 0 {
		return new(others[i]), slices.Delete(others, i, i+1), err
	}
	return nil, others, err
}

// isSelf takes more than the name where it can, since another host may have that by now.
func (r *run) isSelf(n rancherapi.Node) bool {
	switch join := r.state.Join; {
	case r.cluster.RKE != nil:
		return strings.EqualFold(cmp.Or(n.RequestedHostname, n.NodeName), r.node.Name) && r.hasAddressOf(n)
	case join != nil && join.MachineID != "":
		return n.Machine == systemagent.MachineOf(systemagent.PlanName(join.MachineID))
	}
	return r.host.Connection != nil && n.Machine == systemagent.MachineOf(r.host.Connection.SecretName)
}

// hasAddressOf goes by the saved address, and on a host that a person joined by those that it has now.
func (r *run) hasAddressOf(n rancherapi.Node) bool {
	if r.node.Address != "" {
		return r.node.Address == n.CustomConfig.Address
	}
	local, _ := r.Settings.LocalNode(r.randomName())
	return slices.ContainsFunc([]string{n.CustomConfig.Address, n.CustomConfig.InternalAddress}, func(address string) bool {
		return address != "" && (address == local.Address || netinfo.Has(address))
	})
}
