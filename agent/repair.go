package agent

import (
	"context"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/internal/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// Repair applies the repair of that name, once confirm has seen the change and saved the object.
func Repair(ctx context.Context, o Options, name, node string, confirm func(*rancherapi.Repair) error) (*rancherapi.Repair, error) {
	repair := cluster.Repair{DryRun: o.DryRun, Confirm: confirm}
	switch {
	case name == "ghost-node" && node != "":
		repair.Node = node
	case name != "snapshot-request":
		return nil, fault.Usage.New("bad-usage", "the repairs are \"ghost-node --node NAME\" and \"snapshot-request\"")
	}
	return withCluster(ctx, o, func(ctx context.Context, c *cluster.Cluster, _ *status.Reporter) (*rancherapi.Repair, error) {
		return c.Repair(ctx, repair)
	})
}
