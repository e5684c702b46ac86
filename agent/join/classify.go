package join

import (
	"cmp"
	"context"
	"errors"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// classify decides what the join may do to this host. Unless the host is a member, it also settles the name to join under.
func classify(ctx context.Context, f *flow) (err error) {
	if f.found == nil {
		if f.found, err = f.host.SettledInventory(ctx); err != nil {
			return err
		}
	}
	if name := f.found.RancherContainer; name != "" {
		f.host.Log.Warnf("a Rancher server runs here, in the container %s. It and its data are kept, but the cluster's ingress will want ports 80 and 443", name)
	}
	// Resolve the node name now: a clone is recognised by asking for a different name from the saved one.
	// The error is ignored here because chooseNode resolves the name again and reports it.
	if f.target.Token != cluster.TokenUnasked && (f.host.Ledger.Join() == nil || f.host.Ledger.Cloned()) {
		f.node, _ = f.target.Node(ctx, f.host.Ledger.RandomName())
	}
	decision, err := awaitMembership(ctx, f)
	if err != nil {
		return err
	}
	finding, refusal := f.host.Announce(decision)
	f.decision, f.result.Finding = decision, finding
	if decision.Action == hoststate.Keep {
		return nil
	}
	f.host.Run.StopDeferring()
	if saved := f.host.Ledger.Join(); decision.HasLeft && saved != nil && !saved.Left {
		if err := f.host.Ledger.Commit(state.MarkLeft()); err != nil {
			f.host.Log.Warn(err)
		}
	}
	if refusal != nil {
		return refusal
	}
	if err := completeTarget(ctx, f); err != nil {
		return err
	}
	return chooseNode(ctx, f)
}

// inquiry asks what this join may do to a host that was found so.
func (f *flow) inquiry(found *inventory.Host) hoststate.Inquiry {
	q := f.host.Inquiry(hoststate.Join, found, f.target)
	q.Intent.Rejoin, q.Command.NodeName = f.Rejoin, cmp.Or(f.node.Name, f.host.Local(f.target.Settings).Name)
	return q
}

// decide classifies the host. If the verdict would lead to a cleanup and our token is unconfirmed, it has the server
// confirm the token and classifies again. A restarting server denies every token, so a live cluster can look deleted.
func (f *flow) decide(ctx context.Context) (d hoststate.Decision, err error) {
	f.target.Identify(ctx, f.found.Connection, f.host.Ledger.Join())
	d = f.inquiry(f.found).Decide(ctx)
	wipesUnasked := d.Action == hoststate.Wipe && f.target.Token == cluster.TokenUnasked
	if !d.NeedsToken && !wipesUnasked {
		return d, nil
	}
	if err = f.target.ConfirmToken(ctx); err != nil {
		return d, err
	}
	if f.target.Token == cluster.TokenGood || d.Action == hoststate.Wipe {
		d = f.inquiry(f.found).Decide(ctx)
	}
	return d, nil
}

// completeTarget asks the server for all that the later phases need. The validate phase skipped that if the host looked like a member.
func completeTarget(ctx context.Context, f *flow) error {
	if err := f.target.AwaitDetails(ctx); err != nil {
		return err
	}
	if err := f.target.CheckAgentTrust(ctx); err != nil || f.host.DryRun {
		return err
	}
	return f.target.Link.Verified().CheckInstaller(f.target.Settings.Root)
}

// chooseNode settles what the host registers as. A join that may have reached the server keeps what it sent.
func chooseNode(ctx context.Context, f *flow) (err error) {
	f.resumed = f.decision.Action == hoststate.Resume && f.host.Ledger.Join().Attempted
	if f.resumed {
		f.node = f.host.Ledger.Join().Node
		if err := requireSameRequest(ctx, f); err != nil {
			return err
		}
	} else if f.node.Name == "" {
		if f.node, err = f.target.Node(ctx, f.host.Ledger.RandomName()); err != nil {
			return err
		}
	}
	f.prepareJoiner()
	f.result.Changed = true
	if f.resumed {
		return nil
	}
	return f.claimName(ctx)
}

// requireSameRequest refuses to resume a join under a name, roles or an address other than those that it may have sent.
func requireSameRequest(ctx context.Context, f *flow) error {
	asked, err := f.request(ctx)
	if err != nil {
		return err
	}
	if differences := asked.Differences(f.node); len(differences) > 0 {
		return refuseDifferences(differences, "To finish that join, ask for what it sent. To start afresh, run \"nodegate remove "+f.node.Name+
			"\", then \"nodegate clean --force\", and join again.")
	}
	f.warnOfDrift()
	return nil
}

// prepareJoiner hands the node to the join method, and names it in the result and the log.
func (f *flow) prepareJoiner() {
	t := f.target
	f.result.NodeName, f.result.Address = f.node.Name, f.node.Address
	f.result.Server, f.result.Cluster, f.result.Roles = t.Settings.Server, t.ClusterLabel(), f.node.Roles
	f.host.Run.Identify(f.node.Name, t.ClusterLabel())
	ledger, o := f.host.Ledger, cluster.MethodOptions(t, f.node)
	o.Docker, o.Resumed, o.Registered = f.host.Docker, f.resumed, f.resumed && ledger.Join().Registered
	o.IsSelf = func(n rancher.Node) bool {
		return cluster.IsSelf(t.Cluster, f.node, f.host.Local(t.Settings), f.found.Connection, ledger.Join())(n)
	}
	o.CheckPlan, o.Prefetch = f.judgeHost, f.startPrefetch
	o.NameCluster = func(name string) error { return ledger.Commit(state.SetClusterName(name)) }
	o.Etcd = f.slots().EtcdTurn(o)
	f.joiner = t.Method.NewJoiner(o)
}

// checkNameFree refuses a name that another node has.
func (f *flow) checkNameFree(ctx context.Context) error {
	err := f.target.Link.Retry(ctx, func() error {
		_, err := f.target.NameFree(ctx, f.node.Name, f.target.Timing().Absence)
		return err
	})
	if errors.Is(err, registration.ErrNameTaken) && f.decision.Action == hoststate.Resume && !f.host.DryRun {
		// An earlier run was cut off after starting the agent, which must not stay and speak for the other node.
		return errors.Join(err, f.withdraw(ctx))
	}
	return err
}
