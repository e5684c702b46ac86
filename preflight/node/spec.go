package node

import (
	"maps"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/preflight/role"
)

// Spec is what a host registers as.
type Spec struct {
	Name            string            `json:"name"`
	Address         string            `json:"address"`
	InternalAddress string            `json:"internalAddress,omitempty"`
	Roles           []string          `json:"roles"`
	Labels          map[string]string `json:"labels,omitempty"`
	Taints          []string          `json:"taints,omitempty"`
}

// Has reports whether the node has a role.
func (n Spec) Has(name string) bool { return slices.Contains(n.Roles, name) }

// Server reports whether the node has the etcd or the control-plane role.
func (n Spec) Server() bool { return n.Has(role.Etcd) || n.Has(role.ControlPlane) }

// LabelPairs returns the labels as KEY=VALUE, in the order of their keys.
func (n Spec) LabelPairs() (pairs []string) {
	for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
		pairs = append(pairs, key+"="+n.Labels[key])
	}
	return pairs
}

// RolesHint returns a remark that names the roles which this node lacks, since a new cluster does nothing until it has all three.
// It is empty for a node with every role.
func (n Spec) RolesHint() string {
	lacking := slices.DeleteFunc([]string{role.Etcd, role.ControlPlane, role.Worker}, n.Has)
	if len(lacking) == 0 {
		return ""
	}
	return " (if the cluster is new, it also needs a node with each of these roles: " + strings.Join(lacking, ", ") + ")"
}
