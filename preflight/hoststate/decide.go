package hoststate

import "cmp"

// State is a host's state.
type State string

// The states, in the order of the rules.
const (
	Unknown       State = "unknown"
	RancherServer State = "rancher-server"
	Clone         State = "clone"
	Left          State = "left"
	Joining       State = "joining"
	Member        State = "member"
	Leftovers     State = "leftovers"
	Foreign       State = "foreign"
	Fresh         State = "fresh"
)

// Verdict is a state, with the reason for it and the facts that it rests on.
type Verdict struct {
	State  State
	Reason string
	Facts  Facts
	// Beneath is set for a host that has left. It is the verdict on what is still on the host, without the saved join.
	Beneath *Verdict
}

// rules are the rows of the manual's table of host states. Each returns the reason if it fits, and the first that fits wins.
var rules = []struct {
	state State
	fits  func(Facts) (reason string)
}{
	{Unknown, whyUnknown},
	{RancherServer, whyRancherServer},
	{Clone, whyClone},
	{Left, whyLeft},
	{Joining, whyJoining},
	{Member, whyMember},
	{Leftovers, whyLeftovers},
	{Foreign, whyForeign},
}

// Decide turns facts into a verdict.
func Decide(f Facts) Verdict {
	for _, rule := range rules {
		reason := rule.fits(f)
		if reason == "" {
			continue
		}
		v := Verdict{State: rule.state, Reason: reason, Facts: f}
		if v.State == Left {
			f.Saved = Saved{}
			v.Beneath = new(Decide(f))
		}
		return v
	}
	return Verdict{State: Fresh, Reason: "no earlier cluster was found", Facts: f}
}

func whyUnknown(f Facts) string {
	for _, n := range f.HostFacts.named() {
		if n.fact.Unknown() {
			return cmp.Or(n.fact.Source, "the host could not be inspected")
		}
	}
	switch unfinished := !f.Saved.Joined && !f.Saved.Left; {
	case f.RancherPod.Yes() || f.Copy.Yes():
		return ""
	case f.ownJoin() && unfinished && !f.Saved.Registered && !f.SavedRecord.Yes() && f.SetUpByOthers.Yes():
		return "nodegate had begun to join, and since then something else has set up a cluster here"
	case f.ownJoin() && unfinished && f.Saved.Registered && f.SavedRecord.No() && !f.secondSourceAgrees() && !f.OwnNode.Yes():
		return "Rancher denies the unfinished join of " + f.Saved.Node.Name + ", and " + f.missingProof()
	case f.ownJoin() || f.Released.Yes() || f.OtherKubernetes.Yes():
		return ""
	case f.Record.Yes() && !f.InCommandsCluster.Yes() && f.Saved.Relation == OtherCluster:
		return "nodegate joined it to another cluster, yet this cluster has a node named " + f.NodeName
	case f.unanswered() != nil && whyMember(f) == "":
		return "a cluster is set up here, and the server did not say whose: " + f.unanswered().Source
	}
	return ""
}

func whyRancherServer(f Facts) string {
	if f.RancherPod.Yes() {
		return cmp.Or(f.RancherPod.Source, "Rancher itself runs here")
	}
	return ""
}

func whyClone(f Facts) string {
	if f.Copy.Yes() {
		return cmp.Or(f.Copy.Source, "its state was saved on another machine")
	}
	return ""
}

func whyLeft(f Facts) string {
	// A record that is back, as after a restore of Rancher, makes a host that still runs a member again.
	cameBack := f.SavedRecord.Yes() && f.active() && f.Released.No()
	deleted := f.Saved.Registered && f.SavedRecord.No() && f.secondSourceAgrees()
	if f.ownJoin() && (f.Saved.Left && !cameBack || deleted) {
		return "the node " + f.Saved.Node.Name + " was deleted in Rancher"
	}
	return ""
}

func whyJoining(f Facts) string {
	if f.ownJoin() && !f.Saved.Joined {
		return "an earlier run did not finish"
	}
	return ""
}

func whyMember(f Facts) string {
	switch {
	case f.ownJoin():
		return "nodegate joined it as " + f.Saved.Node.Name
	case f.Released.Yes() || f.OtherKubernetes.Yes():
		return ""
	case f.Record.Yes(), f.Plan.Yes() && !f.InCommandsCluster.No() && !f.NameInCluster.No():
		return "the server knows it as " + f.NodeName
	case f.Recognized.Yes() && f.ownRecord().Unknown():
		// Such a host must get through a reboot while the server is down.
		return "it was joined through this server, as " + f.NodeName
	}
	return ""
}

func whyLeftovers(f Facts) string {
	switch {
	case f.OtherKubernetes.Yes():
		return ""
	case f.Released.Yes():
		return cmp.Or(f.Released.Source, "it was given up")
	case f.Standalone.Yes():
		return ""
	case !f.clusterHere() && f.Files.Yes():
		return cmp.Or(f.Files.Source, "an earlier cluster left files")
	case f.clusterHere() && f.rancherDenies() && f.secondSourceAgrees():
		return "the server no longer knows the cluster or the node that it was joined as, and " + f.secondSource().Source
	}
	return ""
}

func whyForeign(f Facts) string {
	sign := cmp.Or(f.Containers.Source, f.InService.Source, f.RancherJoined.Source)
	switch {
	case f.OtherKubernetes.Yes():
		return cmp.Or(f.OtherKubernetes.Source, "another Kubernetes is set up here")
	case f.Standalone.Yes():
		return cmp.Or(f.Standalone.Source, "Rancher did not set up the RKE2 or K3s that is here")
	case !f.clusterHere():
		return ""
	case !f.ServerAsked:
		return sign + ", and the server was not asked whether its cluster is gone"
	case f.OtherServer.Yes():
		return cmp.Or(f.OtherServer.Source, "its agent belongs to another server")
	case f.OldRecord.Yes():
		return cmp.Or(f.OldRecord.Source, "it is a node of another cluster")
	case f.Plan.Yes():
		return f.Plan.Source + ", and " + cmp.Or(f.NameInCluster.Source, f.InCommandsCluster.Source)
	case f.rancherDenies():
		return "Rancher no longer knows this host, but " + f.missingProof()
	case f.Containers.Yes() && f.TokensSpeak.No():
		return sign + ", and " + f.TokensSpeak.Source
	}
	return sign + ", with no connection to show whether its cluster is gone"
}
