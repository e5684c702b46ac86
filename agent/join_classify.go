package agent

import (
	"context"
	"errors"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// classify decides what the join may do to this host. Unless the host is a member, it also settles the name to join under.
func (f *joinFlow) classify(ctx context.Context) (err error) {
	if f.host, err = f.inventoryToClean(ctx); err != nil {
		return err
	}
	if name := f.host.RancherContainer; name != "" {
		f.log.Warnf("a Rancher server runs here, in the container %s. It and its data are kept, but the cluster's ingress will want ports 80 and 443", name)
	}
	// Resolve the node name now: a clone is recognised by asking for a different name from the saved one.
	// The error is ignored here because chooseNode resolves the name again and reports it.
	if f.target.Token != cluster.TokenUnasked && (f.ledger.Join() == nil || f.ledger.Cloned()) {
		f.node, _ = f.target.Node(ctx, f.ledger.RandomName())
	}
	decision, err := f.awaitMembership(ctx)
	if err != nil {
		return err
	}
	f.judgement = f.announce(decision)
	f.result.HostState, f.result.Reason, f.result.Evidence = f.judgement.state, f.judgement.reason, f.judgement.evidence
	if decision.Action == hoststate.Keep {
		return nil
	}
	f.status.StopDeferring()
	if decision.HasLeft && f.ledger.Stage() != state.Left {
		if err := f.ledger.MarkLeft(); err != nil {
			f.log.Warn(err)
		}
	}
	if err := f.refusal(f.target, f.judgement); err != nil {
		return err
	}
	if err := f.completeTarget(ctx); err != nil {
		return err
	}
	return f.chooseNode(ctx)
}

func (f *joinFlow) hostCase() host.Case {
	c := f.caseFor(hoststate.Join, f.target, f.host)
	c.NodeName = f.node.Name
	return c
}

// decide classifies the host. If the verdict would lead to a cleanup and our token is unconfirmed, it has the server
// confirm the token and classifies again. A restarting server denies every token, so a live cluster can look deleted.
func (f *joinFlow) decide(ctx context.Context) (d hoststate.Decision, err error) {
	f.target = f.hostCase().WithClusterIdentified(ctx).Target
	d = f.hostCase().Inquiry().Decide(ctx)
	wipesUnasked := d.Action == hoststate.Wipe && f.target.Token == cluster.TokenUnasked
	if !d.NeedsToken && !wipesUnasked {
		return d, nil
	}
	if f.target, err = f.target.ConfirmToken(ctx); err != nil {
		return d, err
	}
	if f.target.Token == cluster.TokenGood || d.Action == hoststate.Wipe {
		d = f.hostCase().Inquiry().Decide(ctx)
	}
	return d, nil
}

// completeTarget asks the server for all that the later phases need. The validate phase skipped that if the host looked like a member.
func (f *joinFlow) completeTarget(ctx context.Context) (err error) {
	if f.target, err = f.target.AwaitToken(ctx); err != nil {
		return err
	}
	if f.target, err = f.target.AwaitDetails(ctx); err != nil {
		return err
	}
	if err := f.target.CheckAgentTrust(ctx); err != nil || f.options.DryRun {
		return err
	}
	return f.target.Method.CheckServer(f.target.Settings, f.target.Link.Verified())
}

// chooseNode settles what the host registers as. A join that may have reached the server keeps what it sent.
func (f *joinFlow) chooseNode(ctx context.Context) (err error) {
	f.resumed = f.judgement.Action == hoststate.Resume && f.ledger.Join().Attempted
	if f.resumed {
		f.node = f.ledger.Join().Node
		if err := f.requireSameRequest(ctx); err != nil {
			return err
		}
	} else if f.node.Name == "" {
		if f.node, err = f.target.Node(ctx, f.ledger.RandomName()); err != nil {
			return err
		}
	}
	f.prepareJoiner()
	f.result.Changed = true
	if f.resumed {
		return nil
	}
	return f.checkNameFree(ctx)
}

// requireSameRequest refuses to resume a join under a name, roles or an address other than those that it may have sent.
func (f *joinFlow) requireSameRequest(ctx context.Context) error {
	asked, err := f.request(ctx)
	if err != nil {
		return err
	}
	if differences := asked.Differences(f.node); len(differences) > 0 {
		return refuseDifferences(differences, "To finish that join, ask for what it sent. To start afresh, run \"nodegate remove "+f.node.Name+
			"\", then \"nodegate clean --force\", and join again.")
	}
	f.warnOfMarks()
	return nil
}

// prepareJoiner hands the node to the join method, and names it in the result and the log.
func (f *joinFlow) prepareJoiner() {
	t := f.target
	f.result.NodeName, f.result.Address = f.node.Name, f.node.Address
	f.result.Server, f.result.Cluster, f.result.Roles = t.Settings.Server, t.ClusterLabel(), f.node.Roles
	f.status.Identify(f.node.Name, t.ClusterLabel())
	f.joiner = t.Method.NewJoiner(cluster.Deps{
		Settings: t.Settings, Link: t.Link, Docker: f.survey.Docker(), Ledger: f.ledger, Slots: f.slots(t), Log: f.log,
		Node: f.node, Resumed: f.resumed, ClusterID: t.ClusterID, Cluster: t.Cluster,
		IsSelf:    func(n rancher.Node) bool { return f.isSelf(t, f.host, f.node, f.ledger.Join())(n) },
		CheckPlan: f.checkPlan,
		Prefetch:  f.startPrefetch,
	})
}

// checkNameFree refuses a name that another node has.
func (f *joinFlow) checkNameFree(ctx context.Context) error {
	err := f.target.Link.Retry(ctx, func() error {
		_, err := f.target.NameFree(ctx, f.node.Name, f.target.Timing().Absence)
		return err
	})
	if errors.Is(err, registration.ErrNameTaken) && f.judgement.Action == hoststate.Resume && !f.options.DryRun {
		// An earlier run was cut off after starting the agent, which must not stay and speak for the other node.
		return errors.Join(err, f.withdraw(ctx))
	}
	return err
}
