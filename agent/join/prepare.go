package join

import (
	"cmp"
	"context"
	"slices"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
)

// This file holds the phases that prepare the host: check and clean.

// check runs the host checks that need no plan.
func check(ctx context.Context, f *flow) error {
	if err := f.judgeHost(ctx, nil); err != nil {
		return err
	}
	if f.target.Traits().NeedsDocker && f.host.Docker == nil {
		return fault.Check.New("docker-missing", "there is no Docker engine, and no waiver can stand in for one").Fix("Install Docker.")
	}
	return nil
}

// judgeHost runs one round of checks, again once the plan is known and before anything is installed.
// It applies fixes only if every check has answered
// and they can mend every failure, so that a host which cannot join is left as it was.
//
// A check that cannot look, as where /sys is hidden, only draws a warning unless the settings are strict. Rancher's own
// command does not look either, and the join ends by seeing the node itself.
func (f *flow) judgeHost(ctx context.Context, plan *node.Plan) error {
	subject := Subject(f.host, f.target, f.found, f.node, f.resumed)
	subject.Plan, subject.Network = plan, clusterNetwork(ctx, f.target)
	inTheWay := func(results []preflight.Result) error {
		err := cmp.Or(subject.Unfixable(results), preflight.Unfinished(results))
		if subject.Strict {
			return cmp.Or(err, preflight.Unseen(results))
		}
		return err
	}
	results := subject.Settle(ctx)
	err := inTheWay(results)
	if err == nil && !f.host.DryRun {
		results = subject.Fix(ctx, results)
		err = cmp.Or(preflight.Failure(results), inTheWay(results))
	}
	f.reports.Checked(results, subject.Plan == nil)
	for _, result := range results {
		if result.Fixed != "" {
			f.host.Log.Infof("check %s: %s", result.ID, result.Fixed)
			f.result.Fixed = append(f.result.Fixed, result.Fixed)
		}
		if f.host.DryRun && subject.Fixable(result) {
			f.result.Fixes = append(f.result.Fixes, result.Fix)
		}
		if result.Status == preflight.Warn {
			f.host.Run.WarnOnce(fault.Reason(result.ID), "check "+result.ID+": "+result.Observed+". "+result.Remedy)
		}
		if result.Blind() && err == nil {
			f.host.Run.WarnOnce(fault.Reason(result.ID), "check "+result.ID+" could not look: "+result.Observed)
		}
	}
	return cmp.Or(err, ctx.Err())
}

// planCleanup lists what an earlier cluster left, if the classify phase found proof that it may be removed.
func planCleanup(ctx context.Context, f *flow) (err error) {
	if f.decision.NeedsToken {
		f.host.Log.Warn("an earlier cluster's files are left in place, because the server did not confirm the token; they do not stand in the way")
	}
	if f.decision.Action != hoststate.Wipe {
		return f.host.RebootDue()
	}
	if keepsNodePassword(f) {
		f.found = withoutNodePassword(*f.found)
	}
	f.result.Cleanup, err = cleanup.Plan(ctx, f.found)
	return err
}

// clean carries that plan out.
func clean(ctx context.Context, f *flow) (err error) {
	if f.decision.Action != hoststate.Wipe {
		return nil
	}
	order := host.Order{Inquiry: f.inquiry(f.found), Decision: f.decision, Plan: f.result.Cleanup, ReleaseEtcd: f.slots().ReleaseEtcd}
	if f.result.Quarantine, err = f.host.Wipe(ctx, order); err != nil {
		return err
	}
	if err := f.host.RebootDue(); err != nil {
		return err
	}
	// Run the checks again. Some, such as ports, were skipped while the old cluster was running.
	if f.found, err = f.host.Inventory(ctx); err != nil {
		return err
	}
	return check(ctx, f)
}

// keepsNodePassword reports whether the host may be coming back to its cluster under its old name, where a new node
// password would be rejected. No read-only request tells the cluster, but any other one accepts the old password too.
func keepsNodePassword(f *flow) bool {
	local := f.host.Local(f.target.Settings)
	isCopy := f.host.Ledger.Cloned() || f.decision.Verdict.State == hoststate.Clone
	onServer := cluster.PlanIsOn(f.target.Settings.Server, f.found.Connection, f.host.Ledger.Join())
	return f.target.Traits().UsesPlan && !isCopy && onServer && cmp.Or(f.found.DistributionNode, local.Name) == f.node.Name
}

// withoutNodePassword returns the inventory with the node password marked as not to be cleaned.
func withoutNodePassword(found inventory.Host) *inventory.Host {
	found.Keep = []string{inventory.NodePassword}
	found.Paths = slices.DeleteFunc(slices.Clone(found.Paths), func(p inventory.Path) bool { return p.Name == inventory.NodePassword })
	return &found
}
