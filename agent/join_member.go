package agent

import (
	"context"

	"github.com/nodegate/nodegate/agent/internal/drift"
	"github.com/nodegate/nodegate/registration"
)

// reportMember ends the run of a host that is a member already. It only looks at the host.
func (f *joinFlow) reportMember(ctx context.Context) error {
	verdict := f.judgement.Verdict
	f.node = registration.Node{Name: verdict.NodeName()}
	if join := f.ledger.Join(); join != nil && join.Node.Name == f.node.Name {
		f.node = join.Node
	}
	f.prepareJoiner()
	f.warnOfDrift(f.node)

	if join := f.ledger.Join(); join != nil && join.Leaving {
		f.log.Warn("a leave of this host did not finish, so it may be cordoned and hold its cluster's lock; to finish it, run: nodegate leave")
	}

	registered := registration.Unknown("the server did not answer, or no longer accepts the token")
	if verdict.Confirmed() {
		registered = registration.Yes("")
		f.saveConfirmedMembership()
	}
	if !verdict.Vouched() && f.target.Traits().UsesPlan {
		registered = registration.Unknown("the server does not say whether the host's cluster is the command's")
		f.log.Warn(registered.Detail + "; to move the host, delete its Machine first")
	}
	if doubt := verdict.Doubt(); doubt != "" {
		registered = registration.Unknown(doubt)
		f.log.Warn("this member is left as it is: " + doubt)
	}
	if err := f.finish(ctx, registered); err != nil {
		return err
	}
	if kubelet := f.result.Outcome.KubeletHealthy; kubelet.State == "no" {
		f.log.Warnf("this member is left as it is, although %s", kubelet.Detail)
	}
	return nil
}

// saveConfirmedMembership saves what the server has just confirmed, so that the next boot needs no server: that a person
// joined this host, that its token is a new one, or that its record is back. It writes nothing if that is saved already.
func (f *joinFlow) saveConfirmedMembership() {
	saved := f.ledger.Join()
	upToDate := saved != nil && saved.Joined && !saved.Left && f.target.SameCommand(saved)
	if upToDate || !f.judgement.Verdict.Vouched() || f.ledger.Cloned() {
		return
	}
	if err := f.ledger.ConfirmMember(f.memberJoin(f.target, f.host, f.node)); err != nil {
		f.log.Warn(err)
	}
}

// warnOfDrift warns where the settings differ from what the host registered as. Rancher ignores such changes.
func (f *joinFlow) warnOfDrift(registered registration.Node) {
	for _, difference := range drift.FromSettings(registered, f.target.Settings, f.ledger.RandomName()) {
		f.status.WarnOnce(drift.Reason, difference)
	}
}
