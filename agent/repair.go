package agent

import (
	"context"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Repaired is the change that Repair made, or would make.
type Repaired struct {
	*rancher.Repair
	DryRun bool `json:"dryRun"`
}

// Unmet returns an error unless there is a change, which Rancher has then accepted unless this is a dry run.
func (r *Repaired) Unmet() error { return fault.Unseen(r.Repair != nil, "the repair was made") }

// Repair applies the repair of that name, once confirm has seen the change and saved the object.
func Repair(ctx context.Context, o Options, name, node string, confirm func(*rancher.Repair) error) (*Repaired, error) {
	repair := cluster.Repair{DryRun: o.DryRun, Confirm: confirm}
	switch {
	case name == "ghost-node" && node != "":
		repair.Node = node
	case name != "snapshot-request":
		return nil, fault.Usage.New("bad-usage", "the repairs are \"ghost-node --node NAME\" and \"snapshot-request\"")
	}
	return onCluster(ctx, o, func(ctx context.Context, c *cluster.Cluster, _ *status.Reporter) (*Repaired, error) {
		change, err := c.Repair(ctx, repair)
		if err != nil {
			return nil, err
		}
		return &Repaired{Repair: change, DryRun: o.DryRun}, nil
	})
}
