package hoststate

import (
	"github.com/nodegate/nodegate/internal/fault"
)

// Verb is a command that may destroy something.
type Verb int

// The verbs.
const (
	Join Verb = iota
	Clean
	Seal
	Leave
)

// Force is how far an operator has overruled the need for proof.
type Force int

const (
	// NoForce leaves the decision to the proof.
	NoForce Force = iota
	// ForceKey is "cleanup: force" in the settings. It applies to a whole fleet at every boot, so it takes only a host
	// that is shown not to be a member of the command's cluster.
	ForceKey
	// ForceFlag is --force, typed for this run.
	ForceFlag
)

// Intent is what a command wants.
type Intent struct {
	Verb  Verb
	Force Force
	// NeverClean is "cleanup: never", and Rejoin is --rejoin. Both are for join.
	NeverClean, Rejoin bool
	// Image is set if the root is a mounted image, and not the running system. It is for seal.
	Image bool
	// QuarantinedEtcd is set if a quarantine may hold a datastore, which seal would delete for good.
	QuarantinedEtcd bool
}

// Action is what a command may do.
type Action int

// The actions.
const (
	// Refuse ends the command with Decision.Refusal.
	Refuse Action = iota
	// Keep leaves a member as it is.
	Keep
	// Resume goes on with a join that an earlier run began.
	Resume
	// Register joins the host without cleaning it.
	Register
	// Wipe cleans the host. A join then registers, and a seal then removes identities and tokens.
	Wipe
	// Remove takes the node out of its cluster, if Rancher lists it and the cluster can spare it.
	Remove
)

// Decision is what a command may do to a host.
type Decision struct {
	// Verdict is the one that the action rests on. For a host that has left, that can be the verdict beneath.
	Verdict Verdict
	Action  Action
	// Refusal says which proof is missing, and how to give it.
	Refusal error
	// HasLeft is set if the saved join must be marked as left, so that no later boot brings the host back.
	HasLeft bool
	// NeedsToken is set if a join would clean the host, had the server confirmed the command's token.
	NeedsToken bool
}

// Admit turns a verdict and an intent into a decision.
func Admit(v Verdict, in Intent) Decision {
	hasLeft := false
	switch {
	case v.Facts.hostUnknown():
		return refuse(v, "nodegate changes nothing while it cannot see the host. Start Docker, then run nodegate again.")
	case v.State == RancherServer:
		return refuse(v, "Use another host.")
	case in.Verb == Leave:
		return admitLeave(v)
	case v.State == Left && in.Verb == Join && !in.Rejoin:
		d := refuse(v, "It stays out of this cluster. To bring it back, run join with --rejoin.")
		d.HasLeft = true
		return d
	case v.State == Left && v.Facts.mayHaveComeBack() && (in.Verb != Clean || in.Force != ForceFlag):
		return refuse(v, "The server did not say whether the node is back. Try again, or run: nodegate clean --force")
	case v.State == Left:
		v, hasLeft = *v.Beneath, in.Verb != Join
	case v.Doubt() != "" && in.Rejoin:
		// The operator says that the node was deleted, so the host is judged as if nodegate had never joined it.
		v.Facts.Saved = Saved{}
		v = Decide(v.Facts)
	}
	admit := map[Verb]func(Verdict, Intent) Decision{Join: admitJoin, Clean: admitClean, Seal: admitSeal}[in.Verb]
	d := admit(v, in)
	if d.Action == Wipe && v.Facts.OtherKubernetes.Yes() {
		v.State, v.Reason = Foreign, whyForeign(v.Facts)
		return refuseOtherKubernetes(v)
	}
	d.HasLeft = hasLeft && d.Action == Wipe
	return d
}

func (f Facts) hostUnknown() bool {
	for _, n := range f.HostFacts.named() {
		if n.fact.Unknown() {
			return true
		}
	}
	return false
}

// mayHaveComeBack reports whether a host that is saved as left could be a member again, for all that the server has said.
func (f Facts) mayHaveComeBack() bool {
	return f.ServerAsked && f.active() && f.SavedRecord.Unknown() && f.Released.No()
}

