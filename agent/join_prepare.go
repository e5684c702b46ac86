package agent

import (
	"cmp"
	"context"
	"slices"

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
func (f *joinFlow) check(ctx context.Context) error {
	if err := f.judgeHost(ctx, nil); err != nil {
		return err
	}
	if f.target.Traits().NeedsDocker && f.survey.Docker() == nil {
		return fault.Check.New("docker-missing", "there is no Docker engine, and no waiver can stand in for one").Fix("Install Docker.")
	}
	return nil
}

// checkPlan is the second round of checks. The plan has told the version, the profile and the directories, and nothing
// is installed yet.
func (f *joinFlow) checkPlan(ctx context.Context, plan *node.Plan) error {
	return f.judgeHost(ctx, plan)
}

// judgeHost runs one round of checks, with a plan once there is one. It applies fixes only if every check has answered
// and they can mend every failure, so that a host which cannot join is left as it was.
//
// A check that cannot look, as where /sys is hidden, only draws a warning unless the settings are strict. Rancher's own
// command does not look either, and the join ends by seeing the node itself.
func (f *joinFlow) judgeHost(ctx context.Context, plan *node.Plan) error {
	subject := f.checkSubject(f.target, f.host, f.node, f.resumed)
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
	if err == nil && !f.options.DryRun {
		results = subject.Fix(ctx, results)
		err = cmp.Or(preflight.Failure(results), inTheWay(results))
	}
	f.reports.Checked(results, subject.Plan == nil)
	for _, result := range results {
		if result.Fixed != "" {
			f.log.Infof("check %s: %s", result.ID, result.Fixed)
			f.result.Fixed = append(f.result.Fixed, result.Fixed)
		}
		if f.options.DryRun && subject.Fixable(result) {
			f.result.Fixes = append(f.result.Fixes, result.Fix)
		}
		if result.Status == preflight.Warn {
			f.status.WarnOnce(fault.Reason(result.ID), "check "+result.ID+": "+result.Observed+". "+result.Remedy)
		}
		if result.Blind() && err == nil {
			f.status.WarnOnce(fault.Reason(result.ID), "check "+result.ID+" could not look: "+result.Observed)
		}
	}
	return cmp.Or(err, ctx.Err())
}

// clean removes what an earlier cluster left, if the classify phase found proof that it may.
func (f *joinFlow) clean(ctx context.Context) (err error) {
	if f.judgement.NeedsToken {
		f.log.Warn("an earlier cluster's files are left in place, because the server did not confirm the token; they do not stand in the way")
	}
	if f.judgement.Action != hoststate.Wipe {
		return host.RebootDue(f.ledger)
	}
	c := f.hostCase()
	if f.keepsNodePassword() {
		c.Host = withoutNodePassword(*c.Host)
	}
	if f.result.Cleanup, err = cleanup.Plan(ctx, c.Host); err != nil || f.options.DryRun {
		return err
	}
	order := host.Order{Inquiry: c.Inquiry(), Decision: f.judgement.Decision, Plan: f.result.Cleanup}
	if f.result.Quarantine, err = f.wiper(f.target).Run(ctx, order); err != nil {
		return err
	}
	if err := host.RebootDue(f.ledger); err != nil {
		return err
	}
	// Run the checks again. Some, such as ports, were skipped while the old cluster was running.
	if f.host, err = f.survey.Inventory(ctx); err != nil {
		return err
	}
	return f.check(ctx)
}

// keepsNodePassword reports whether the host may be coming back to its cluster under its old name, where a new node
// password would be rejected. No read-only request tells the cluster, but any other one accepts the old password too.
func (f *joinFlow) keepsNodePassword() bool {
	local, _ := f.target.Settings.LocalNode(f.ledger.RandomName())
	isCopy := f.ledger.Cloned() || f.judgement.Verdict.State == hoststate.Clone
	return f.target.Traits().UsesPlan && !isCopy && f.hostCase().PlanIsOnServer() && cmp.Or(f.host.DistributionNode, local.Name) == f.node.Name
}

// withoutNodePassword returns the inventory with the node password marked as not to be cleaned.
func withoutNodePassword(host inventory.Host) *inventory.Host {
	host.Keep = []string{inventory.NodePassword}
	host.Paths = slices.DeleteFunc(slices.Clone(host.Paths), func(p inventory.Path) bool { return p.Name == inventory.NodePassword })
	return &host
}
