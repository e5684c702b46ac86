// Package role names the roles that a node can have in a Rancher cluster.
package role

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/secret"
)

// The roles, as the settings and Rancher's join commands spell them.
const (
	ControlPlane = "controlplane"
	Etcd         = "etcd"
	Worker       = "worker"
)

// All returns every role, in alphabetical order.
func All() []string { return []string{ControlPlane, Etcd, Worker} }

// InOrder returns every role, in the order in which Rancher sets them up and shows them.
func InOrder() []string { return []string{Etcd, ControlPlane, Worker} }

// Parse returns the roles that people's words name, in alphabetical order and each once. It takes any case, spellings such as
// "control-plane", several roles with spaces between them, and "all".
func Parse(given ...string) ([]string, error) {
	var roles []string
	for _, words := range given {
		for name := range strings.FieldsSeq(strings.ToLower(words)) {
			switch name = strings.NewReplacer("-", "", "_", "").Replace(name); name {
			case ControlPlane, Etcd, Worker:
				roles = append(roles, name)
			case "all", "allroles":
				roles = append(roles, All()...)
			default:
				return nil, fmt.Errorf("unknown role %s; the roles are etcd, controlplane and worker", secret.Quote(words))
			}
		}
	}
	slices.Sort(roles)
	return slices.Compact(roles), nil
}

// Labelled returns the roles for which labels has a key with that prefix and suffix, in alphabetical order.
// RKE1 spells the control plane as one word, and Kubernetes and Rancher's Machines with a hyphen.
func Labelled(labels map[string]string, prefix, suffix string) []string {
	has := func(name string) bool {
		value, found := labels[prefix+name+suffix]
		return found && value != "false"
	}
	return slices.DeleteFunc(All(), func(name string) bool { return !has(name) && (name != ControlPlane || !has("control-plane")) })
}