func admitJoin(v Verdict, in Intent) Decision {
	switch v.State {
	case Member:
		return Decision{Verdict: v, Action: Keep}
	case Joining:
		return Decision{Verdict: v, Action: Resume}
	case Fresh:
		return Decision{Verdict: v, Action: Register}
	case Unknown:
		return refuseUnknown(v)
	}
	if f := v.Facts; v.State == Foreign && f.Plan.Yes() && f.NameInCluster.No() && !f.InCommandsCluster.No() {
		// The host may yet be a member that Rancher has not listed, and join never takes a member, even with --force.
		return refuse(v, "If it has only just joined this cluster, try again later. To move it, delete its Machine in Rancher, "+
			"or give an API token, which tells the clusters apart for certain, and use --force.")
	}
	d := admitClean(v, in)
	inTheWay := v.Facts.InTheWay.Yes() || v.Facts.clusterHere()
	switch {
	case d.Action != Wipe:
	case in.NeverClean && inTheWay:
		d.Action = Refuse
		d.Refusal = fault.Refused.New("cleanup-disabled", "an earlier cluster's services or certificates are here, and cleanup is set to never").
			Fix("Remove them yourself, or set cleanup to auto.")
	case in.NeverClean:
		d.Action = Register
	case v.Facts.TokenWorks.Yes() || in.Force == ForceFlag:
	case inTheWay:
		d.Action, d.NeedsToken = Refuse, true
		d.Refusal = fault.Rejected.New("token-unconfirmed", "the server did not confirm the token, so the earlier cluster's data is left in place").
			Fix("Copy the current join command from Rancher. If you are sure of it, run join with --force.")
	default:
		// The files do not stand in the way of a join, and only the registration will show whether the token is good.
		d.Action, d.NeedsToken = Register, true
	}
	return d
}

func admitClean(v Verdict, in Intent) Decision {
	f := v.Facts
	switch {
	case v.State == Foreign && f.OtherKubernetes.Yes():
		return refuseOtherKubernetes(v)
	case in.Force == ForceFlag, v.State == Leftovers, v.State == Fresh:
	case v.State == Unknown:
		return refuseUnknown(v)
	case v.State == Clone:
		if f.EtcdData.Yes() && in.Force == NoForce {
			v.Reason += ", and it has etcd data, so it may be a restored backup"
			return refuse(v, "If it is a copy whose data nobody needs, use --force, which moves the data into a quarantine.")
		}
	case v.State == Foreign && in.Force == ForceKey && (f.InCommandsCluster.No() || f.Standalone.Yes()):
	default:
		return refuseUnproven(v, in)
	}
	return Decision{Verdict: v, Action: Wipe}
}

func admitSeal(v Verdict, in Intent) Decision {
	f := v.Facts
	mayRun := f.Kubernetes.Yes() || f.ownJoin() && f.Saved.Attempted || v.State == Member || v.State == Unknown
	mayBeNode := mayRun || (f.RancherJoined.Yes() || f.Standalone.Yes()) && f.Released.No()
	switch {
	case f.OtherKubernetes.Yes():
		return refuse(v, "Build the template from a host without it.")
	case mayRun && !in.Image, mayBeNode && in.Force != ForceFlag:
		v.Reason += ", so it is a member of a cluster, or may be one"
		return refuse(v, "Delete the node in Rancher and run \"nodegate clean --force\" first. For a mounted copy of a member, use --root with --force.")
	case in.Force == NoForce && (f.EtcdData.Yes() || in.QuarantinedEtcd):
		return Decision{Verdict: v, Refusal: fault.Refused.New("seal-would-lose-etcd", "this host has etcd data, here or in a quarantine, and sealing deletes that for good").
			Fix("Copy it elsewhere if it is needed, then use --force.")}
	}
	return Decision{Verdict: v, Action: Wipe}
}

func admitLeave(v Verdict) Decision {
	f := v.Facts
	own := f.ownJoin() && f.Saved.Relation == SameCluster
	switch {
	case f.OtherKubernetes.Yes() || f.Standalone.Yes() || f.Copy.Yes():
		return Decision{Verdict: v, Refusal: fault.Refused.New("leave-on-clone", "this host is a clone, or runs a Kubernetes that Rancher did not set up (%s)", v.Reason).
			Fix("Delete the node in Rancher yourself.")}
	case f.Released.Yes(), own && f.Saved.Left && !f.clusterHere():
		return Decision{Verdict: v, Action: Wipe, HasLeft: true}
	case f.Saved.Left && v.State == Leftovers && !f.clusterHere():
		// The cleanup has already removed all that showed which node this was, and only harmless files remain.
		return Decision{Verdict: v, Action: Wipe, HasLeft: true}
	case own && f.Saved.Left:
		return Decision{Verdict: v, Refusal: fault.Refused.New("host-has-left", "the node %s has already been deleted", f.Saved.Node.Name).Fix("Use: nodegate clean")}
	case own && f.Saved.Attempted:
		return Decision{Verdict: v, Action: Remove}
	case f.Saved.Relation == Unrelated && f.Record.Yes() && (f.InCommandsCluster.Yes() || f.Recognized.Yes()),
		f.Saved.Relation == Unrelated && f.Plan.Yes() && f.InCommandsCluster.Yes():
		// A node of the same name is not enough to delete it by. The host must hold that cluster's token or plan.
		return Decision{Verdict: v, Action: Remove}
	}
	return Decision{Verdict: v, Refusal: fault.Refused.New("leave-names-other-cluster", "nothing shows that this host is a node of that cluster (%s)", v.Reason).
		Fix("Give the command, or the name, of the cluster that it is in.")}
}
