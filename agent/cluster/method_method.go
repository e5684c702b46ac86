package cluster

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file holds all that differs between the ways of joining a Rancher cluster: the system agent, for RKE2 and K3s,
// and the agent container, for RKE1. It is the only part of agent that knows their protocols.

// Method is one way of joining. It holds no state.
type Method interface {
	Traits() Traits
	// ProveToken asks the server once about a join token, and creates nothing. It returns ErrTokenRefused for a clear no.
	ProveToken(ctx context.Context, server *rancher.Server, token secret.Value) (Proof, error)
	// CheckServer refuses a server that this method cannot join the host to under these settings.
	CheckServer(s *config.Settings, server *rancher.Server) error
	// NameFree returns an error that holds registration.ErrNameTaken if the cluster has a node of that name.
	// Without an error, known is false if the server cannot tell.
	NameFree(ctx context.Context, q NameQuery) (known bool, err error)
	// Identify returns the join with the identity that the host registers under, if the method has one besides the name.
	Identify(s *config.Settings, join state.Join) state.Join
	// IsSelf reports whether a node in Rancher's list is this host. The name alone is not enough, since another host may have reused it.
	IsSelf(n rancher.Node, self Identity) bool
	// NewJoiner prepares one host's join. It touches neither the host nor the server.
	NewJoiner(d Deps) Joiner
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

// Proof is what a read-only request showed about a token that was not refused.
type Proof struct {
	// Doubted means that the server neither refused nor confirmed the token. Only registering can tell.
	Doubted bool
	// ClusterID is empty if the server does not say which cluster a token is for.
	ClusterID string
}

// NameQuery asks whether a node name is free.
type NameQuery struct {
	Settings *config.Settings
	Server   *rancher.Server
	// Cluster is nil without an API token.
	Cluster *rancher.Cluster
	Name    string
	// Patience is how long a Node may go on having the name before the name counts as taken.
	Patience time.Duration
}

// Identity is what tells this host from the others in Rancher's list.
type Identity struct {
	// Node has the name, and the address if the host is known to have registered one.
	Node registration.Node
	// LocalAddress is the address that the settings give now.
	LocalAddress string
	// MachineID is the saved cattle-id, and Connection the system agent's connection file. Either may be missing.
	MachineID  string
	Connection *inventory.Connection
}

// Deps is what a Joiner works with.
type Deps struct {
	Settings *config.Settings
	Link     *rancher.Link
	// Docker is nil if the host has none.
	Docker *docker.Client
	Ledger *state.Ledger
	Slots  Slots
	Log    logrus.FieldLogger

	Node registration.Node
	// Resumed means that an earlier run may have created the node in Rancher.
	Resumed bool
	// ClusterID is empty if the server does not tell, and Cluster is nil without an API token.
	ClusterID string
	Cluster   *rancher.Cluster

	// IsSelf picks this host out of the list of the cluster's nodes.
	IsSelf func(rancher.Node) bool
	// CheckPlan judges the host by its plan, before anything is installed. An error stops the join.
	CheckPlan func(context.Context, *node.Plan) error
	// Prefetch starts to pull what the plan will need. askVersion fetches the cluster's Kubernetes version.
	Prefetch func(ctx context.Context, askVersion func(context.Context) (string, error)) Prefetch
}

// Prefetch is the pulling of images while a host waits for its plan.
type Prefetch interface {
	// FollowPlan ends the pulls, and makes what is staged fit the plan.
	FollowPlan(*node.Plan)
	// Stop ends the pulls. It can be repeated.
	Stop()
}

// takeEtcdTurn returns once the host may add its etcd member. slot is the name by which a lease store knows the cluster.
func (d Deps) takeEtcdTurn(ctx context.Context, slot string) (EtcdTurn, error) {
	return d.Slots.TakeEtcdTurn(ctx, d.Node.Name, Entry{Slot: slot, Cluster: d.Cluster, IsSelf: d.IsSelf})
}

// explain returns a function that fetches Rancher's own account of what this host is waiting for. It is nil without an API token.
func (d Deps) explain() func(context.Context) string {
	if d.Cluster == nil {
		return nil
	}
	return func(ctx context.Context) string {
		return rancher.Client{Server: d.Link.Verified(), Token: d.Settings.APIToken}.WhyWaiting(ctx, d.Cluster, d.IsSelf)
	}
}

// Joiner is one host's join. The phases call its methods in this order, and each can be repeated by a later run.
type Joiner interface {
	// Queue returns once it is this host's turn to register, as far as the order of etcd members goes.
	Queue(ctx context.Context) error
	// Register returns once the server has all that it needs from this host.
	Register(ctx context.Context, a registration.Attempt) error
	// MadeNoRecord reports whether a registration that was sent, and failed with err, is known to have created nothing.
	MadeNoRecord(ctx context.Context, err error) bool
	// Withdraw undoes on the host a registration that created nothing.
	Withdraw(ctx context.Context) error
	// HandOver returns once Rancher's own agent is at work.
	HandOver(ctx context.Context) error
	// Await returns once the node has joined.
	Await(ctx context.Context) error
	// Observe looks at the node now. It also serves for a member, on which nothing else was called.
	Observe(ctx context.Context, wantReady bool) registration.Sight
	// Linger returns once the server no longer needs this process.
	Linger(ctx context.Context)
	// Close ends whatever the join still has open. It can be repeated.
	Close(ctx context.Context)
}

// The methods.
var (
	SystemAgent Method = systemAgentMethod{}
	RKE1        Method = rke1Method{}
)

var all = []Method{SystemAgent, RKE1}

// MethodByName returns the method that has this name in the settings or the saved state.
func MethodByName(name string) (Method, error) {
	for _, m := range all {
		if m.Traits().Name == name {
			return m, nil
		}
	}
	return nil, fault.Usage.New("unknown-method", "this nodegate has no join method named %s", secret.Quote(name)).
		Fix("Install the nodegate that joined this host, or a newer one.")
}

// MethodOf returns the method by which hosts join a cluster that Rancher's API describes.
func MethodOf(c *rancher.Cluster) Method {
	if c.RKE != nil {
		return RKE1
	}
	return SystemAgent
}
