package registration

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Options is what a method works with.
type Options struct {
	Root hostfs.Root
	// Docker is nil if the host has none.
	Docker *docker.Client
	Link   *rancher.Link
	Log    logrus.FieldLogger

	// Token is the join token. APIToken may be empty.
	Token, APIToken secret.Value
	// ClusterID is empty if the server does not tell, and Cluster is nil without an API token.
	ClusterID string
	Cluster   *rancher.Cluster

	Node node.Spec
	// Unnamed means that nobody asked for the node's name. RKE2 and K3s are then sent none, because a name that is sent overrides
	// the one that the cluster's config or a cloud provider would give (rancher/rancher v2.11.3, pkg/capr/planner/config.go).
	Unnamed bool
	// Resumed means that an earlier run may have created the node in Rancher, and Registered that it is known to have.
	Resumed, Registered bool
	// IsSelf picks this host out of the list of the cluster's nodes.
	IsSelf func(rancher.Node) bool

	// AgentImage and DockerOptions are those of an RKE1 join command.
	AgentImage    string
	DockerOptions []docker.RunOption
	// KubeletHealthURL is asked unless a plan names another.
	KubeletHealthURL string
	// Settle is how long an absence must last before it is believed.
	Settle time.Duration

	// Leased means that a lease store which keeps etcd slots is configured.
	Leased bool
	Etcd   EtcdTurn

	// CheckPlan judges the host by its plan, before anything is installed. An error stops the join.
	CheckPlan func(context.Context, *node.Plan) error
	// NameCluster saves the name that the plan gives the cluster.
	NameCluster func(name string) error
	// Prefetch starts to pull what the plan will need. askVersion fetches the cluster's Kubernetes version.
	Prefetch func(ctx context.Context, askVersion func(context.Context) (string, error)) Prefetch
}

// Explainer returns what adds Rancher's own account to one wait. It adds nothing without an API token.
func (o Options) Explainer() *Explainer {
	var ask func(context.Context) string
	if o.Cluster != nil {
		ask = func(ctx context.Context) string {
			return rancher.Client{Server: o.Link.Verified(), Token: o.APIToken}.WhyWaiting(ctx, o.Cluster, o.IsSelf)
		}
	}
	return newExplainer(ask, retry.TimingFor(o.Settle))
}

// EtcdTurn is this host's turn at adding its etcd member. slot is the name by which a lease store knows the cluster.
type EtcdTurn interface {
	// Take returns once this host is the only one to change the cluster's members. ordered is false if it found no lock to take.
	Take(ctx context.Context, slot string) (ordered bool, err error)
	// Pin keeps a turn that was taken until Release, whatever happens to the process. Call it just before changing etcd.
	Pin(ctx context.Context) error
	// Pinned reports whether this run or an earlier one may have pinned the turn.
	Pinned() bool
	// Drop gives the turn back unless it is pinned, and Release gives back a pinned one. Both can be repeated.
	Drop(ctx context.Context)
	Release(ctx context.Context) error
	// MarkProvisioning notes that Rancher has begun to build the cluster. Yield gives up a pinned slot unless some host has
	// noted that, in which case it returns lease.ErrProvisioning. Both need a lease store.
	MarkProvisioning(ctx context.Context, slot string) error
	Yield(ctx context.Context, slot string) error
}

// Prefetch is the pulling of images while a host waits for its plan.
type Prefetch interface {
	// FollowPlan ends the pulls, and makes what is staged fit the plan.
	FollowPlan(*node.Plan)
	// Stop ends the pulls. It can be repeated.
	Stop()
}
