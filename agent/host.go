//go:build linux

package agent

import (
	"cmp"
	"context"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/agent/status"
)

// onHost runs a command that has this host open, and is aimed at whatever cluster the settings name.
func onHost[T any](ctx context.Context, o Options, a host.Access, command func(context.Context, *host.Host, *cluster.Target) (*T, error)) (*T, error) {
	return run(ctx, o, func(ctx context.Context, reporter *status.Reporter) (*T, error) {
		t, err := cluster.Aim(o.Settings, reporter)
		if err != nil {
			return nil, err
		}
		defer t.Close()
		h, err := host.Open(ctx, reporter, o.host(a))
		if err != nil {
			return nil, err
		}
		defer h.Close()
		if j := h.Ledger.Join(); j != nil && !h.Ledger.Cloned() && t.SameCommand(j) {
			reporter.Identify(j.Node.Name, cmp.Or(j.ClusterName, j.Cluster, j.ClusterID))
		}
		return command(ctx, h, t)
	})
}

func (o Options) host(a host.Access) host.Options {
	return host.Options{Settings: o.Settings, Access: a, DryRun: o.DryRun, Force: o.Force}
}

func (o Options) join() join.Options {
	return join.Options{Rejoin: o.Rejoin, AbandonNamesakeVolumes: o.AbandonNamesakeVolumes, AtBoot: o.AtBoot, Version: o.Version}
}
