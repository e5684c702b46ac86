package cluster

import (
	"slices"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/role"
)

const reasonCannotSpare fault.Reason = "cannot-spare-node"

// SpareForNow decides whether a cluster can do without a node that will come back. Unlike Spare it counts the node as an etcd
// voter, and waits for other nodes that are not well. It refuses only a cluster that is too small to spare the node even at
// its best, unless downtime is accepted. It does no I/O, and a fact that becomes Unknown never turns its answer into nil.
func SpareForNow(f Facts, downtime bool) error {
	switch {
	case f.Fresh != Yes:
		return f.awaitFresh()
	case f.Node.Stage != Joined || f.Node.Bare == Yes:
		return errNoNode(f.Node)
	case !f.Node.InMaintenance:
		// Once the node is in maintenance, it is the other changes that wait.
		if err := f.awaitOtherChanges(); err != nil {
			return err
		}
	}
	for _, name := range role.InOrder() {
		if why := f.whyTooSmall(name); why != "" && !downtime {
			return fault.Refused.New("maintenance-needs-downtime", "%s %s", f.Node.Name, why).
				Fix("Add nodes first. Or take an etcd snapshot, and add --accept-downtime.")
		}
	}
	for _, name := range role.InOrder() {
		if len(f.serving(name, Yes)) < f.needed(name) {
			return f.awaitPeers(name)
		}
	}
	return nil
}

func errNoNode(m Member) error {
	return fault.Refused.New("maintenance-no-node", "%s is joining, is leaving or has lost its Node (%s)", m.Name, m.Note).
		Fix("Let a join or a removal finish. If its host is gone for good, run: nodegate remove " + m.Name)
}

// peers returns the other nodes that have joined with a role, whether or not they are well.
func (f Facts) peers(name string) []Member {
	return where(f.Others, func(m Member) bool { return m.has(name) && m.Stage == Joined })
}

// whyTooSmall says why a role's work stops without the node however well the others are, or returns nothing.
func (f Facts) whyTooSmall(name string) string {
	switch others := len(f.peers(name)); {
	case !f.Node.has(name):
		return ""
	case others == 0:
		return "is the only node with the role " + name
	case others == 1 && name == role.Etcd:
		return "is one of two etcd members, so etcd has no quorum while it is down"
	}
	return ""
}

// needed returns how many other nodes must be shown to do a role's work. Accepted downtime lowers that to the nodes that there are.
func (f Facts) needed(name string) int {
	peers := len(f.peers(name))
	switch {
	case name == role.Worker && f.Node.ControlPlane && len(f.peers(role.ControlPlane)) == 0:
		// The drain evicts Rancher's cluster agent, without which the maintenance cannot be ended. Only a worker can take it.
		return min(peers, 1)
	case !f.Node.has(name):
		return 0
	case name != role.Etcd || peers < 2:
		return min(peers, 1)
	}
	voters := 1 + peers + len(where(f.Others, func(m Member) bool { return m.Etcd && m.Stage == Leaving }))
	// One pending node may be a voter, as in keepsQuorum. A host that has only registered is not counted against a maintenance
	// that has begun, since it is waiting for that to end.
	mayVote := func(m Member) bool {
		return m.Etcd && (m.Stage == Joining || m.Stage == Registered && !f.Node.InMaintenance)
	}
	if slices.ContainsFunc(f.Others, mayVote) {
		voters++
	}
	return voters/2 + 1
}

// awaitPeers names the nodes that would have to do a role's work, and are not shown to.
func (f Facts) awaitPeers(name string) error {
	missing := where(f.Others, func(m Member) bool { return m.has(name) && m.serves(name) != Yes })
	if away := where(missing, func(m Member) bool { return m.InMaintenance }); len(away) > 0 {
		return awaitMaintenance(away[0].Name)
	}
	loss := "no other node would do the work of the role " + name
	if name == role.Etcd {
		loss = "etcd would lose quorum"
	}
	return retry.Wait{
		Reason: reasonCannotSpare, What: notes(missing) + " to be well, since " + loss,
		Remedy: "Mend, uncordon or remove those nodes, then run the command again.",
	}
}
