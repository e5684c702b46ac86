// Package staging decides which images a host needs before it joins, and where they go.
package staging

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/internal/method"
	"github.com/nodegate/nodegate/agent/internal/target"
	"github.com/nodegate/nodegate/internal/engine"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/progress"
	"github.com/nodegate/nodegate/internal/role"
	"github.com/nodegate/nodegate/preflight/images"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// Store is Docker, or the folders that RKE2 and K3s import from.
type Store interface {
	// Missing returns those of the images that Ensure would have to fetch.
	Missing(ctx context.Context, names []string) ([]string, error)
	// Ensure fetches the images that are missing, and returns them.
	Ensure(ctx context.Context, names []string) ([]string, error)
}

// Stager stages one host's images for one target.
type Stager struct {
	Target target.Target
	// Host is nil if the host has not been looked at, and Docker is nil if it has none.
	Host   *inventory.Host
	Docker *engine.Client
	Log    logrus.FieldLogger
}

// Distribution returns "rke2" or "k3s" if the Kubernetes version or the tags of the listed images show one, and otherwise "".
func Distribution(s *config.Settings) string {
	for _, text := range slices.Concat([]string{s.KubernetesVersion}, s.Images) {
		if distribution, _ := images.DistributionImages(text); distribution != "" {
			return distribution
		}
	}
	return ""
}

func (g Stager) source(ctx context.Context) images.Source {
	s := g.Target.Settings
	source := images.Source{
		Root: s.Root, Registries: map[string]images.Registry{}, Archives: s.ImageArchives, Env: s.AgentEnv(), Log: g.Log, Waiting: progress.Unnamed(ctx),
	}
	for host, registry := range s.Registries {
		source.Registries[host] = images.Registry(registry)
	}
	return source
}

// Folders returns the folders that RKE2 or K3s import from, as far as the settings and the host tell.
func (g Stager) Folders(ctx context.Context) images.Folders {
	f := images.Folders{Source: g.source(ctx), Distribution: Distribution(g.Target.Settings)}
	if g.Host != nil && len(g.Host.DataDirs) > 0 {
		f.DataDir = g.Host.DataDirs[0]
	}
	return f
}

// Wanted returns the join command's image, the listed ones, and the cluster's own as far as they are known.
func (g Stager) Wanted(ctx context.Context) (wanted []string, err error) {
	t, s := g.Target, g.Target.Settings
	_, own := images.DistributionImages(s.KubernetesVersion)
	if t.Cluster != nil && method.Of(t.Cluster).Traits().NeedsDocker {
		roles := s.Roles
		if len(roles) == 0 {
			roles = role.All()
		}
		err = t.AskAPI(ctx, func(api rancherapi.Client) (err error) {
			own, err = api.RKEImages(ctx, t.Cluster, roles)
			return err
		})
	}
	if s.AgentImage != "" {
		wanted = append(wanted, s.AgentImage)
	}
	for _, image := range slices.Concat(own, s.Images) {
		wanted = append(wanted, withRegistry(s.DefaultRegistry, image))
	}
	return wanted, err
}

// withRegistry puts the default registry before an image name that has none, as Rancher does.
func withRegistry(registry, image string) string {
	first, _, hasSlash := strings.Cut(image, "/")
	if registry == "" || hasSlash && (strings.ContainsAny(first, ".:") || first == "localhost") {
		return image
	}
	return registry + "/" + image
}

// Store returns the place where this cluster will look for images. Before there is a plan, only Rancher's API
// knows of a custom data directory.
func (g Stager) Store(ctx context.Context) (Store, error) {
	t := g.Target
	if t.Traits().NeedsDocker {
		return images.Engine{Source: g.source(ctx), Docker: g.Docker}, nil
	}
	folders := g.Folders(ctx)
	if t.Cluster == nil {
		return folders, nil
	}
	err := t.AskAPI(ctx, func(api rancherapi.Client) error {
		dir, err := api.DataDirectory(ctx, t.Cluster)
		folders.DataDir = cmp.Or(dir, folders.DataDir)
		return err
	})
	return folders, err
}
