package agent

import (
	"cmp"
	"context"
	"slices"

	"github.com/nodegate/nodegate/agent/internal/wipe"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hoststate"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/cleanup"
)

// This file holds the phases that prepare the host: check, clean and images.

// check runs the host checks. It applies their fixes only if none of them has failed.
func (f *joinFlow) check(ctx context.Context) error {
	subject := f.checkSubject(f.target, f.host, f.node, f.resumed)
	results := subject.Check(ctx)
	err := preflight.Failure(results)
	if err == nil && f.target.Traits().NeedsDocker && f.survey.Docker() == nil {
		err = fault.Check.New("docker-missing", "there is no Docker engine, and no waiver can stand in for one").Fix("Install Docker.")
	}
	if err == nil && !f.options.DryRun {
		results = subject.Fix(ctx, results)
	}
	for _, result := range results {
		if result.Fixed != "" {
			f.log.Infof("check %s: %s", result.ID, result.Fixed)
			f.result.Fixed = append(f.result.Fixed, result.Fixed)
		}
		if result.Status == preflight.Warn {
			f.status.WarnOnce(fault.Reason(result.ID), "check "+result.ID+": "+result.Observed+". "+result.Remedy)
		}
	}
	return err
}

// clean removes what an earlier cluster left, if the classify phase found proof that it may.
func (f *joinFlow) clean(ctx context.Context) (err error) {
	if f.judgement.NeedsToken {
		f.log.Warn("an earlier cluster's files are left in place, because the server did not confirm the token; they do not stand in the way")
	}
	if f.judgement.Action != hoststate.Wipe {
		return nil
	}
	c := f.hostCase()
	if f.keepsNodePassword() {
		c.Host = withoutNodePassword(*c.Host)
	}
	if f.result.Cleanup, err = cleanup.Plan(ctx, c.Host); err != nil || f.options.DryRun {
		return err
	}
	order := wipe.Order{Inquiry: c.Inquiry(ctx), Decision: f.judgement.Decision, Plan: f.result.Cleanup}
	if f.result.Quarantine, err = f.wiper(f.target).Run(ctx, order); err != nil {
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

// stageImages fetches the images that the node will need.
func (f *joinFlow) stageImages(ctx context.Context) error {
	stager := f.stager(f.target, f.host)
	wanted, err := stager.Wanted(ctx)
	if err != nil {
		return err
	}
	store, err := stager.Store(ctx)
	if err != nil {
		return err
	}
	if f.result.Pulled, err = store.Missing(ctx, wanted); err != nil || f.options.DryRun {
		return err
	}
	// Spread the pulls out, or a fleet that boots together would hit the registry's limits together. etcd hosts must stay in step.
	if len(f.result.Pulled) > 0 && !f.isEtcd() {
		if err := f.pacer.Pause(ctx); err != nil {
			return err
		}
	}
	f.result.Pulled, err = store.Ensure(ctx, wanted)
	return err
}
