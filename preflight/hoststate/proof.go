package hoststate

import "cmp"

// ownJoin reports whether the saved join decides the host's state, because it was made for the command's cluster.
func (f Facts) ownJoin() bool {
	switch s := f.Saved; {
	case !s.Attempted && f.SetUpByOthers.Yes():
		// nodegate never sent its registration, so the cluster that is here is somebody else's work.
		return false
	case s.Relation == SameServer:
		// A new token does not prove a new cluster. So a host that left stays out, and an unfinished join resumes.
		return s.Left || s.Attempted && !s.Joined && !f.SavedRecord.No()
	default:
		return s.Relation == SameCluster
	}
}

// active reports whether anything of a cluster runs on the host, or would start at boot.
func (f Facts) active() bool { return f.Containers.Yes() || f.InService.Yes() }

// distributionHere reports whether RKE2, K3s or the system agent is set up, running or not.
func (f Facts) distributionHere() bool { return f.InService.Yes() || f.RancherJoined.Yes() }

// clusterHere reports whether the host may be a live node, so that cleaning it takes proof.
func (f Facts) clusterHere() bool { return f.Containers.Yes() || f.distributionHere() }

// ownRecord says whether Rancher has this host, in the way that the command's method would have registered it.
func (f Facts) ownRecord() Fact {
	if f.SystemAgent {
		return f.Plan
	}
	return f.Record
}

// unanswered returns an answer that the verdict needs and the server did not give, or nil.
func (f Facts) unanswered() *Fact {
	switch {
	case !f.ServerAsked:
		return nil
	case f.Containers.Yes() && f.Record.Unknown():
		return &f.Record
	case f.Containers.Yes() && f.OldRecord.Unknown():
		return &f.OldRecord
	case f.PlanAskable.Yes() && f.Plan.Unknown():
		return &f.Plan
	}
	return nil
}

// rancherDenies reports whether Rancher disowns every cluster that is set up here. That is the first half of the proof.
func (f Facts) rancherDenies() bool {
	containersDenied := f.TokensSpeak.Yes() && f.Record.No() && f.OldRecord.No()
	return f.ServerAsked && f.OtherServer.No() && (f.Containers.No() || containersDenied) && (!f.distributionHere() || f.Plan.No())
}

// secondSource returns the fact that bears out Rancher's denial, or nil. One is needed because a Rancher that is being
// restored or moved denies the nodes of a cluster that runs on.
func (f Facts) secondSource() *Fact {
	switch {
	case f.Stopped.Yes():
		return &f.Stopped
	case f.OwnNode.No():
		return &f.OwnNode
	case f.ClusterExists.No():
		return &f.ClusterExists
	}
	return nil
}

func (f Facts) secondSourceAgrees() bool { return f.secondSource() != nil }

// missingProof says why no second source bears out Rancher's denial.
func (f Facts) missingProof() string {
	if f.OwnNode.Yes() {
		return cmp.Or(f.OwnNode.Source, "its own cluster still has it")
	}
	return "nothing else shows that the node is gone (" + f.OwnNode.Source + ")"
}

// Confirmed reports whether Rancher has just said that it has this member, or this host that is joining.
func (v Verdict) Confirmed() bool {
	if v.Facts.ownJoin() {
		return v.Facts.SavedRecord.Yes()
	}
	return v.State == Member && (v.Facts.Record.Yes() || v.Facts.Plan.Yes())
}

// Vouched reports whether the host is known to be in the command's cluster, and not only to share a name or a server with it.
func (v Verdict) Vouched() bool {
	if v.Facts.ownJoin() {
		return v.Facts.Saved.Relation == SameCluster
	}
	return v.State == Member && v.Facts.InCommandsCluster.Yes()
}

// InAskedCluster reports whether a member is shown to be in the command's cluster. That takes less than Vouched does: the
// host may hold the command's own token, or that cluster may have a node of its name.
func (v Verdict) InAskedCluster() bool {
	f := v.Facts
	return v.Vouched() || f.Record.Yes() || f.Recognized.Yes() && !f.SystemAgent || f.Plan.Yes() && f.NameInCluster.Yes()
}

// NodeName is the name that a member, or a host that has begun to join, goes by.
func (v Verdict) NodeName() string {
	if v.Facts.ownJoin() {
		return v.Facts.Saved.Node.Name
	}
	return v.Facts.NodeName
}

// Doubt explains a member that Rancher denies, and that is kept because nothing else shows that it is gone.
// It is empty for any other host.
func (v Verdict) Doubt() string {
	if v.State == Member && v.Facts.ownJoin() && v.Facts.SavedRecord.No() {
		return "Rancher no longer knows this host, but " + v.Facts.missingProof()
	}
	return ""
}

// RestsOnForce reports whether only force would let the host be cleaned.
func (v Verdict) RestsOnForce() bool {
	return v.State != Leftovers && v.State != Fresh && v.State != Clone && v.State != Left
}
