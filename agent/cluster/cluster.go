// Package cluster changes a cluster's membership through Rancher. It is the only code that works out which cluster is meant,
// and the only code that drains or deletes a node. It never touches the machine that it runs on.
//
// Open returns a handle. A removal then takes three calls: Pick or FindOwn says which nodes are meant, Plan refuses unless
// all of them may go, and Remove takes one out. Spare makes every decision, from facts that are gathered anew before each step.
package cluster

import (
	"cmp"
	"context"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Access is a run's way to Rancher and to the lease store.
type Access struct {
	Settings *config.Settings
	Link     *rancher.Link
	Log      logrus.FieldLogger
}

// AccessFor returns a way of its own to the servers that the settings name. It connects to nothing.
func AccessFor(s *config.Settings, log logrus.FieldLogger) Access {
	return Access{Settings: s, Link: LinkFor(s), Log: log}
}

// Timing returns the durations that follow from the settle time.
func (a Access) Timing() retry.Timing { return a.Settings.Timing() }

// API returns a client for Rancher's API. It verifies the server first, if that has not been done.
func (a Access) API(ctx context.Context) (rancher.Client, error) {
	server, err := a.Link.Server(ctx)
	return rancher.Client{Server: server, Token: a.Settings.APIToken, Patience: a.Timing().Poll}, err
}

// Ask repeats a request to Rancher's API until it succeeds or fails for good.
func (a Access) Ask(ctx context.Context, request func(rancher.Client) error) error {
	return a.Link.Retry(ctx, func() error {
		api, err := a.API(ctx)
		if err != nil {
			return err
		}
		return request(api)
	})
}

// poll calls probe until it succeeds, fails for good or runs out of time. If the deadline falls within the first call, poll
// returns only the context's error. An outer poll then reports its own wait, which is what the time was really spent on.
func (a Access) poll(ctx context.Context, wait retry.Wait, probe func() error) error {
	return pollAt(ctx, a.Timing().Polling(), wait, probe)
}

// pollAt is like poll, at another pace.
func pollAt(ctx context.Context, pace retry.Policy, wait retry.Wait, probe func() error) error {
	waited := false
	err := pace.Until(ctx, wait, func() error {
		err := probe()
		waited = waited || ctx.Err() == nil
		return err
	})
	if err != nil && !waited {
		return ctx.Err()
	}
	return err
}

// Store returns the lease store that the settings name. It uses the link only to go through Rancher.
func (a Access) Store(ctx context.Context) (*lease.Store, error) {
	s, l := a.Settings, a.Settings.Lease
	return lease.Open(ctx, lease.Place{Kubeconfig: l.Kubeconfig, Token: l.Token, Namespace: l.Namespace, Server: s.Server, APIToken: s.APIToken}, a.Link.Server)
}

// Ref holds all that can say which cluster is meant. The first field that is set decides.
type Ref struct {
	// Named is the name or the id that the operator gave.
	Named string
	// Saved is this host's join.
	Saved *hoststate.SavedJoin
	// OfToken asks the server for the id of the join command's cluster. The id is empty if the server does not tell.
	OfToken func(context.Context) (string, error)
	// Own means that the command acts on this host's own node, so that no cluster but the saved one is accepted.
	Own bool
}

// ErrNotNamed is returned when nothing says which cluster is meant.
var ErrNotNamed = fault.Usage.New("cluster-not-named", "the cluster is not known").Fix("Name it with --cluster.")

// NeedAPIToken refuses settings with which Rancher's API cannot be used.
func NeedAPIToken(s *config.Settings) error {
	if s.APIToken == "" || s.Server == "" {
		return fault.Usage.New("api-token-needed", "this command needs a Rancher API token, and the server").
			Fix("Give --api-token-file, with the join command or --server.")
	}
	return nil
}

// Cluster is a handle on one cluster, which it knows by its id from then on.
type Cluster struct {
	Access
	// Info is the cluster as Rancher described it when the handle was opened.
	Info *rancher.Cluster
	// OnDeleted, if set, is told of nodes as soon as Rancher has accepted their deletion. A run may be killed before it has seen them go.
	OnDeleted func(context.Context, ...rancher.Node)
}

func (c *Cluster) tellDeleted(ctx context.Context, nodes rancher.Nodes) {
	if c.OnDeleted != nil && len(nodes) > 0 {
		c.OnDeleted(ctx, nodes...)
	}
}

// Open waits for Rancher to describe the cluster that ref means.
func Open(ctx context.Context, a Access, ref Ref) (*Cluster, error) {
	if err := NeedAPIToken(a.Settings); err != nil {
		return nil, err
	}
	name, err := ref.name(ctx)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Access: a}
	err = a.Ask(ctx, func(api rancher.Client) (err error) {
		c.Info, err = Find(ctx, api, name)
		return err
	})
	if err != nil {
		return nil, err
	}
	return c, ref.refuseOther(c.Info)
}

// Find asks once for the cluster of that name or id. It is for callers that must not wait for the server.
func Find(ctx context.Context, api rancher.Client, name string) (*rancher.Cluster, error) {
	return api.Find(ctx, name)
}

// name returns the name or the id to ask Rancher for.
func (r Ref) name(ctx context.Context) (name string, err error) {
	if r.Own && r.Saved != nil && r.Saved.ClusterID != "" {
		return r.Saved.ClusterID, nil
	}
	if name = cmp.Or(r.Named, r.Saved.ClusterRef()); name == "" && r.OfToken != nil {
		name, err = r.OfToken(ctx)
	}
	if name == "" && err == nil {
		return "", ErrNotNamed
	}
	return name, err
}

// refuseOther refuses a cluster for this host's own node unless both the saved join and the operator mean it. In any
// other cluster the node would be missing, and a resumed run would take that for its deletion.
func (r Ref) refuseOther(found *rancher.Cluster) error {
	fits := func(name string) bool { return name == "" || name == found.ID || name == found.Name }
	joined := r.Saved.ClusterRef()
	if !r.Own || fits(joined) && fits(r.Named) {
		return nil
	}
	if fits(joined) {
		joined = found.Name
	}
	return fault.Refused.New("leave-names-other-cluster", "this host joined the cluster %s, and the settings name %s", joined, r.Named).
		Fix("Give the settings of its own cluster.")
}

// slotName returns the name under which a lease store keeps the cluster's etcd slot. It must be one that hosts with no API
// token know: an RKE1 join token tells the cluster's id, and an RKE2 or K3s plan tells its name.
func (c *Cluster) slotName() string {
	if c.Info.RKE != nil {
		return c.Info.ID
	}
	return c.Info.Name
}
