package target

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/internal/method"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// Glance bounds a question that a member's boot asks of the server, and can do without.
const Glance = 3 * time.Second

var errClusterNotNamed = fault.Usage.New("cluster-not-named", "the cluster is not known").Fix("Name it with --cluster.")

// NeedAPIToken refuses settings with which Rancher's API cannot be used.
func NeedAPIToken(s *config.Settings) error {
	if s.APIToken == "" || s.Server == "" {
		return fault.Usage.New("api-token-needed", "this command needs a Rancher API token, and the server").
			Fix("Give --api-token-file, with the join command or --server.")
	}
	return nil
}

// API returns a client for Rancher's API. It verifies the server first, if that has not been done.
func (t Target) API(ctx context.Context) (rancherapi.Client, error) {
	server, err := t.Link.Server(ctx)
	return rancherapi.Client{Server: server, Token: t.Settings.APIToken, Patience: t.Timing().Poll}, err
}

// AskAPI repeats a request to Rancher's API until it succeeds or fails for good.
func (t Target) AskAPI(ctx context.Context, request func(rancherapi.Client) error) error {
	return t.Link.Retry(ctx, func() error {
		api, err := t.API(ctx)
		if err != nil {
			return err
		}
		return request(api)
	})
}

// findCluster asks once for the cluster, unless it is known already.
func (t Target) findCluster(ctx context.Context, api rancherapi.Client) (Target, error) {
	if t.Cluster != nil {
		return t, nil
	}
	cluster, err := api.Find(ctx, cmp.Or(t.ClusterID, t.Settings.Cluster))
	if err == nil {
		t.Cluster = cluster
	}
	return t, err
}

// TryDetails asks once for what an API token can tell: the cluster, its Kubernetes version, and where its images come from.
// It fails for a cluster that takes no hosts. Without an API token it does nothing.
func (t Target) TryDetails(ctx context.Context) (Target, error) {
	if t.Settings.APIToken == "" {
		return t, nil
	}
	api, err := t.API(ctx)
	if err != nil {
		return t, err
	}
	if t.ClusterID == "" && t.Settings.Cluster == "" {
		t.owner.Status.WarnOnce("cluster-not-named",
			"this server does not say which cluster a token is for, so the API token is not used; set cluster to its name")
		return t, nil
	}
	if t, err = t.findCluster(ctx, api); err != nil {
		return t, err
	}
	if err := api.CheckJoinable(ctx, t.Cluster); err != nil {
		return t, err
	}
	s := t.Settings.Clone()
	if s.KubernetesVersion == "" {
		if s.KubernetesVersion, err = api.KubernetesVersion(ctx, t.Cluster); err != nil {
			return t, err
		}
	}
	if s.DefaultRegistry == "" {
		if s.DefaultRegistry, err = api.DefaultRegistry(ctx, t.Cluster); err != nil {
			return t, err
		}
	}
	t.Settings = s
	return t, nil
}

// AwaitDetails repeats TryDetails until it succeeds or fails for good.
func (t Target) AwaitDetails(ctx context.Context) (Target, error) {
	err := t.Link.Retry(ctx, func() (err error) {
		t, err = t.TryDetails(ctx)
		return err
	})
	return t, err
}

// GlanceAtCluster gives the server a short time to say which cluster the command is for. Errors are ignored, since a
// member must boot without the server, and they come up again if the host is to join.
func (t Target) GlanceAtCluster(ctx context.Context) Target {
	ctx, cancel := context.WithTimeout(ctx, Glance)
	defer cancel()
	if t.Token == TokenUnasked && t.ClusterID == "" && t.Settings.Token != "" {
		answer, _ := t.Lookup().Cluster(ctx, t.Settings.Token)
		t.ClusterID = answer.ClusterID
	}
	t, _ = t.TryDetails(ctx)
	return t
}

// WithClusterID returns the target aimed at the cluster with this id.
func (t Target) WithClusterID(id string) Target {
	t.ClusterID = id
	return t
}

// AwaitCluster waits for Rancher's API to describe the cluster whose id or name is known. It fails if neither is.
func (t Target) AwaitCluster(ctx context.Context) (Target, error) {
	if t.ClusterID == "" && t.Settings.Cluster == "" {
		return t, errClusterNotNamed
	}
	err := t.AskAPI(ctx, func(api rancherapi.Client) (err error) {
		t, err = t.findCluster(ctx, api)
		return err
	})
	return t, err
}

// ResolveCluster is AwaitCluster for commands that work through Rancher's API. It goes by the cluster's name in the
// settings, or else by the saved join, which may be nil, or else by the join command's token.
func (t Target) ResolveCluster(ctx context.Context, saved *state.Join) (Target, error) {
	if err := NeedAPIToken(t.Settings); err != nil {
		return t, err
	}
	if t.Settings.Cluster == "" && saved != nil && t.SameServer(saved) {
		t.ClusterID = saved.ClusterID
	}
	if t.Settings.Cluster == "" && t.ClusterID == "" && t.HasCommand() {
		var err error
		if t, err = t.AwaitToken(ctx); err != nil {
			return t, err
		}
	}
	return t.AwaitCluster(ctx)
}

// ResolveNamedCluster is ResolveCluster for commands that change a cluster. A join command that is not the saved one
// outranks the saved join, since it may be for another cluster on the same server.
func (t Target) ResolveNamedCluster(ctx context.Context, saved *state.Join) (Target, error) {
	if saved != nil && !t.SameCommand(saved) {
		saved = nil
	}
	return t.ResolveCluster(ctx, saved)
}

// NameFree asks once whether the cluster has a node of that name, and fails if it has. known is false if the server cannot tell.
func (t Target) NameFree(ctx context.Context, name string) (known bool, err error) {
	return t.Method.NameFree(ctx, method.NameQuery{Settings: t.Settings, Server: t.Link.Verified(), Cluster: t.Cluster, Name: name})
}

// Nodes lists the cluster's nodes, and returns the one that matches apart from the others. It is nil if none matches.
func (t Target) Nodes(ctx context.Context, matches func(rancherapi.Node) bool) (match *rancherapi.Node, others rancherapi.Nodes, err error) {
	err = t.AskAPI(ctx, func(api rancherapi.Client) (err error) {
		others, err = api.Nodes(ctx, t.Cluster)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	if i := slices.IndexFunc(others, matches); i >= 0 {
		match = new(others[i])
		others = slices.Delete(others, i, i+1)
	}
	return match, others, nil
}
