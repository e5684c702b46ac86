package cluster

import (
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/registration/rancher"
)

// This file finds nodes in a list without a pass over it, so that a plan for many nodes takes time in proportion to their number.

// roster is a list of nodes, with an index.
type roster struct {
	Nodes rancher.Nodes
	// at maps each name and id of a node to its places in Nodes.
	at map[string][]int
	// heard is when any kubelet that is Ready last reported.
	heard time.Time
}

func newRoster(nodes rancher.Nodes) roster {
	r := roster{Nodes: nodes, at: map[string][]int{}}
	for i, n := range nodes {
		for _, key := range keysOf(n) {
			if key != "" {
				r.at[key] = append(r.at[key], i)
			}
		}
		if n.Kube != nil && n.Kube.Ready() && n.Kube.Heard().After(r.heard) {
			r.heard = n.Kube.Heard()
		}
	}
	return r
}

// keysOf returns a node's name in lower case, and all by which same and called can know the node.
func keysOf(n rancher.Node) []string {
	keys := []string{strings.ToLower(n.Name()), n.Machine, n.ID, n.MachineUID, n.FormerMachine()}
	if n.Kube != nil {
		keys = append(keys, n.Kube.Metadata.UID)
	}
	if n.MachineStatus != nil {
		keys = append(keys, n.MachineStatus.UID)
	}
	return keys
}

// places returns the places of the nodes that have any of the keys, in order.
func (r roster) places(keys ...string) (places []int) {
	for _, key := range keys {
		places = append(places, r.at[key]...)
	}
	slices.Sort(places)
	return slices.Compact(places)
}

// same reports whether two entries, from any two snapshots, are one node. It never goes by the name, which is reused.
func same(a, b rancher.Node) bool {
	switch {
	case a.Machine != "" && b.Machine != "":
		return a.Machine == b.Machine
	case a.ID == b.ID && a.UUID != "" && b.UUID != "" && a.UUID != b.UUID:
		return false
	case a.Kube != nil && b.Kube != nil && a.Kube.Metadata.UID != "":
		return a.Kube.Metadata.UID == b.Kube.Metadata.UID
	case a.MachineStatus != nil && b.MachineUID != "":
		return a.MachineStatus.UID == b.MachineUID
	}
	return a.ID != "" && a.ID == b.ID
}

// place returns where the list has a node, or -1. Once the node's Machine is gone, that can be the Node which it left behind.
func (r roster) place(node rancher.Node) int {
	found := -1
	for _, i := range r.places(keysOf(node)...) {
		switch n := r.Nodes[i]; {
		case !same(node, n):
		case n.Key() == node.Key() && n.Name() == node.Name():
			return i
		case found < 0:
			found = i
		}
	}
	return found
}

// find returns the node as the list has it, or nil.
func (r roster) find(node rancher.Node) *rancher.Node {
	if i := r.place(node); i >= 0 {
		return &r.Nodes[i]
	}
	return nil
}

// called returns the nodes that a name stands for. It may be a node's, a Machine's or a node's id in Rancher.
func (r roster) called(name string) (found rancher.Nodes) {
	for _, i := range r.places(name, strings.ToLower(name)) {
		if n := r.Nodes[i]; strings.EqualFold(n.Name(), name) || n.Machine == name || n.ID == name || n.FormerMachine() == name {
			found = append(found, n)
		}
	}
	return found
}
