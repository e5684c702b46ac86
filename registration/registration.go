// Package registration holds what the join methods share: a trusted path to the server, and the outcomes they report.
package registration

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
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

// RolesHint returns a remark that names the roles which this node lacks, since a new cluster does nothing until it has all three.
// It is empty for a node with every role.
func (n Node) RolesHint() string {
	lacking := slices.DeleteFunc([]string{"etcd", "controlplane", "worker"}, func(role string) bool { return slices.Contains(n.Roles, role) })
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
	// NodeExists is empty in an outcome that was saved before nodegate checked it.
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
}

// Attempt holds what one call of Register needs.
type Attempt struct {
	Server *rancher.Server
	Node   Node
	// MachineID is the cattle-id, for the system-agent method.
	MachineID string
	// TokenDoubted means that no read-only request could show the token to be good.
	TokenDoubted bool
	// Resumed means that an earlier run may have created the record.
	Resumed bool
	// Admit returns once this host may send a request that creates the record.
	Admit func(context.Context) error
	// Lapsed reports whether what Admit granted has run out since.
	Lapsed func() bool
	// Sending is called just before such a request, which must not go out if it fails.
	Sending func() error
}

// ErrNameTaken is in the error of a registration that created nothing because another node has the name.
var ErrNameTaken = errors.New("the cluster already has a node of that name")

// NameTaken returns the refusal of a name that an RKE1 node has already.
func NameTaken(name string) error {
	return fault.Refused.New("name-taken", "cannot join as %s: %w, and registering would overwrite its roles", name, ErrNameTaken).
		Fix("Choose another name with --node-name, or delete the old node in Rancher and wait until it is gone.")
}
