package cluster

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/role"
)

// Fact is the answer to a question about a cluster. Its zero value is Unknown, so a question that nobody asked proves nothing.
type Fact int8

// The answers.
const (
	Unknown Fact = iota
	Yes
	No
)

// Known returns the Fact for a question that was answered.
func Known(holds bool) Fact {
	if holds {
		return Yes
	}
	return No
}

// both is Yes if both facts hold, and No if either does not.
func both(a, b Fact) Fact {
	switch {
	case a == No || b == No:
		return No
	case a == Yes && b == Yes:
		return Yes
	}
	return Unknown
}

// Stage is how far a node has come in its cluster.
type Stage int8

// The stages.
const (
	// Registered means that Rancher knows the host, and nothing shows that it has begun to join.
	Registered Stage = iota
	Joining
	Joined
	// Leaving means that the node has been deleted and is not gone yet.
	Leaving
)

// Member is what is known of one node.
type Member struct {
	Name                       string
	Etcd, ControlPlane, Worker bool
	Stage                      Stage
	// Ready says whether the kubelet is up, which shows nothing of the etcd member or the API server beside it.
	Ready, EtcdWell, APIWell Fact
	// Open says whether the node takes new pods. One that does not may be leaving in another run.
	Open Fact
	// Bare says whether the node is a Machine whose Node is gone. Deleting such a Machine removes no etcd member.
	Bare Fact
	// InMaintenance means that the node may go down at any moment, and is expected back.
	InMaintenance bool
	// Note is Rancher's word on the node, for messages.
	Note string
}

func (m Member) has(name string) bool {
	return name == role.Etcd && m.Etcd || name == role.ControlPlane && m.ControlPlane || name == role.Worker && m.Worker
}

// serves says whether the node does a role's work now, and can be counted on to go on.
func (m Member) serves(name string) Fact {
	switch {
	case !m.has(name) || m.Stage != Joined:
		return No
	case m.InMaintenance:
		return Unknown
	case name == role.Etcd:
		return both(m.Ready, m.EtcdWell)
	case name == role.ControlPlane:
		return both(m.Ready, m.APIWell)
	}
	return both(m.Ready, m.Open)
}

// Facts is all that Spare decides from.
type Facts struct {
	Node   Member
	Others []Member
	// Fresh says whether the cluster's own API has just confirmed the nodes. It also holds for a cluster that has no API yet.
	Fresh    Fact
	WhyStale string
	// Started says whether Kubernetes has ever run on the node's host, and EtcdData whether the host has a member's data.
	Started, EtcdData Fact
	// Idle says whether no workload loses a place with the node: it has no Node that ever was Ready, or is dead and has a successor.
	Idle Fact
	// Namesake says whether deleting the node could take away the Node of another host, whose Machine is Twin.
	Namesake Fact
	Twin     string
	// SoleCopy says whether the node holds the only copy of a bound volume. Claims names those volumes' claims.
	SoleCopy Fact
	Claims   []string
}

// Waivers are the risks that an operator has accepted for this run.
type Waivers struct {
	// TwoMembers lets etcd go from two members to one.
	TwoMembers bool
	// HalfJoined lets an etcd node go whose member Rancher would leave in etcd.
	HalfJoined bool
	// Volumes lets a node go with the only copy of a volume.
	Volumes bool
}

// Spare decides whether a cluster can do without a node. It returns nil if it can, a refusal if it cannot, and a retry.Wait
// while that is not known. It does no I/O and reads no clock, and a fact that becomes Unknown never turns its answer into nil.
func Spare(f Facts, w Waivers) error {
	pending := f.Node.Stage == Registered || f.Node.Stage == Joining
	switch {
	case pending && f.Started == No && f.EtcdData == No:
		return nil
	case pending && f.Node.Etcd && f.EtcdData != No && !w.HalfJoined:
		return fault.Refused.New("etcd-member-half-joined", "%s has not finished joining and may be an etcd member, which Rancher would leave in etcd", f.Node.Name).
			Fix("Let the join finish. Or see with etcdctl that it is no member, and run \"nodegate remove NAME --force\" and, on the host, \"nodegate clean --force\".")
	case f.Fresh != Yes:
		return f.awaitFresh()
	case f.Namesake != No:
		return fault.Refused.New("node-name-shared", "the Machine %s also goes by the name %s, and Rancher would delete its Node", f.Twin, f.Node.Name).
			Fix("Name both Machines in one \"nodegate remove\", which takes them out in a safe order. Then join the live host again.")
	case f.SoleCopy != No && !w.Volumes:
		return fault.Refused.New("only-copy-of-volume", "%s holds the only copy of these volumes: %s", f.Node.Name, strings.Join(f.Claims, ", ")).
			Fix("Move the data, or delete the claims. To let the node go all the same, add --abandon-volumes.")
	case pending && f.Node.Ready != No:
		// Rancher offers no drain for a pending node. Once the Node is cordoned, Rancher calls it cordoned and will drain it.
		return retry.Wait{
			Reason: "node-still-joining", What: "Rancher to see that " + f.Node.Name + " has joined, since its Node is Ready and may have pods",
			Remedy: "If it is stuck, cordon its Node with kubectl or shut its host down. Then run the command again.",
		}
	case pending:
		return nil
	}
	verdicts := []error{f.keepsRole(role.ControlPlane), f.keepsRole(role.Etcd), f.keepsRole(role.Worker), f.keepsQuorum(w)}
	// A node that is down need not wait for other changes: nothing counts on it, and they may be stuck until it has gone.
	if f.Node.Ready == No && cmp.Or(verdicts...) == nil {
		return nil
	}
	if err := f.awaitOtherChanges(); err != nil {
		return err
	}
	// A refusal comes before a wait for proof, since that wait would not help.
	if i := slices.IndexFunc(verdicts, fault.Final); i >= 0 {
		return verdicts[i]
	}
	return cmp.Or(verdicts...)
}

