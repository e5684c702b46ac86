// Package registration defines a join method, which packages rke2 and rke1 implement, and holds what the two share.
package registration

import (
	"errors"
	"strings"

	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration/rancher"
)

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

// Flags returns the node and its server as the flags that Rancher's installer and its RKE1 agent both take. Empty values are left out.
func Flags(n node.Spec, server rancher.Trust) (args []string) {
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

// NameTakenRemedy says what to do about ErrNameTaken.
const NameTakenRemedy = "Choose another name with --node-name. " +
	"If the earlier host is gone for good, join with --replace, --api-token-file and --cluster."
