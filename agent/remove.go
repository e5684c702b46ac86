package agent

import (
	"context"
	"fmt"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
)

// Removal is what Remove did, or would do.
type Removal struct {
	Cluster string `json:"cluster"`
	DryRun  bool   `json:"dryRun"`
	// Nodes are in the order of their removal.
	Nodes []cluster.Step `json:"nodes"`
	// Kept lists the nodes that a sweep found down, and left in the cluster.
	Kept []cluster.Kept `json:"kept,omitempty"`

	// out counts the nodes that have been seen to be out of the cluster.
	out int
	// swept means that the run has looked for its nodes itself, so that there may be none.
	swept bool
}

// Unmet returns an error unless every node is out, or only the plan was asked for.
func (r *Removal) Unmet() error {
	return fault.Unseen((r.swept || len(r.Nodes) > 0) && (r.DryRun || r.out == len(r.Nodes)), "each node is out of the cluster")
}

// RemoveOptions says which nodes Remove takes out.
type RemoveOptions struct {
	cluster.Selection
	// OnlyIfDown refuses a node that is up or is still joining.
	OnlyIfDown bool
	// Parallel is how many live workers may be on their way out at once.
	Parallel int
	// Confirm is shown the plan, and stops the run by returning an error.
	Confirm func(*Removal) error
}

// Remove takes nodes out of their cluster in a safe order, from any machine. After a crash it is simply called again.
func Remove(ctx context.Context, o Options, how RemoveOptions) (*Removal, error) {
	return onCluster(ctx, o, func(ctx context.Context, c *cluster.Cluster, run *status.Reporter) (*Removal, error) {
		seen, departures, err := c.Pick(ctx, how.Selection)
		if err != nil {
			return nil, err
		}
		hosts := fleet.Hosts{Cluster: c}
		for i, d := range departures {
			if d.Node.Etcd && d.Node.Pending() && hosts.IsQueued(ctx, d.Node) {
				departures[i].EtcdData = cluster.No
			}
		}
		terms := o.terms()
		terms.HalfJoined, terms.OnlyIfDown, terms.Parallel = o.ForceLeave, how.OnlyIfDown, how.Parallel
		result := &Removal{Cluster: c.Info.Name, DryRun: o.DryRun}
		if result.Nodes, err = c.Plan(ctx, seen, departures, terms); err != nil {
			return nil, err
		}
		noteHostsLeft(result.Nodes)
		if o.DryRun {
			return result, nil
		}
		if err := how.Confirm(result); err != nil {
			return nil, err
		}
		gone := hosts.NewRemoved()
		defer gone.Close(ctx)
		c.OnDeleted = gone.Add
		for _, batch := range cluster.Batches(result.Nodes) {
			run.Identify(subjectOf(batch), "")
			if err := c.Remove(ctx, batch...); err != nil {
				if len(gone.Nodes) > 0 && len(result.Nodes) > 1 {
					c.Log.Warnf("these nodes have been deleted, so to run this command again, give it --ok-if-gone: %s", gone.Nodes.Names())
				}
				return nil, err
			}
			result.out += len(batch)
		}
		return result, nil
	})
}

// Sweep removes the workers that have been gone for as long as the rules ask. It succeeds if there is none.
// confirm is shown a plan that has any, and stops the run by returning an error.
func Sweep(ctx context.Context, o Options, rules cluster.SweepRules, confirm func(*Removal) error) (*Removal, error) {
	return onCluster(ctx, o, func(ctx context.Context, c *cluster.Cluster, _ *status.Reporter) (*Removal, error) {
		rules.DespiteOutage = o.ForceLeave
		sweep, err := cluster.PlanSweep(ctx, c, rules)
		if err != nil {
			return nil, err
		}
		result := &Removal{Cluster: c.Info.Name, DryRun: o.DryRun, Nodes: sweep.Steps(), Kept: sweep.Kept, swept: true}
		if o.DryRun || len(result.Nodes) == 0 {
			return result, nil
		}
		if err := confirm(result); err != nil {
			return nil, err
		}
		gone := fleet.Hosts{Cluster: c}.NewRemoved()
		defer gone.Close(ctx)
		c.OnDeleted = gone.Add
		if err := sweep.Run(ctx); err != nil {
			return nil, err
		}
		result.Nodes, result.Kept = sweep.Steps(), sweep.Kept
		result.out = len(result.Nodes)
		return result, nil
	})
}

// subjectOf returns the node name for the log lines of a batch.
func subjectOf(batch []cluster.Step) string {
	if len(batch) > 1 {
		return fmt.Sprintf("%s and %d more", batch[0].NodeName, len(batch)-1)
	}
	return batch[0].NodeName
}

// noteHostsLeft adds to each step that the node's host stays as it is.
func noteHostsLeft(steps []cluster.Step) {
	for i, step := range steps {
		if step.State != cluster.Absent {
			steps[i].Skipped = append(step.Skipped, "the cleanup of its host; run \"nodegate clean\" there before it is used again")
		}
	}
}
