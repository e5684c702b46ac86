package agent

import (
	"cmp"
	"context"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/retry"
)

// withCluster runs a command that changes a cluster from any machine, under the deadline from the settings.
// It reads nothing of this machine, except its saved join when the settings name no cluster.
func withCluster[T any](ctx context.Context, o Options, command func(context.Context, *cluster.Cluster, *status.Reporter) (*T, error)) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, o.Settings.Timeout)
	defer cancel()
	run := status.New(o.Log, o.Settings.Secrets())
	defer run.Close()
	ctx = retry.Listen(ctx, run.Waiting)
	resolver := &cluster.Resolver{Status: run}
	defer resolver.Close()
	c, err := openCluster(ctx, resolver, o.Settings)
	if err != nil {
		return nil, run.NameTimeout(ctx, err)
	}
	run.Identify("", c.Info.Name)
	result, err := command(ctx, c, run)
	return result, run.NameTimeout(ctx, err)
}

func openCluster(ctx context.Context, resolver *cluster.Resolver, s *config.Settings) (*cluster.Cluster, error) {
	if err := cmp.Or(cluster.NeedAPIToken(s), cluster.ValidateStore(s.Lease)); err != nil {
		return nil, err
	}
	t, err := resolver.Start(s)
	if err != nil {
		return nil, err
	}
	var join *state.Join
	if s.Cluster == "" {
		// A state that cannot be read names no cluster, and the join command or the operator then has to.
		if saved, _ := state.Load(s.Root); saved != nil {
			join = saved.Join
		}
	}
	return cluster.Open(ctx, t.Access(), t.Ref(join))
}

// terms returns the conditions on which this run may remove a node.
func (o Options) terms() cluster.Terms {
	return cluster.Terms{Waivers: cluster.Waivers{TwoMembers: o.ForceLeave, Volumes: o.AbandonVolumes}, DryRun: o.DryRun}
}
