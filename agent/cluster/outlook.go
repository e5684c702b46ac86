package cluster

import (
	"iter"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file rehearses removals on a snapshot. It does no I/O.

// mostNamed bounds the workers that a wait for proof names.
const mostNamed = 10

// outlook is a cluster as it should be once some of its nodes have been removed. Judging a worker on it, or dropping one from
// it, takes the same time in a cluster of any size.
type outlook struct {
	// seen still lists the nodes that have gone, but no longer has the trouble that they caused.
	seen Snapshot
	// These hold places in seen.Nodes. serving and unproven have the remaining nodes that do a worker's work, or may.
	gone, serving, unproven map[int]bool
}

func (s Snapshot) outlook() *outlook {
	o := &outlook{seen: s, gone: map[int]bool{}, serving: map[int]bool{}, unproven: map[int]bool{}}
	for i, n := range s.Nodes {
		switch s.member(n).serves(role.Worker) {
		case Yes:
			o.serving[i] = true
		case Unknown:
			o.unproven[i] = true
		case No:
		}
	}
	return o
}

// drop takes a node out, with the trouble that it causes.
func (o *outlook) drop(node rancher.Node) {
	s := &o.seen
	if s.heldUpBy(node) {
		s.Cluster = new(*s.Cluster)
		s.Cluster.State, s.Cluster.TransitioningMessage = "active", ""
	}
	i := slices.IndexFunc(s.etcdFaults, func(fault string) bool { return isAbout(fault, node) })
	if i < 0 && node.Etcd && !node.Pending() && s.ready(node) == No {
		i = slices.IndexFunc(s.etcdFaults, func(fault string) bool { return !addressInFault.MatchString(fault) })
	}
	if i >= 0 {
		s.etcdFaults = slices.Delete(slices.Clone(s.etcdFaults), i, i+1)
	}
	place := s.place(node)
	o.gone[place] = true
	delete(o.serving, place)
	delete(o.unproven, place)
}

// remaining yields the nodes that have not gone.
func (o *outlook) remaining() iter.Seq[rancher.Node] {
	return func(yield func(rancher.Node) bool) {
		for i, n := range o.seen.Nodes {
			if !o.gone[i] && !yield(n) {
				return
			}
		}
	}
}

// named returns the remaining nodes that have a name.
func (o *outlook) named(name string) (found rancher.Nodes) {
	for _, i := range o.seen.places(strings.ToLower(name)) {
		if n := o.seen.Nodes[i]; !o.gone[i] && strings.EqualFold(n.Name(), name) {
			found = append(found, n)
		}
	}
	return found
}

// facts returns the facts about a node's removal from what remains. A server's depends on every node. A worker's depends only
// on its namesakes and on there being another worker, so its facts name just a few others.
func (o *outlook) facts(node rancher.Node, along rancher.Nodes) Facts {
	s := o.seen
	if node.Server() {
		s.roster = newRoster(slices.Collect(o.remaining()))
		return s.facts(node, along)
	}
	own := s.place(node)
	places := slices.Concat(some(o.serving, own, 1), some(o.unproven, own, mostNamed))
	if node.MachineStatus != nil {
		places = append(places, s.places(strings.ToLower(node.MachineStatus.NodeRef))...)
	}
	slices.Sort(places)
	var others rancher.Nodes
	for _, i := range slices.Compact(places) {
		if i != own && !o.gone[i] {
			others = append(others, s.Nodes[i])
		}
	}
	return s.factsAmong(node, others, along)
}

// some returns up to count members of a set, and never the one to skip.
func some(set map[int]bool, skip, count int) (found []int) {
	for i := range set {
		if len(found) == count {
			break
		}
		if i != skip {
			found = append(found, i)
		}
	}
	return found
}

// hasFewWorkers reports whether so few workers remain that one is deleted only under the cluster's lock.
func (o *outlook) hasFewWorkers() bool { return len(o.serving) < fewWorkers }
