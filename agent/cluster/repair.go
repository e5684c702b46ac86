package cluster

import (
	"context"

	"github.com/nodegate/nodegate/registration/rancher"
)

// Repair is a named fix for a cluster that is stuck.
type Repair struct {
	// Node names an RKE1 node that was deleted and that a finalizer holds. If it is empty, the fix is to unset a finished snapshot request.
	Node   string
	DryRun bool
	// Confirm is shown the change before it is made, and stops the repair by returning an error.
	Confirm func(*rancher.Repair) error
}

// Repair lets a removal go on that Rancher has got stuck in. It takes no lock: it changes no member, and the run that waits
// for the stuck removal holds the lock. The change is made only if its object is still as it was shown.
func (c *Cluster) Repair(ctx context.Context, r Repair) (change *rancher.Repair, err error) {
	api, err := c.API(ctx)
	if err != nil {
		return nil, err
	}
	if r.Node != "" {
		change, err = api.Repairs(c.Info).ReleaseNode(ctx, r.Node)
	} else {
		change, err = api.Repairs(c.Info).ClearSnapshotRequest(ctx)
	}
	if err != nil || r.DryRun {
		return change, err
	}
	if err := r.Confirm(change); err != nil {
		return nil, err
	}
	return change, api.Repairs(c.Info).Apply(ctx, change)
}
