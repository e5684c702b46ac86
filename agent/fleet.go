package agent

import (
	"context"

	"github.com/nodegate/nodegate/agent/fleet"
)

// Fleet lists every host that has reported or that Rancher knows. It needs no root, and reads nothing of this host.
func Fleet(ctx context.Context, o Options, how fleet.Options) (*fleet.View, error) {
	reader, err := fleet.NewReader(o.Settings, o.Log, how)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	bounded, cancel := context.WithTimeout(ctx, o.Settings.Timeout)
	defer cancel()
	if how.WaitFor > 0 {
		o.Patience = o.Settings.Timeout
	}
	if err := reader.NarrowToCommand(bounded, o.openingTime()); err != nil {
		return nil, err
	}
	switch {
	case how.WaitFor > 0:
		return reader.Await(bounded)
	case how.Watch != nil:
		return reader.Follow(ctx)
	}
	if reader.Patience = o.patience(); how.Prune {
		return reader.Prune(bounded, o.DryRun)
	}
	return reader.Read(bounded)
}
