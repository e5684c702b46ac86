package join

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
)

// reportMember ends the run of a host that is a member already. It only looks at the host, unless Rancher has a new CA.
func reportMember(ctx context.Context, f *flow) error {
	verdict := f.decision.Verdict
	f.node = node.Spec{Name: verdict.NodeName()}
	if join := f.host.Ledger.Join(); join != nil && join.Node.Name == f.node.Name {
		f.node = join.Node
	}
	f.prepareJoiner()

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
	change, err := followCA(ctx, f)
	if err != nil {
		return err
	}
	if change != "" && f.host.DryRun {
		f.result.Fixes = append(f.result.Fixes, change)
	} else if change != "" {
		f.host.Log.Info("replaced " + change)
		f.result.Fixed = append(f.result.Fixed, change)
	}
	if err := f.confirm(ctx, registered); err != nil {
		return err
	}
	// This is set last, since confirm takes a change to mean that this run has registered the host.
	f.result.Changed = change != ""
	f.warnOfDrift()
	return nil
}

// awaitMembership decides what the join may do. For a member it asks until the host is shown to be in the cluster that was
// asked for, since a host of another cluster, or one that Rancher has lost, is not what a script takes exit 0 to mean.
func awaitMembership(ctx context.Context, f *flow) (d hoststate.Decision, err error) {
	timing := f.target.Timing()
	pace, unchanged := timing.Polling(), retry.Patience{Limit: retry.LongWait}
	pace.Within = timing.SurveyLimit
	var failed error
	err = pace.Until(ctx, f.target.Link.Wait(), func() error {
		asked := time.Now()
		latest, err := f.decide(ctx)
		if ctx.Err() != nil && d.Action == hoststate.Keep {
			// The deadline has cut this round short, so the one before it stands.
			return ctx.Err()
		}
		d, failed = latest, err
		if isMember := failed == nil && d.Action == hoststate.Keep; !isMember {
			return nil
		}
		if !d.Verdict.Confirmed() && f.bootsInOutage(ctx) {
			return nil
		}
		if time.Since(asked) >= timing.Resurvey {
			// The decision took several rounds, so Rancher did answer in between, and the next try may prove that the node is gone.
			unchanged.Reset()
		}
		if unchanged.Lasted() {
			return retry.Later(unprovenMembership(f, d.Verdict), timing.Ask)
		}
		return unprovenMembership(f, d.Verdict)
	})
	if err == nil && d.Action == hoststate.Keep && !f.result.inOutage {
		// If the deadline has passed, the run ends here as timed out. Otherwise the next phase would blame the first server that it asked.
		err = ctx.Err()
	}
	return d, cmp.Or(failed, err)
}

// unprovenMembership says what has yet to be shown of a member's cluster, or returns nil.
func unprovenMembership(f *flow, v hoststate.Verdict) error {
	// A cluster that the settings name beside a join command must be shown to be the member's too.
	named, saved := f.target.Settings.Cluster, f.host.Ledger.Join()
	nameIsShown := named == "" || f.target.Cluster != nil || saved != nil && slices.Contains([]string{saved.Cluster, saved.ClusterName, saved.ClusterID}, named)
	switch {
	case v.Doubt() != "":
		return retry.Wait{
			Reason: "member-denied", What: "Rancher to know this member again (" + v.Doubt() + ")",
			Remedy: `The host is left as it is. If its node or cluster is gone for good, run "nodegate clean --force" and join again.`,
		}
	case !v.InAskedCluster() || !nameIsShown:
		return retry.Wait{
			Reason: "member-cluster-unknown", What: "Rancher to show whether the command is for this member's cluster",
			Remedy: `The host is left as it is. Give --api-token-file and --cluster, which tell clusters apart. To move the host to another cluster, run "nodegate leave" first.`,
		}
	}
	return nil
}

// bootsInOutage reports whether a unit runs this member's join while Rancher cannot be reached, and notes that in the result.
func (f *flow) bootsInOutage(ctx context.Context) bool {
	if f.AtBoot && !f.result.inOutage && !f.target.Reachable(ctx) && ctx.Err() == nil {
		f.host.Log.Warn("Rancher cannot be reached, so this member is left as it is")
		f.result.inOutage = true
	}
	return f.result.inOutage
}

// excuseSavedMember ends the boot of a member whose settings have a token that nobody can be asked about.
func excuseSavedMember(f *flow) error {
	saved := f.host.Ledger.Join()
	f.result.Finding = host.Finding{HostState: hoststate.Member, Reason: "nodegate joined it as " + saved.Node.Name}
	f.result.NodeName = saved.Node.Name
	f.host.Run.Succeed(nil)
	return nil
}

// saveConfirmedMembership saves what the server has just confirmed, so that the next boot needs no server: that a person
// joined this host, that its token is a new one, or that its record is back. It writes nothing if that is saved already.
// Nor does it save what only a node of the same name suggests, since a later run would take that for proof.
func saveConfirmedMembership(f *flow) {
	saved := f.host.Ledger.Join()
	upToDate := saved != nil && saved.Joined && !saved.Left && f.target.SameCommand(saved)
	if upToDate || !f.decision.Verdict.Vouched() || f.host.Ledger.Cloned() {
		return
	}
	confirmed := cluster.JoinOf(f.target, f.node, f.host.Local(f.target.Settings), f.found.Connection)
	if err := f.host.Ledger.Commit(state.ConfirmMember(confirmed)); err != nil {
		f.host.Log.Warn(err)
	}
}

// warnOfDrift warns where the settings give something other than the host registered with, and the join does not refuse
// that: labels and taints, which are the Node's to change, and at boot a name or an address that is derived from the host.
func (f *flow) warnOfDrift() {
	for _, difference := range host.DriftFromSettings(f.node, f.target.Settings, f.host.Ledger.RandomName()) {
		f.host.Run.WarnOnce(host.DriftReason, difference)
	}
}
