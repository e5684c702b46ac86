package hoststate

import "github.com/nodegate/nodegate/internal/fault"

// refusalReason returns the reason id of a refusal to touch a host in this state.
func refusalReason(s State) fault.Reason {
	switch s {
	case Member, Joining:
		return "host-is-member"
	case Foreign:
		return "host-is-foreign"
	case Clone:
		return "host-is-clone"
	case Left:
		return "host-has-left"
	case RancherServer:
		return "host-runs-rancher"
	case Unknown:
		return "host-state-unknown"
	}
	return "host-may-be-node"
}

func refuse(v Verdict, remedy string) Decision {
	return Decision{Verdict: v, Refusal: fault.Refused.New(refusalReason(v.State), "the host's state is %s: %s", v.State, v.Reason).Fix(remedy)}
}

func refuseOtherKubernetes(v Verdict) Decision {
	return refuse(v, "Uninstall that first; nodegate does not remove it, even with --force.")
}

func refuseUnknown(v Verdict) Decision {
	if v.Facts.ownJoin() && v.Facts.Saved.Registered {
		return refuse(v, howToProve(v.Facts, "run \"nodegate clean --force\" and join again"))
	}
	return refuse(v, "nodegate changes nothing while it is unsure. Look at what runs on this host, and at the node list in Rancher.")
}

// refuseUnproven refuses to clean a host that may be a live node, and says which proof would let it.
func refuseUnproven(v Verdict, in Intent) Decision {
	f, force := v.Facts, "use --force"
	if in.Force == ForceKey {
		force = "use --force; \"cleanup: force\" is not enough for a host that may be a member"
	}
	switch {
	case v.Doubt() != "":
		v.Reason += "; " + v.Doubt()
		return refuse(v, howToProve(f, force))
	case v.State != Foreign:
		return refuse(v, "Run \"nodegate leave\", or delete the node in Rancher first. To clean it regardless, "+force+".")
	case f.Standalone.Yes():
		return refuse(v, "If nobody needs that cluster, "+force+". Its datastore then moves into a quarantine.")
	case !f.ServerAsked:
		return refuse(v, "Give a join command for its Rancher server, which can say that the node is gone. If you are sure, "+force+".")
	case f.rancherDenies():
		return refuse(v, howToProve(f, force))
	}
	return refuse(v, "Delete this node, or its cluster, in Rancher first. If the cluster is truly gone, "+force+".")
}

// howToProve lists the second sources that an operator can supply for a host that Rancher denies.
func howToProve(f Facts, force string) string {
	stop := "stop and disable its units and run the distribution's killall script"
	if f.Containers.Yes() {
		stop = "stop the cluster's containers"
	}
	return "A Rancher that is being restored denies live nodes too, so a second source must agree. If the node is really gone, " +
		"delete its Node in its own cluster, or give an administrator's API token, or " + stop + ", or " + force + "."
}
