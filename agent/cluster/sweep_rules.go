package cluster

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file decides which nodes a sweep takes, and when it takes none. It does no I/O and reads no clock.

// SweepRules say which dead workers a sweep takes.
type SweepRules struct {
	// GoneFor is how long a node must have been down.
	GoneFor time.Duration
	// Selector, unless it is nil, leaves out the nodes that it does not match. Without one, only Machines whose Node is absent go.
	Selector labels.Selector
	// Max, unless it is zero, stops a sweep that would take more nodes.
	Max int
	// DespiteOutage lets the sweep go on although so many nodes are down that a network fault is likelier.
	DespiteOutage bool
}

const (
	// outagePercent is the share of a cluster's Nodes that may be silent before the network is suspected. One silent Node never is.
	outagePercent = 40
	// outageZoneSize is the size from which a zone that is silent as a whole counts as cut off.
	outageZoneSize = 3
	// outagePoolSize is the number of silent Nodes from which the share is also taken among those that the selector matches.
	outagePoolSize = 10
	zoneLabel      = "topology.kubernetes.io/zone"
)

// selects reports whether the selector, if any, matches a node's labels. Those that its host registered with count only once
// the Node is absent, since they stay as they were when an operator relabels the Node to keep it from the sweep.
func (r SweepRules) selects(n rancher.Node) bool {
	set := labels.Merge(n.Labels, n.CustomConfig.Label)
	if n.Kube != nil {
		set = n.Kube.Metadata.Labels
	}
	return r.Selector == nil || r.Selector.Matches(set)
}

// whyKept says why the rules do not take a node, or returns nil. A node that they take must still be one that Spare lets go.
func (r SweepRules) whyKept(whole *outlook, n rancher.Node) error {
	s := whole.seen
	const never, notSelected, tooRecent fault.Reason = "sweep-never", "sweep-not-selected", "sweep-too-recent"
	switch down := s.downFor(n); {
	case n.Server():
		return fault.Refused.New(never, "it is an etcd or control-plane node")
	case n.Pooled():
		return fault.Refused.New(never, "it is of a pool that Rancher manages")
	case n.Pending():
		return fault.Refused.New(never, "it has not finished joining")
	case s.Cluster.RKE == nil && n.MachineStatus == nil:
		return fault.Refused.New(never, "Rancher lists no Machine for it")
	case reports(n):
		return fault.Refused.New(reasonNotDown, "its kubelet reports")
	case n.Kube.Mark() != nil:
		return fault.Refused.New(awaitMaintenance(n.Name()).Reason, "it is in maintenance")
	case whole.facts(n, nil).Namesake != No:
		return fault.Refused.New("node-name-shared", "another node has this name, and would be deleted with it")
	case !r.selects(n):
		return fault.Refused.New(notSelected, "the selector does not match it")
	case n.Kube != nil && r.Selector == nil:
		return fault.Refused.New(notSelected, "its Node is only NotReady, and no selector names it")
	case down == 0:
		return fault.Refused.New(tooRecent, "nothing shows yet since when it is down")
	case down < r.GoneFor:
		return fault.Refused.New(tooRecent, "it has been down for only %s", spell(down))
	}
	return nil
}

// refuseOutage stops a sweep if the silent Nodes are so many, or so placed, that they are more likely cut off than dead.
// Absent Nodes do not count, since a network fault deletes none.
func (r SweepRules) refuseOutage(s Snapshot) error {
	const reason fault.Reason = "too-many-down"
	const remedy = "Look for a network fault. If the hosts are really gone, run the command once with --force."
	isSilent := func(n rancher.Node) bool { return n.Kube.Silent() }
	all := s.Nodes.Where(func(n rancher.Node) bool { return n.Kube != nil && !n.Removing() })
	silent := all.Where(isSilent)
	if r.DespiteOutage {
		return nil
	}
	if len(silent) > 1 && 100*len(silent) > outagePercent*len(all) {
		return fault.Refused.New(reason, "%d of %d nodes are down, so a network fault is likelier than dead hosts: %s",
			len(silent), len(all), silent.Names()).Fix(remedy)
	}
	// A pool behind one switch can be a small part of its cluster. Whoever scales in by more says so with --max.
	chosen := all.Where(r.selects)
	if cut := chosen.Where(isSilent); r.Max == 0 && len(cut) >= outagePoolSize && 100*len(cut) > outagePercent*len(chosen) {
		return fault.Refused.New(reason, "%d of the %d selected nodes are down, so a network fault is likelier than dead hosts", len(cut), len(chosen)).
			Fix("Look for a network fault. If the hosts are really gone, give --max with their number.")
	}
	zones := map[string]rancher.Nodes{}
	for _, n := range all {
		zone := n.Kube.Metadata.Labels[zoneLabel]
		zones[zone] = append(zones[zone], n)
	}
	for _, zone := range slices.Sorted(maps.Keys(zones)) {
		if nodes := zones[zone]; zone != "" && len(nodes) >= outageZoneSize && len(nodes.Where(isSilent)) == len(nodes) {
			return fault.Refused.New(reason, "every node of the zone %s is down, so a network fault is likelier than dead hosts: %s",
				zone, nodes.Names()).Fix(remedy)
		}
	}
	return nil
}
