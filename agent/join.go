package agent

import (
	"context"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/agent/status"
)

// Join makes this host a member of the cluster, and leaves a member as it is.
func Join(ctx context.Context, o Options) (*join.Result, error) {
	if err := join.CheckSettings(o.Settings); err != nil {
		return nil, err
	}
	return onHost(ctx, o, host.Queued, func(bounded context.Context, h *host.Host, t *cluster.Target) (*join.Result, error) {
		deadline, _ := bounded.Deadline()
		return join.Run(status.Follow(ctx, h.Run), deadline, h, t, o.Options)
	})
}

// Check judges the server and the host. Without roles it judges the host for all three.
func Check(ctx context.Context, o Options, fix bool) (*join.Report, error) {
	if err := host.NeedRoot(o.Settings); fix && err != nil {
		return nil, err
	}
	if _, err := o.Settings.LocalNode(""); err != nil {
		return nil, err
	}
	return onHost(ctx, o, host.Shared, func(ctx context.Context, h *host.Host, t *cluster.Target) (*join.Report, error) {
		return join.Rehearse(ctx, h, t, fix)
	})
}

// Pull stages images for a template.
func Pull(ctx context.Context, o Options) (*join.Staged, error) {
	return onHost(ctx, o, host.Queued, join.Pull)
}
