//go:build linux

package agent

import (
	"cmp"
	"context"
	"errors"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/fleet"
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
		return join.Run(status.Follow(ctx, h.Run), deadline, h, t, o.join())
	})
}

// CheckOptions says what Check does besides looking.
type CheckOptions struct {
	// Fix applies every fix, and Report sends the result to the places that a join reports to.
	Fix, Report bool
}

// Check judges the server and the host. Without roles it judges the host for all three.
// A report that could not be sent is an error, which comes along with the result.
func Check(ctx context.Context, o Options, how CheckOptions) (*join.Report, error) {
	// Only root can read the hardware's id, by which a rehearsal and a later join are known to be one host's.
	if err := host.NeedRoot(o.Settings); err != nil && (how.Fix || how.Report) {
		return nil, err
	}
	if !how.Report {
		return check(ctx, o, how.Fix, func(*cluster.Target, *join.Report) {})
	}
	rehearsal, err := fleet.NewRehearsal(o.Settings, o.Version, o.Log)
	if err != nil {
		return nil, err
	}
	report, err := check(ctx, o, how.Fix, func(t *cluster.Target, report *join.Report) {
		rehearsal.Aim(t, report.NodeName)
		rehearsal.Checked(report.Checks, true)
	})
	switch {
	case ctx.Err() != nil:
		return report, cmp.Or(err, ctx.Err())
	case err != nil:
		// A join would stop on the same error.
		return nil, errors.Join(err, rehearsal.Send(ctx, err, false, o.patience()))
	}
	err = rehearsal.Send(ctx, report.Unmet(), report.IsNode(), o.patience())
	report.Reported = err == nil
	return report, err
}

// check runs the checks, and passes their result to seen while the target is open.
func check(ctx context.Context, o Options, fix bool, seen func(*cluster.Target, *join.Report)) (*join.Report, error) {
	if _, err := o.Settings.LocalNode(""); err != nil {
		return nil, err
	}
	return onHost(ctx, o, host.Shared, func(ctx context.Context, h *host.Host, t *cluster.Target) (*join.Report, error) {
		report, err := join.Rehearse(ctx, h, t, fix)
		if err == nil {
			seen(t, report)
		}
		return report, err
	})
}

// Pull stages images for a template.
func Pull(ctx context.Context, o Options) (*join.Staged, error) {
	return onHost(ctx, o, host.Queued, join.Pull)
}
