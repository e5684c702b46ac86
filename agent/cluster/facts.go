package cluster

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/registration/rancher"
)

// This file turns a snapshot into the facts that Spare decides from. It does no I/O.

// facts returns all that the snapshot shows about a node's removal. along lists the nodes that are to be removed with it.
func (s Snapshot) facts(node rancher.Node, along rancher.Nodes) Facts {
	others := s.Nodes
	if own := s.place(node); own >= 0 {
		others = slices.Delete(slices.Clone(others), own, own+1)
	}
	return s.factsAmong(node, others, along)
}

// factsAmong is like facts, and looks at only some of the other nodes.
func (s Snapshot) factsAmong(node rancher.Node, others, along rancher.Nodes) Facts {
	f := Facts{Node: s.member(node), Namesake: No, SoleCopy: No}
	if s.Stale == nil || !s.provisioned() {
		f.Fresh = Yes
	} else {
		f.WhyStale = s.Stale.Error()
	}
	stalled := s.plannerStalled(node)
	for _, other := range others {
		m := s.member(other)
		if stalled && m.Ready == Yes && m.EtcdWell != No && m.APIWell != No {
			m.EtcdWell, m.APIWell, m.Note = Unknown, Unknown, "Rancher is not checking it while "+cmp.Or(s.Cluster.TransitioningMessage, s.Cluster.State)
		}
		f.Others = append(f.Others, m)
		if harms(node, other, along) {
			f.Namesake, f.Twin = Yes, other.Key()
		}
	}
	return f
}

// earlyStop matches what Rancher's planner says when it stops before it has looked at the etcd nodes.
var earlyStop = regexp.MustCompile(`^configuring bootstrap|^waiting for at least one|paused|restor|rotat`)

// plannerStalled reports whether the Machines' probe results have stopped being refreshed. The last results still count for
// the removal of the very node that holds the planner up, since nothing else would end the wait.
func (s Snapshot) plannerStalled(leaving rancher.Node) bool {
	stopped := earlyStop.MatchString(s.Cluster.TransitioningMessage) || s.Cluster.State == "error"
	return s.Cluster.RKE == nil && (s.Cluster.State == "paused" || stopped && !s.heldUpBy(leaving))
}

// heldUpBy reports whether the cluster's message names the node's Machine.
func (s Snapshot) heldUpBy(n rancher.Node) bool {
	return n.Machine != "" && strings.Contains(s.Cluster.TransitioningMessage, n.Machine)
}

// harms reports whether deleting a node's Machine could take another host's Node away. Cluster API drains and deletes whichever
// Node has the name that the Machine remembers, and Rancher removes that Node's etcd member.
func harms(node, other rancher.Node, along rancher.Nodes) bool {
	if node.MachineStatus == nil || node.MachineStatus.NodeRef == "" || !strings.EqualFold(node.MachineStatus.NodeRef, other.Name()) {
		return false
	}
	otherHadNode := other.MachineStatus != nil && other.MachineStatus.NodeRef != ""
	if other.MachineStatus == nil && other.MachineUID != "" && other.MachineUID == node.MachineStatus.UID {
		// The other is this host's own Node, from before the host was renamed.
		return false
	}
	if node.Kube == nil || !strings.EqualFold(node.Name(), other.Name()) {
		// The Node of that name is the other's, or may be at any moment if the other is still joining.
		return other.Kube != nil || !otherHadNode
	}
	otherGoesToo := slices.ContainsFunc(along, func(n rancher.Node) bool { return same(n, other) })
	// When two Machines have had the name, only the Node's label shows whose it is.
	return otherHadNode && !otherGoesToo && (node.MachineUID == "" || node.MachineUID != node.MachineStatus.UID)
}

// member returns the facts about one node.
func (s Snapshot) member(n rancher.Node) Member {
	m := Member{
		Name: n.Name(), Etcd: n.Etcd, ControlPlane: n.ControlPlane, Worker: n.Worker, Stage: s.stageOf(n), Ready: s.ready(n), Open: No,
		Bare: Known(s.Stale == nil && n.MachineStatus != nil && n.Kube == nil),
		Note: cmp.Or(s.waitingFor(n), n.State),
	}
	if m.Stage == Leaving {
		m.Note = "removing"
	}
	if n.Kube != nil && !n.Kube.Spec.Unschedulable && !strings.HasPrefix(n.State, "drain") {
		m.Open = Yes
	}
	if s.Cluster.RKE != nil {
		m.EtcdWell, m.APIWell = s.rke1Etcd(n), Yes
		if m.EtcdWell != Yes && m.Ready == Yes {
			m.Note = strings.Join(s.etcdFaults, "; ")
		}
	} else {
		m.EtcdWell, m.APIWell = s.probes(n)
		if m.EtcdWell == Unknown && m.Ready == Yes {
			m.Note = cmp.Or(s.waitingFor(n), s.Cluster.TransitioningMessage, "Rancher has not confirmed its probes")
		}
	}
	if n.Kube != nil && rancher.StatusOf(n.Kube.Status.Conditions, "EtcdIsVoter") == "False" {
		// RKE2 and K3s set this from the etcd leader's view. Older releases leave it true for a dead member, so true shows nothing.
		m.EtcdWell, m.Note = No, cmp.Or(s.waitingFor(n), "etcd has it as no healthy voter")
	}
	m.InMaintenance = n.Kube.Mark() != nil
	return m
}

