package agent

import (
	"context"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/status"
)

// MaintainOptions says which node's maintenance is begun or ended, and on what terms.
type MaintainOptions struct {
	// Node names the node. If it is empty, this host's own is meant.
	Node string
	// End ends the maintenance, in place of beginning it.
	End bool
	cluster.MaintenanceTerms
}

func (how MaintainOptions) carryOut(ctx context.Context, m *cluster.Maintainer) (*cluster.Maintenance, error) {
	if how.End {
		return m.End(ctx)
	}
	return m.Begin(ctx)
}

// Maintain makes it safe for a node to go down for a while, or takes it back into service. After a crash it is simply called again.
func Maintain(ctx context.Context, o Options, how MaintainOptions) (*cluster.Maintenance, error) {
	if how.DryRun = o.DryRun; how.Node == "" {
		return maintainHost(ctx, o, how)
	}
	return onCluster(ctx, o, func(ctx context.Context, c *cluster.Cluster, run *status.Reporter) (*cluster.Maintenance, error) {
		node, err := c.Named(ctx, how.Node)
		if err != nil {
			return nil, err
		}
		run.Identify(node.Name(), "")
		return how.carryOut(ctx, c.Maintainer(*node, how.MaintenanceTerms))
	})
}
