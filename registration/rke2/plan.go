package rke2

import (
	"context"
	"errors"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// ReadPlan asks for the plan Secret that a connection file names.
func ReadPlan(ctx context.Context, server *rancher.Server, c *inventory.Connection) (*node.Secret, error) {
	path, header := node.SecretRequest(c)
	reply, err := server.Get(ctx, path, header)
	if err != nil {
		return nil, err
	}
	return node.DecodeSecret(reply.Status, reply.Body)
}

// LookUpPlan says whether a connection's plan Secret still exists, and whose it is.
func LookUpPlan(ctx context.Context, link *rancher.Link, c *inventory.Connection) (hoststate.Record, error) {
	server, err := link.Server(ctx)
	if err != nil {
		return hoststate.Record{}, err
	}
	p, err := ReadPlan(ctx, server, c)
	if errors.Is(err, node.ErrPlanGone) {
		return hoststate.Record{}, nil
	}
	if err != nil {
		return hoststate.Record{}, err
	}
	return hoststate.Record{Exists: true, ClusterID: p.Label("cluster-name"), NodeName: p.Label("node-name"), Applied: p.EverApplied()}, nil
}

// watchPlan shows judge the plan Secret at each change, and now and then in between, until judge returns nil or a final fault.
// Any other error of judge says what is still awaited.
func (j *join) watchPlan(ctx context.Context, judge func(*node.Secret) error) error {
	timing := retry.TimingFor(j.Settle)
	gone, rancher := retry.Patience{Limit: timing.GoneWhileJoining}, j.Explainer()
	wait := retry.Wait{Reason: "plan-unreadable", What: "the plan to be carried out", Remedy: "See the cluster's page in Rancher."}
	watching, stop := context.WithCancel(ctx)
	defer stop()
	// The follower sets the pace, so the loop makes no pause of its own.
	follower := j.newFollower()
	return registration.TimedOut("the host is registered", retry.Policy{}.Until(ctx, wait, func() error {
		p, err := follower.next(watching)
		if errors.Is(err, node.ErrPlanGone) {
			return gone.After(fault.Rejected.New("machine-deleted", "this host's Machine was deleted in Rancher, alone or with its cluster").
				Fix("If the cluster is still there, run join with --rejoin. If it is not, join with another cluster's command."))
		}
		gone.Reset()
		if err != nil {
			return err
		}
		return rancher.Explain(ctx, judge(p), p.Plan.Secrets())
	}))
}

// awaitPlan returns the plan Secret once Rancher has put a plan in it.
func (j *join) awaitPlan(ctx context.Context) (planned *node.Secret, err error) {
	wait := retry.Wait{Reason: "plan-awaited", What: "a plan, which Rancher gives to etcd nodes first, then the control plane, then workers"}
	// With an API token, the explainer says which roles the cluster really lacks.
	if j.Cluster == nil {
		wait.What += j.Node.RolesHint()
		wait.Remedy = "See the cluster's page in Rancher. With an API token, nodegate shows Rancher's own reason."
	}
	err = j.watchPlan(ctx, func(p *node.Secret) error {
		if !p.HasPlan() {
			return wait
		}
		planned = p
		return nil
	})
	return planned, err
}