const probesPrefix = "waiting for probes: "

func (s Snapshot) stageOf(n rancher.Node) Stage {
	switch status := n.MachineStatus; {
	case n.Removing():
		return Leaving
	case s.Stale == nil && n.Machine != "" && status == nil && n.Kube == nil:
		// The Machine and the Node are gone, and Rancher's record has yet to follow.
		return Leaving
	case n.Pending() && (status == nil || n.Kube != nil || strings.Contains(status.Waiting, probesPrefix)):
		// On RKE1 the registration itself sets the join off. A Machine's probes run only once its host has applied a plan.
		return Joining
	case n.Pending():
		return Registered
	}
	return Joined
}

// ready reports whether a node's kubelet is up. Yes takes both the cluster's word and Rancher's.
func (s Snapshot) ready(n rancher.Node) Fact {
	switch {
	case n.Pending() && n.Kube != nil && n.Kube.Ready() && s.provisioned():
		// The scheduler gives pods to a Ready Node, whatever Rancher calls it.
		return Unknown
	case n.Pending() || n.Removing():
		return No
	case s.Stale != nil:
		return Unknown
	case n.Kube == nil || !n.Kube.Ready():
		return No
	case n.Healthy():
		return Yes
	}
	return Unknown
}

// waitingFor returns what Rancher's planner waits for on a Machine. The cluster's own message counts if it names the Machine.
func (s Snapshot) waitingFor(n rancher.Node) string {
	switch status := n.MachineStatus; {
	case status == nil:
		return ""
	case status.Waiting == "" && strings.HasPrefix(s.Cluster.TransitioningMessage, "configuring") && s.heldUpBy(n):
		return s.Cluster.TransitioningMessage
	default:
		return status.Waiting
	}
}

// probes returns what the system agent's probes show of a node's etcd member and its API server.
func (s Snapshot) probes(n rancher.Node) (etcd, apiServer Fact) {
	waiting := s.waitingFor(n)
	_, failing, probed := strings.Cut(waiting, probesPrefix)
	switch {
	case strings.Contains(failing, "etcd"):
		return No, Unknown
	case strings.Contains(failing, "kube-apiserver"):
		// K3s has no probe for etcd, and this one stands in for it.
		return Unknown, No
	case probed && (failing == "" || strings.Contains(failing, "kubelet")):
		return Unknown, Unknown
	case !probed && (waiting != "" || n.MachineStatus == nil || !n.MachineStatus.Reconciled):
		return Unknown, Unknown
	}
	return Yes, Yes
}

var addressInFault = regexp.MustCompile(`//\[?([^/\]]+?)\]?:2379`)

// isAbout reports whether an API server's complaint about etcd names one of a node's addresses.
func isAbout(fault string, n rancher.Node) bool {
	match := addressInFault.FindStringSubmatch(fault)
	return match != nil && slices.Contains([]string{n.IPAddress, n.CustomConfig.Address, n.CustomConfig.InternalAddress}, match[1])
}

// rke1Etcd returns what the API server shows of an RKE1 node's etcd member. A complaint that names no known member may be
// about any of them, unless enough nodes are down to account for all complaints.
func (s Snapshot) rke1Etcd(n rancher.Node) Fact {
	switch {
	case len(s.etcdFaults) == 0 || !n.Etcd:
		return Yes
	case slices.ContainsFunc(s.etcdFaults, func(fault string) bool { return isAbout(fault, n) }):
		return No
	}
	accounted := s.Nodes.Where(func(other rancher.Node) bool {
		named := slices.ContainsFunc(s.etcdFaults, func(fault string) bool { return isAbout(fault, other) })
		return other.Etcd && (named || !other.Pending() && s.ready(other) == No)
	})
	if len(s.etcdFaults) > len(accounted) {
		return Unknown
	}
	return Yes
}
