package join

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/images"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file decides which images a host needs, where they go, and which of them a join may wait for.
//
// The images that the operator asked for are staged before the host registers, and a failure stops the join.
// The cluster's own images are nodegate's idea, so in a join a failure to stage them only warns.

// Store is Docker, or the folders that RKE2 and K3s import from.
type Store interface {
	// Missing returns those of the images that Ensure would have to fetch.
	Missing(ctx context.Context, names []string) ([]string, error)
	// Ensure fetches the images that are missing, and returns them.
	Ensure(ctx context.Context, names []string) ([]string, error)
}

// Stager stages one host's images for one target.
type Stager struct {
	Target *cluster.Target
	// Host is nil if the host has not been looked at, and Docker is nil if it has none.
	Host   *inventory.Host
	Docker *docker.Client
	Log    logrus.FieldLogger
}

func stagerFor(h *host.Host, t *cluster.Target, found *inventory.Host) Stager {
	return Stager{Target: t, Host: found, Docker: h.Docker, Log: h.Log}
}

func (g Stager) source() images.Source {
	s := g.Target.Settings
	source := images.Source{
		Root: s.Root, Registries: map[string]images.Registry{}, Archives: s.ImageArchives, Checksums: s.ArchiveChecksums, Env: s.AgentEnv(), Log: g.Log,
	}
	for host, registry := range s.Registries {
		source.Registries[host] = images.Registry{
			Username: registry.Username, Password: registry.Password, CAFile: registry.CAFile, Mirror: registry.Mirror,
		}
	}
	return source
}

// Requested returns the images that the operator has named, and the one in an RKE1 join command.
func (g Stager) Requested() (requested []string) {
	s := g.Target.Settings
	if s.AgentImage != "" {
		requested = append(requested, s.AgentImage)
	}
	return append(requested, g.inDefaultRegistry(s.Images)...)
}

// ClusterImages returns the images that the cluster is sure to run on this host, as far as they are known.
func (g Stager) ClusterImages(ctx context.Context) ([]string, error) {
	t, s := g.Target, g.Target.Settings
	if t.Cluster == nil || !cluster.MethodOf(t.Cluster).Traits().NeedsDocker {
		_, own := images.DistributionImages(s.KubernetesVersion)
		return g.inDefaultRegistry(own), nil
	}
	roles := s.Roles
	if len(roles) == 0 {
		roles = role.All()
	}
	var own []string
	err := g.askAside(ctx, func(ctx context.Context, api rancher.Client) (err error) {
		own, err = api.Setup(t.Cluster).RKEImages(ctx, roles)
		return err
	})
	return g.inDefaultRegistry(own), err
}

// TryClusterImages is ClusterImages for a join, which can do without them.
func (g Stager) TryClusterImages(ctx context.Context) []string {
	own, err := g.ClusterImages(ctx)
	if err != nil {
		g.warnUnstaged(err)
	}
	return own
}

// Find returns the requested images that an RKE2 or K3s host has yet to pull, and fails if a registry would not give one.
func (g Stager) Find(ctx context.Context, patience time.Duration) (missing []string, err error) {
	kind, err := g.Kind(ctx)
	if err != nil {
		return nil, err
	}
	folders := g.folders(ctx, kind)
	if missing, err = folders.Missing(ctx, g.Requested()); err != nil {
		return nil, err
	}
	return missing, folders.Find(ctx, missing, patience)
}

// askAside asks Rancher's API something that the run can do without, for a short time.
func (g Stager) askAside(ctx context.Context, ask func(context.Context, rancher.Client) error) error {
	ctx, cancel := context.WithTimeout(ctx, g.Target.Timing().SideQuestion)
	defer cancel()
	return g.Target.Access().Ask(ctx, func(api rancher.Client) error { return ask(ctx, api) })
}

const reasonUnstaged fault.Reason = "images-not-staged"

func (g Stager) warnUnstaged(err error) {
	g.Log.WithField("reason", string(reasonUnstaged)).Warnf("the cluster's own images were not staged, so it will pull them itself: %v", err)
}

func (g Stager) inDefaultRegistry(names []string) (placed []string) {
	for _, name := range names {
		placed = append(placed, withRegistry(g.Target.Settings.DefaultRegistry, name))
	}
	return placed
}

// withRegistry puts the default registry before an image name that has none, as Rancher does. RKE2's own lists write
// docker.io before Rancher's images, and RKE2 replaces that too.
func withRegistry(registry, image string) string {
	if registry == "" {
		return image
	}
	if strings.HasPrefix(image, "docker.io/rancher/") {
		image = strings.TrimPrefix(image, "docker.io/")
	}
	first, _, hasSlash := strings.Cut(image, "/")
	if hasSlash && (strings.ContainsAny(first, ".:") || first == "localhost") {
		return image
	}
	return strings.TrimSuffix(registry, "/") + "/" + image
}

// Store returns the place where this cluster will look for images.
func (g Stager) Store(ctx context.Context) (Store, error) {
	if g.Target.Traits().NeedsDocker {
		return images.Engine{Source: g.source(), Docker: g.Docker}, nil
	}
	kind, err := g.Kind(ctx)
	return g.folders(ctx, kind), err
}

// folders returns the folders of a distribution, which may be unknown. Before there is a plan, only Rancher's API knows
// of a custom data directory. If it does not tell, FollowPlan puts that right later.
func (g Stager) folders(ctx context.Context, distribution string) images.Folders {
	f := images.Folders{Source: g.source(), Distribution: distribution}
	if g.Host != nil && len(g.Host.DataDirs) > 0 {
		f.DataDir = g.Host.DataDirs[0]
	}
	if g.Target.Cluster != nil {
		_ = g.askAside(ctx, func(ctx context.Context, api rancher.Client) error {
			dir, err := api.Setup(g.Target.Cluster).DataDirectory(ctx)
			f.DataDir = cmp.Or(dir, f.DataDir)
			return err
		})
	}
	return f
}

// Archives describes the operator's archives. It is empty for Docker, which reads them itself.
func (g Stager) Archives(ctx context.Context) ([]images.Archive, error) {
	if g.Target.Traits().NeedsDocker {
		return nil, nil
	}
	return g.source().ReadArchives(ctx)
}

// maxHeadStart is the longest that an RKE1 host puts off registering for images that nobody asked for.
const maxHeadStart = 5 * time.Minute

// TryEnsure pulls images that the join can do without, for at most a quarter of the time that is left.
// It returns those that arrived.
func (g Stager) TryEnsure(ctx context.Context, store Store, names []string) []string {
	if len(names) == 0 {
		return nil
	}
	limit := maxHeadStart
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/4)
	}
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	pulled, err := store.Ensure(bounded, names)
	if err == nil {
		return pulled
	}
	g.warnUnstaged(err)
	missing, _ := store.Missing(ctx, pulled)
	return slices.DeleteFunc(pulled, func(name string) bool { return slices.Contains(missing, name) })
}
