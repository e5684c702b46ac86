// Package role names the roles that a node can have in a Rancher cluster.
package role

// The roles, as the settings and Rancher's join commands spell them.
const (
	ControlPlane = "controlplane"
	Etcd         = "etcd"
	Worker       = "worker"
)

// All returns every role, in alphabetical order.
func All() []string { return []string{ControlPlane, Etcd, Worker} }
