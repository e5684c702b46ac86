package cluster

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/node"
)

// Glance bounds a question that a member's boot asks of the server, and can do without.
const Glance = 3 * time.Second

// Access returns the target's way to Rancher and to the lease store.
func (t *Target) Access() Access {
	return Access{Settings: t.Settings, Link: t.Link, Log: t.run.Log()}
}

// TryDetails asks once for what an API token can tell: the cluster, its Kubernetes version, and where its images come from.
// It fails for a cluster that takes no hosts. Without an API token it does nothing.
func (t *Target) TryDetails(ctx context.Context) error {
	if t.Settings.APIToken == "" {
		return nil
	}
	api, err := t.Access().API(ctx)
	if err != nil {
		return err
	}
	if clusterUnnamed(t) {
		t.run.WarnOnce("cluster-not-named",
			"this server does not say which cluster a token is for, so the API token is not used; set cluster to its name")
		return nil
	}
	if t.Cluster == nil {
		if t.Cluster, err = Find(ctx, api, cmp.Or(t.ClusterID, t.Settings.Cluster)); err != nil {
			return err
		}
	}
	if err := t.Contradiction(); err != nil {
		return err
	}
	if err := api.Setup(t.Cluster).CheckJoinable(ctx); err != nil {
		return err
	}
	s := t.Settings.Clone()
	if s.KubernetesVersion == "" {
		if s.KubernetesVersion, err = api.Setup(t.Cluster).KubernetesVersion(ctx); err != nil {
			return err
		}
	}
	if s.DefaultRegistry == "" {
		if s.DefaultRegistry, err = api.Setup(t.Cluster).DefaultRegistry(ctx); err != nil {
			return err
		}
	}
	t.Settings = s
	return nil
}

// clusterUnnamed reports whether there is an API token, and nothing says which cluster to use it on.
func clusterUnnamed(t *Target) bool {
	return t.Settings.APIToken != "" && t.ClusterID == "" && t.Settings.Cluster == ""
}

// Contradiction returns an error if the settings name one cluster, and the join command's token is known to be another's.
func (t *Target) Contradiction() error {
	named, found := t.Settings.Cluster, t.Cluster
	if named == "" || found == nil || named == found.ID || strings.EqualFold(named, found.Name) {
		return nil
	}
	return fault.Usage.New("cluster-contradicted", "the settings name the cluster %s, and the join command is for %s (%s)", secret.Quote(named), found.Name, found.ID).
		Fix("Give only one of the two, or make them agree.")
}

// AwaitDetails waits for the server to answer about the token, and then repeats TryDetails until it succeeds or fails for good.
func (t *Target) AwaitDetails(ctx context.Context) error {
	// One lost answer must not leave the cluster unnamed, since the join would then go without its lock and its look for a namesake.
	if err := askAgainWhile(ctx, t, func() bool { return clusterUnnamed(t) }); err != nil {
		return err
	}
	return t.Link.Retry(ctx, func() error { return t.TryDetails(ctx) })
}

// Ref returns all that can say which cluster a command means. saved is this host's join, and may be nil. It counts only if
// it was made on the same server, and with the same join command if one is given, since that may be for another cluster.
func (t *Target) Ref(saved *hoststate.SavedJoin) Ref {
	ref := Ref{Named: t.Settings.Cluster}
	if saved != nil && saved.IsOn(t.Settings.Server) && t.SameCommand(saved) {
		ref.Saved = saved
	}
	if t.HasCommand() {
		ref.OfToken = func(ctx context.Context) (string, error) {
			err := t.AwaitToken(ctx)
			return t.ClusterID, err
		}
	}
	return ref
}

// NameFree asks whether the cluster has a node of that name, and fails if it has. known is false if the server cannot tell.
func (t *Target) NameFree(ctx context.Context, name string, patience time.Duration) (known bool, err error) {
	return t.Method.NameFree(ctx, MethodOptions(t, node.Spec{Name: name}), patience)
}
