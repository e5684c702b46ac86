// Package registration defines a join method, which packages rke2 and rke1 implement, and holds what the two share.
package registration

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Node is what a host registers as.
type Node struct {
	Name            string            `json:"name"`
	Address         string            `json:"address"`
	InternalAddress string            `json:"internalAddress,omitempty"`
	Roles           []string          `json:"roles"`
	Labels          map[string]string `json:"labels,omitempty"`
	Taints          []string          `json:"taints,omitempty"`
}

// Has reports whether the node has a role.
func (n Node) Has(name string) bool { return slices.Contains(n.Roles, name) }

// LabelPairs returns the labels as KEY=VALUE, in the order of their keys.
func (n Node) LabelPairs() (pairs []string) {
	for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
		pairs = append(pairs, key+"="+n.Labels[key])
	}
	return pairs
}

// Flags returns the node and its server as the flags that Rancher's installer and its RKE1 agent both take. Empty values are left out.
func (n Node) Flags(server rancher.Trust) (args []string) {
	add := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" {
				args = append(args, flag, value)
			}
		}
	}
	add("--server", server.URL)
	add("--node-name", n.Name)
	add("--address", n.Address)
	add("--internal-address", n.InternalAddress)
	add("--ca-checksum", server.CAChecksum)
	for _, name := range n.Roles {
		args = append(args, "--"+name)
	}
	add("--label", n.LabelPairs()...)
	add("--taints", n.Taints...)
	return args
}

// RolesHint returns a remark that names the roles which this node lacks, since a new cluster does nothing until it has all three.
// It is empty for a node with every role.
func (n Node) RolesHint() string {
	lacking := slices.DeleteFunc([]string{role.Etcd, role.ControlPlane, role.Worker}, n.Has)
	if len(lacking) == 0 {
		return ""
	}
	return " (if the cluster is new, it also needs a node with each of these roles: " + strings.Join(lacking, ", ") + ")"
}

// Answer is one of the separate facts that make up a successful join.
type Answer struct {
	// State is "yes", "no" or "unknown".
	State  string `json:"state"`
	Detail string `json:"detail,omitempty"`
}

// Yes is a fact that was checked and holds.
func Yes(detail string) Answer { return Answer{"yes", detail} }

// No is a fact that was checked and does not hold.
func No(detail string) Answer { return Answer{"no", detail} }

// Unknown is a fact that could not be checked.
func Unknown(detail string) Answer { return Answer{"unknown", detail} }

// Holds reports whether the answer is yes.
func (a Answer) Holds() bool { return a.State == "yes" }

// Outcome reports the parts of success apart.
type Outcome struct {
	Registered     Answer `json:"registered"`
	AgentRunning   Answer `json:"agentRunning"`
	KubeletHealthy Answer `json:"kubeletHealthy"`
	// NodeExists may be missing from a saved outcome.
	NodeExists Answer `json:"nodeExists,omitzero"`
	NodeReady  Answer `json:"nodeReady"`
}

// Sight is what one look shows of a host that has registered.
type Sight struct {
	Outcome Outcome
	// Lacks is nil once the kubelet has stayed up and its Node is as wanted. Otherwise it says what is awaited, or why it will not come.
	Lacks error
	// Name and Roles are the node's, as far as Rancher or its own cluster has shown them. RolesByLabel means that the roles
	// come from the Node's labels, which anyone may edit.
	Name         string
	Roles        []string
	RolesByLabel bool
	// Addresses holds every address that they give the node, and InternalAddresses those that are used between nodes.
	Addresses, InternalAddresses []string
	// InUse holds the internal addresses that the Node itself lists.
	InUse []string
}

const planSuffix = "-machine-plan"

// PlanName returns the name of the plan Secret that a cattle-id gets.
func PlanName(id string) string { return "custom-" + secret.Value(id).Digest()[:12] + planSuffix }

// MachineOf returns the name of a plan Secret's Machine.
func MachineOf(plan string) string { return strings.TrimSuffix(plan, planSuffix) }

// ErrNameTaken is in the error of a registration that created nothing because another node has the name.
var ErrNameTaken = errors.New("the cluster already has a node of that name")
