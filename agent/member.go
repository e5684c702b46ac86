package agent

import (
	"cmp"
	"context"
	"strings"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/registration"
)

// reportMember only looks at the host.
func (r *run) reportMember(ctx context.Context) {
	known := registration.Node{Name: r.decision.Verdict.NodeName()}
	if j := r.state.Join; j != nil && j.Node.Name == known.Name {
		known = j.Node
	}
	r.result.NodeName, r.result.Address = known.Name, known.Address
	r.warnOfDrift(known)

	registered := registration.Unknown("the server did not answer, or no longer accepts the token")
	if r.decision.Verdict.Confirmed() {
		registered = registration.Yes("")
		r.remember(known)
	}
	if !r.decision.Verdict.Vouched() && r.onSystemAgent() {
		registered = registration.Unknown("the server does not say whether the host's cluster is the command's")
		r.Log.Warn(registered.Detail + "; to move the host, delete its Machine first")
	}
	if doubt := r.decision.Verdict.Doubt(); doubt != "" {
		registered = registration.Unknown(r.redact(doubt))
		r.Log.Warn("this member is left as it is: " + doubt)
	}
	r.result.Outcome = r.outcome(ctx, registered)
	if kubelet := r.result.Outcome.KubeletHealthy; kubelet.State == "no" {
		r.Log.Warnf("this member is left as it is, although %s", kubelet.Detail)
	}
	r.succeed(r.result.Outcome)
}

// remember notes what the server has confirmed, so that the next boot needs no server: that a person
// joined this host, that its token is a new one, or that its record is back.
func (r *run) remember(node registration.Node) {
	saved := r.state.Join
	if !r.decision.Verdict.Vouched() || r.cloned() || saved != nil && saved.Joined && !saved.Left && r.sameCommand(saved) {
		return
	}
	join := r.memberJoin(node)
	if err := r.commit(func(s *state.State) { s.Join, s.Cleanup = join, nil }); err != nil {
		r.Log.Warn(err)
	}
}

// memberJoin is the join to save for a member that the server has confirmed. What is already saved about the same node
// stays, because this run may lack settings that the join had, such as a lease that only the unit is given.
func (r *run) memberJoin(node registration.Node) *state.Join {
	join := r.newJoin(node)
	if r.host.Connection != nil && r.onSystemAgent() {
		join.Plan = r.host.Connection.SecretName
	}
	if r.cluster != nil {
		join.ClusterID, join.ClusterName = r.cluster.ID, r.cluster.Name
	}
	if saved := r.state.Join; saved != nil {
		sameCluster := saved.ClusterID == "" || join.ClusterID == "" || saved.ClusterID == join.ClusterID
		if kept := *saved; sameCluster && r.sameServer(saved) && saved.Node.Name == node.Name && (saved.Plan == "" || saved.Plan == join.Plan) {
			kept.TokenDigest, kept.Plan, kept.Leased = join.TokenDigest, join.Plan, saved.Leased || join.Leased
			kept.ClusterID, kept.ClusterName = cmp.Or(join.ClusterID, saved.ClusterID), cmp.Or(join.ClusterName, saved.ClusterName)
			kept.Cluster = cmp.Or(join.Cluster, saved.Cluster)
			join = &kept
		}
		join.EtcdSlot = saved.EtcdSlot
		if saved.Left {
			join.Leaving, join.Deleted, join.Departed = false, false, nil
		}
	}
	join.Attempted, join.Registered, join.Joined, join.Left = true, true, true, false
	return join
}

// warnOfDrift compares the settings with what the host registered as. Rancher ignores later changes.
func (r *run) warnOfDrift(known registration.Node) {
	now, err := r.Settings.LocalNode(r.randomName())
	if err != nil {
		r.Log.Warnf("the settings no longer fit this host: %v", err)
		return
	}
	for _, field := range []struct{ what, was, is string }{
		{"name", strings.ToLower(known.Name), now.Name},
		{"address", known.Address, now.Address},
		{"internal address", known.InternalAddress, now.InternalAddress},
		{"roles", strings.Join(known.Roles, ","), strings.Join(r.Settings.Roles, ",")},
	} {
		if field.was != "" && field.is != "" && field.was != field.is {
			r.Log.Warnf("the node registered with the %s %s, and the settings now give %s; the node keeps the first", field.what, field.was, field.is)
		}
	}
}
