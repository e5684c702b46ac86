package removal

import (
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/role"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// Rules says whether a cluster can spare a node. Its methods do no I/O.
type Rules struct {
	// KubernetesHasRun and HasEtcdData are what the node's host shows, whatever Rancher says of it.
	KubernetesHasRun, HasEtcdData bool
	// LeaseMissing means that the node joined with a lease store, and this run has none.
	LeaseMissing bool
	// Force lets etcd go from two members to one, and lets the node go without its lease store.
	Force bool
}

// takesSlot reports whether a node needs the etcd slot to leave. Control-plane nodes do too: they are not drained,
// so two leaving at once would each see the other as healthy, and both go.
func takesSlot(n rancherapi.Node) bool { return n.Etcd || n.ControlPlane }

// MayLeave refuses a departure that the rest of the cluster would not survive.
func (r Rules) MayLeave(node rancherapi.Node, others rancherapi.Nodes) error {
	switch {
	case node.Pending() && !r.KubernetesHasRun:
		return nil
	case node.Pending() && node.Etcd && r.HasEtcdData:
		return fault.Refused.New("etcd-member-half-joined",
			"%s may be an etcd member, and Rancher, which has it as %s, would not take that member out", node.Name(), node.State).
			Fix("Let the join finish. Or remove the member with etcdctl, and run \"nodegate remove NAME --force\" and, on the host, \"nodegate clean --force\".")
	case takesSlot(node) && r.LeaseMissing && !r.Force:
		return fault.Refused.New("lease-missing", "this host joined with a lease, and none is configured now").
			Fix("A systemd credential is seen only by the unit, so give it as NODEGATE_LEASE_TOKEN_FILE. To leave unordered, use --force.")
	}
	// A node that is being drained may be leaving too, so it does not count as staying.
	staying := others.Where(func(n rancherapi.Node) bool { return n.Healthy() && !strings.HasPrefix(n.State, "drain") })
	for _, name := range role.All() {
		if node.Has(name) && len(staying.With(name)) == 0 {
			return fault.Refused.New("last-of-role", "no other healthy node has the role %s", name).
				Fix("Add one first, or delete the whole cluster in Rancher.")
		}
	}
	if !node.Etcd {
		return nil
	}
	return r.quorumHolds(others.With(role.Etcd).Where(func(n rancherapi.Node) bool { return !n.Pending() }))
}

// quorumHolds refuses unless most of the etcd members that remain are healthy.
func (r Rules) quorumHolds(rest rancherapi.Nodes) error {
	sick := rest.Where(func(n rancherapi.Node) bool { return !n.Healthy() })
	switch {
	case len(rest)-len(sick) <= len(rest)/2:
		return fault.Refused.New("quorum-at-risk", "the other %d etcd nodes would lack quorum, since these are not healthy: %s", len(rest), sick.Names()).
			Fix("Mend or remove those first.")
	case len(rest) == 1 && !r.Force:
		return fault.Refused.New("etcd-two-members", "etcd has two members, and any fault while one of them leaves loses the cluster").
			Fix("Take a snapshot, then use --force.")
	}
	return nil
}

// mayLeaveNow is MayLeave, but returns a retry.Wait while another etcd node is joining or leaving.
func (r Rules) mayLeaveNow(node rancherapi.Node, others rancherapi.Nodes) error {
	busy := others.InTheWay().Where(func(n rancherapi.Node) bool { return n.Removing() || n.Pending() })
	if len(busy) > 0 && node.Etcd && !node.Pending() {
		return retry.Wait{Reason: "etcd-busy", What: "these etcd nodes to finish joining or leaving: " + busy.Names()}
	}
	return r.MayLeave(node, others)
}
