package cluster

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Glance bounds a question that a member's boot asks of the server, and can do without.
const Glance = 3 * time.Second

// Access returns the target's way to Rancher and to the lease store.
func (t Target) Access() Access {
	return Access{Settings: t.Settings, Link: t.Link, Log: t.owner.Status.Log()}
}

// findCluster asks once for the cluster, unless it is known already.
func (t Target) findCluster(ctx context.Context, api rancher.Client) (Target, error) {
	if t.Cluster != nil {
		return t, nil
	}
	found, err := Find(ctx, api, cmp.Or(t.ClusterID, t.Settings.Cluster))
	if err == nil {
		t.Cluster = found
	}
	return t, err
}

// TryDetails asks once for what an API token can tell: the cluster, its Kubernetes version, and where its images come from.
// It fails for a cluster that takes no hosts. Without an API token it does nothing.
func (t Target) TryDetails(ctx context.Context) (Target, error) {
	if t.Settings.APIToken == "" {
		return t, nil
	}
	api, err := t.Access().API(ctx)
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
	if err := t.Contradiction(); err != nil {
		return t, err
	}
	if err := api.Setup(t.Cluster).CheckJoinable(ctx); err != nil {
		return t, err
	}
	s := t.Settings.Clone()
	if s.KubernetesVersion == "" {
		if s.KubernetesVersion, err = api.Setup(t.Cluster).KubernetesVersion(ctx); err != nil {
			return t, err
		}
	}
	if s.DefaultRegistry == "" {
		if s.DefaultRegistry, err = api.Setup(t.Cluster).DefaultRegistry(ctx); err != nil {
			return t, err
		}
	}
	t.Settings = s
	return t, nil
}

// Contradiction returns an error if the settings name one cluster, and the join command's token is known to be another's.
func (t Target) Contradiction() error {
	named, found := t.Settings.Cluster, t.Cluster
	if named == "" || found == nil || named == found.ID || strings.EqualFold(named, found.Name) {
		return nil
	}
	return fault.Usage.New("cluster-contradicted", "the settings name the cluster %s, and the join command is for %s (%s)", secret.Quote(named), found.Name, found.ID).
		Fix("Give only one of the two, or make them agree.")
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

// Ref returns all that can say which cluster a command means. saved is this host's join, and may be nil. It counts only if
// it was made on the same server, and with the same join command if one is given, since that may be for another cluster.
func (t Target) Ref(saved *state.Join) Ref {
	ref := Ref{Named: t.Settings.Cluster}
	if saved != nil && t.SameServer(saved) && t.SameCommand(saved) {
		ref.Saved = saved
	}
	if t.HasCommand() {
		ref.OfToken = func(ctx context.Context) (string, error) {
			proven, err := t.AwaitToken(ctx)
			return proven.ClusterID, err
		}
	}
	return ref
}

// In returns the target aimed at a cluster that has been opened.
func (t Target) In(c *Cluster) Target {
	t.Cluster, t.ClusterID = c.Info, c.Info.ID
	return t
}

// NameFree asks whether the cluster has a node of that name, and fails if it has. known is false if the server cannot tell.
func (t Target) NameFree(ctx context.Context, name string, patience time.Duration) (known bool, err error) {
	return t.Method.NameFree(ctx, NameQuery{Settings: t.Settings, Server: t.Link.Verified(), Cluster: t.Cluster, Name: name, Patience: patience})
}
