package registration

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration/rancher"
)

// The names of the methods, in the settings and the saved state.
const (
	// SystemAgent joins RKE2 and K3s clusters.
	SystemAgent = "system-agent"
	// RKE1 joins RKE1 clusters, through Rancher's agent container.
	RKE1 = "rke1"
)

// AgentCAStale is the reason for an agent whose saved CA is no longer Rancher's.
const AgentCAStale fault.Reason = "agent-ca-stale"

// NewCAOnRKE1 says how RKE1's agents come to trust a new CA.
const NewCAOnRKE1 = "On RKE1 the cluster gives its agents the CA. In the namespace cattle-system, set CATTLE_CA_CHECKSUM to the new " +
	"checksum in the DaemonSet cattle-node-agent and in the Deployment cattle-cluster-agent."

// Method is one way of joining. It holds no state.
type Method interface {
	Traits() Traits
	// ProveToken asks the server once about a join token, and creates nothing.
	ProveToken(ctx context.Context, server *rancher.Server, token secret.Value) (Proof, error)
	// NameFree returns an error that holds ErrNameTaken if the cluster has had a node of this one's name for as long as patience.
	// Without an error, known is false if the server cannot tell.
	NameFree(ctx context.Context, o Options, patience time.Duration) (known bool, err error)
	// Identify returns the cattle-id that a new host registers under, and the name of its plan Secret. Both are empty on a
	// method that goes by the node's name. env holds the join command's variables.
	Identify(env map[string]string) (machineID, plan string)
	// IsSelf reports whether a node in Rancher's list is this host. The name alone is not enough, since another host may have reused it.
	IsSelf(n rancher.Node, self Identity) bool
	// NewJoiner prepares one host's join. It touches neither the host nor the server.
	NewJoiner(o Options) Joiner
}

// Traits are the facts about a method that checks, images and classification go by.
type Traits struct {
	// Name is the method's name in the settings and the saved state.
	Name string
	// NeedsDocker means that the node runs in Docker. Otherwise the distribution brings its own containerd.
	NeedsDocker bool
	// UsesPlan means that the host is a Machine in Rancher, and is set up from a plan Secret by Rancher's installer and system agent.
	UsesPlan bool
	// SendsDefaultAddress means that an address is registered even if the settings choose none.
	SendsDefaultAddress bool
}

// Proof is what a read-only request showed about a token.
type Proof struct {
	// Refused means that the server knows no cluster for the token.
	Refused bool
	// Doubted means that the server neither refused nor confirmed the token. Only registering can tell.
	Doubted bool
	// ClusterID is empty if the server does not say which cluster a token is for.
	ClusterID string
}

// Identity is what tells this host from the others in Rancher's list.
type Identity struct {
	// Node has the name, and the address if the host is known to have registered one.
	Node node.Spec
	// LocalAddress is the address that the settings give now.
	LocalAddress string
	// MachineID is the saved cattle-id, and Connection the system agent's connection file. Either may be missing.
	MachineID  string
	Connection *inventory.Connection
}

// Joiner is one host's join. The phases call its methods in this order, and each can be repeated by a later run.
type Joiner interface {
	// Queue returns once it is this host's turn to register, as far as the order of etcd members goes.
	Queue(ctx context.Context) error
	// Register returns once the server has all that it needs from this host.
	Register(ctx context.Context, a Attempt) error
	// MadeNoRecord reports whether a registration that was sent, and failed with err, is known to have created nothing.
	MadeNoRecord(ctx context.Context, err error) bool
	// Withdraw undoes on the host a registration that created nothing.
	Withdraw(ctx context.Context) error
	// HandOver returns once Rancher's own agent is at work.
	HandOver(ctx context.Context) error
	// Await returns once the node has joined.
	Await(ctx context.Context) error
	// Observe looks at the node now. It also serves for a member, on which nothing else was called.
	Observe(ctx context.Context, wantReady bool) Sight
	// Linger returns once the server no longer needs this process.
	Linger(ctx context.Context)
	// Close ends whatever the join still has open. It can be repeated.
	Close(ctx context.Context)
}

// Attempt holds what one call of Register needs.
type Attempt struct {
	// MachineID is the cattle-id, for the system-agent method.
	MachineID string
	// TokenDoubted means that no read-only request could show the token to be good.
	TokenDoubted bool
	// Admit returns once this host may send a request that creates the record.
	Admit func(context.Context) error
	// Lapsed reports whether what Admit granted has run out since.
	Lapsed func() bool
	// Sending is called just before such a request, which must not go out if it fails.
	Sending func() error
}
