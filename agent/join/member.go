package join

import (
	"cmp"
	"context"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/registration"
)

// reportMember ends the run of a host that is a member already. It only looks at the host.
func reportMember(ctx context.Context, f *flow) error {
	verdict := f.decision.Verdict
	f.node = registration.Node{Name: verdict.NodeName()}
	if join := f.host.Ledger.Join(); join != nil && join.Node.Name == f.node.Name {
		f.node = join.Node
	}
	f.prepareJoiner()
	f.warnOfMarks()

	switch join := f.host.Ledger.Join(); {
	case join != nil && join.Leaving && join.Deleted:
		return fault.Refused.New("host-is-leaving", "a leave has deleted the node %s in Rancher, and did not finish", f.node.Name).Fix("To finish it, run: nodegate leave")
	case join != nil && join.Leaving:
		f.host.Log.Warn("a leave of this host did not finish, so it may be cordoned and hold its cluster's lock; to finish it, run: nodegate leave")
	}
	if err := f.target.Contradiction(); err != nil {
		return err
	}
	registered := registration.Unknown("the server did not answer, or no longer accepts the token")
	if verdict.Confirmed() {
		registered = registration.Yes("")
		saveConfirmedMembership(f)
	}
	if verdict.Confirmed() && !verdict.Vouched() && f.target.Traits().UsesPlan {
		registered = registration.Unknown("the command's cluster has a node of this host's name, and only an API token can show that it is this host")
		f.host.Log.Warn(registered.Detail)
	}
	f.host.Run.Enter(lastPhase)
	return f.confirm(ctx, registered)
}

// awaitMembership decides what the join may do. For a member it asks until the host is shown to be in the cluster that was
// asked for, since a host of another cluster, or one that Rancher has lost, is not what a script takes exit 0 to mean.
func awaitMembership(ctx context.Context, f *flow) (d hoststate.Decision, err error) {
	pace := f.target.Timing().Polling()
	pace.Within = f.target.Timing().SurveyLimit
	var failed error
	err = pace.Until(ctx, f.target.Link.Wait(), func() error {
		latest, err := f.decide(ctx)
		if ctx.Err() != nil && d.Action == hoststate.Keep {
			// The deadline has cut this round short, so the one before it stands.
			return ctx.Err()
		}
		if d, failed = latest, err; failed != nil || d.Action != hoststate.Keep {
			return nil
		}
		if doubt := unprovenMembership(d.Verdict); doubt != nil && !f.bootsInOutage(ctx) {
			return doubt
		}
		return nil
	})
	return d, cmp.Or(failed, err)
}

// unprovenMembership says what has yet to be shown of a member's cluster, or returns nil.
func unprovenMembership(v hoststate.Verdict) error {
	switch {
	case v.Doubt() != "":
		return retry.Wait{
			Reason: "member-denied", What: "Rancher to know this member again (" + v.Doubt() + ")",
			Remedy: `The host is left as it is. If its node or cluster is gone for good, run "nodegate clean --force" and join again.`,
		}
	case !v.InAskedCluster():
		return retry.Wait{
			Reason: "member-cluster-unknown", What: "Rancher to show whether the command is for this member's cluster",
			Remedy: `The host is left as it is. Give --api-token-file and --cluster, which tell clusters apart. To move the host to another cluster, run "nodegate leave" first.`,
		}
	}
	return nil
}

// isMember reports whether the host is a node of some cluster on the target's server, as far as the run has found out.
func isMember(f *flow) bool {
	if f.result.HostState != "" {
		return f.decision.Action == hoststate.Keep
	}
	j := f.host.Ledger.Join()
	return j != nil && j.Joined && !j.Left && !f.host.Ledger.Cloned() && j.IsOn(f.target.Settings.Server)
}

// bootsInOutage reports whether a unit runs this join while Rancher cannot be reached.
func (f *flow) bootsInOutage(ctx context.Context) bool {
	return f.AtBoot && !f.target.Reachable(ctx) && ctx.Err() == nil
}

// saveConfirmedMembership saves what the server has just confirmed, so that the next boot needs no server: that a person
// joined this host, that its token is a new one, or that its record is back. It writes nothing if that is saved already.
func saveConfirmedMembership(f *flow) {
	saved := f.host.Ledger.Join()
	upToDate := saved != nil && saved.Joined && !saved.Left && f.target.SameCommand(saved)
	if upToDate || !f.decision.Verdict.Vouched() || f.host.Ledger.Cloned() {
		return
	}
	if err := f.host.Ledger.Commit(state.ConfirmMember(cluster.JoinOf(f.target, f.node, f.host.Local(f.target.Settings), f.found.Connection))); err != nil {
		f.host.Log.Warn(err)
	}
}

// warnOfMarks warns if the labels or taints in the settings differ from those that the host registered with.
// They are the Node's to change from then on, so the difference is no failure.
func (f *flow) warnOfMarks() {
	now, err := f.target.Settings.LocalNode(f.host.Ledger.RandomName())
	if err != nil {
		return
	}
	for _, difference := range host.DriftOfMarks(f.node, f.target.Settings, now) {
		f.host.Run.WarnOnce(host.DriftReason, difference+"; change them on the Node")
	}
}
