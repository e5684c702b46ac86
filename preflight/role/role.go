// Package role names the roles that a node can have in a Rancher cluster.
package role

import "slices"

// The roles, as the settings and Rancher's join commands spell them.
const (
	ControlPlane = "controlplane"
	Etcd         = "etcd"
	Worker       = "worker"
)

// All returns every role, in alphabetical order.
func All() []string { return []string{ControlPlane, Etcd, Worker} }

// Labelled returns the roles for which labels has a key with that prefix and suffix, in alphabetical order.
// RKE1 spells the control plane as one word, and Kubernetes and Rancher's Machines with a hyphen.
func Labelled(labels map[string]string, prefix, suffix string) []string {
	has := func(name string) bool {
		value, found := labels[prefix+name+suffix]
		return found && value != "false"
	}
	return slices.DeleteFunc(All(), func(name string) bool { return !has(name) && (name != ControlPlane || !has("control-plane")) })
}
