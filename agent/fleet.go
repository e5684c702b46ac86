package agent

import (
	"cmp"
	"context"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/agent/health"
	"github.com/nodegate/nodegate/agent/status"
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

// DoctorFromOutside explains why a node, or with no name its cluster, is stuck. It opens nothing of this machine.
func DoctorFromOutside(ctx context.Context, o Options, node string) (*health.Diagnosis, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(o.Patience, 2*time.Minute))
	defer cancel()
	return run(ctx, o, func(ctx context.Context, reporter *status.Reporter) (*health.Diagnosis, error) {
		t, err := cluster.Aim(o.Settings, reporter)
		if err != nil {
			return nil, err
		}
		defer t.Close()
		doctor := health.Outside{Access: t.Access(), Ref: t.Ref(nil), Node: node, Patience: o.patience(), Opening: o.openingTime(), Hosts: fleet.Testify}
		return doctor.Diagnose(ctx)
	})
}