func (f Facts) awaitFresh() error {
	return retry.Wait{
		Reason: "cluster-unreachable", What: "the cluster's own API, without which no node can be shown to be well (" + f.WhyStale + ")",
		Remedy: "Bring the control plane and Rancher's cluster agent back, then run the command again.",
	}
}

// awaitOtherChanges holds a server back while another is in maintenance, or is being added or removed, whether or not by nodegate.
func (f Facts) awaitOtherChanges() error {
	away := where(f.Others, func(m Member) bool { return m.InMaintenance && m.Stage == Joined && (m.Etcd || m.ControlPlane) })
	if len(away) > 0 && (f.Node.Etcd || f.Node.ControlPlane) {
		return awaitMaintenance(away[0].Name)
	}
	busy := where(f.Others, func(m Member) bool {
		return m.Stage == Leaving && (m.Etcd || m.ControlPlane) || m.Stage == Joining && m.Etcd && f.Node.Etcd && f.Node.Ready != No
	})
	if len(busy) == 0 || !f.Node.Etcd && !f.Node.ControlPlane {
		return nil
	}
	return retry.Wait{
		Reason: "etcd-busy", What: "these nodes to finish joining or leaving: " + notes(busy),
		Remedy: "If one of them is stuck, see why with \"nodegate doctor\", and mend or remove it first.",
	}
}

// keepsRole refuses to take the last node that does a role's work.
func (f Facts) keepsRole(name string) error {
	if !f.Node.has(name) || name == role.Worker && f.Idle == Yes || len(f.serving(name, Yes)) > 0 {
		return nil
	}
	if unproven := f.serving(name, Unknown); len(unproven) > 0 {
		return awaitProof(unproven)
	}
	return fault.Refused.New(reasonLastOfRole, "no other healthy node has the role %s", name).Fix("Add one first, or delete the whole cluster in Rancher.")
}

const (
	reasonLastOfRole   fault.Reason = "last-of-role"
	reasonQuorumAtRisk fault.Reason = "quorum-at-risk"
)

// blamesOthers reports whether Spare has refused because too few of the other nodes are healthy.
func blamesOthers(err error) bool {
	reason := fault.ReasonOf(err)
	return reason == reasonLastOfRole || reason == reasonQuorumAtRisk
}

// keepsQuorum refuses unless most of the etcd members that remain are shown to be healthy.
func (f Facts) keepsQuorum(w Waivers) error {
	if !f.Node.Etcd {
		return nil
	}
	members := where(f.Others, func(m Member) bool { return m.Etcd && (m.Stage == Joined || m.Stage == Leaving) })
	// A pending node may have become a voter and then died. Only one such is counted, because etcd adds no member while another is dead.
	pending := where(f.Others, func(m Member) bool { return m.Etcd && (m.Stage == Registered || m.Stage == Joining) })
	voters := slices.Concat(members, pending[:min(1, len(pending))])
	if f.Node.Bare == Yes {
		// Otherwise two such Machines would each keep the other from going.
		voters = where(voters, func(m Member) bool { return m.Bare != Yes || m.serves(role.Etcd) != No })
	}
	healthy, unproven := f.serving(role.Etcd, Yes), f.serving(role.Etcd, Unknown)
	switch quorum := len(voters)/2 + 1; {
	case len(healthy)+len(unproven) < quorum:
		sick := where(voters, func(m Member) bool { return m.serves(role.Etcd) == No })
		return fault.Refused.New(reasonQuorumAtRisk, "the other %d etcd nodes would lack quorum, since these are not healthy: %s", len(voters), notes(sick)).
			Fix("Mend or remove those first.")
	case len(members) == 1 && !w.TwoMembers:
		return fault.Refused.New("etcd-two-members", "etcd has two members, and any fault while one of them leaves loses the cluster").
			Fix("Take a snapshot, then use --force.")
	case len(healthy) < quorum:
		return awaitProof(unproven)
	}
	return nil
}

func awaitMaintenance(node string) retry.Wait {
	return retry.Wait{
		Reason: "node-in-maintenance", What: "the maintenance of " + node + " to end",
		Remedy: "When its host is back, run: nodegate maintain end " + node + ". If it is gone for good, run: nodegate remove " + node,
	}
}

func awaitProof(unproven []Member) error {
	if away := where(unproven, func(m Member) bool { return m.InMaintenance }); len(away) > 0 {
		return awaitMaintenance(away[0].Name)
	}
	return retry.Wait{
		Reason: "health-unproven", What: "proof that these nodes are well: " + notes(unproven),
		Remedy: "Let Rancher finish what it is doing to them, or mend them, then run the command again.",
	}
}

// serving returns the other nodes for which that is the answer to whether they do a role's work.
func (f Facts) serving(name string, answer Fact) []Member {
	return where(f.Others, func(m Member) bool { return m.serves(name) == answer })
}

func where(members []Member, fits func(Member) bool) []Member {
	return slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return !fits(m) })
}

// notes lists nodes for a message, each with Rancher's word on it.
func notes(members []Member) string {
	var list []string
	for _, m := range members {
		list = append(list, m.Name+" ("+m.Note+")")
	}
	return strings.Join(list, ", ")
}
