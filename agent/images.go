package agent

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/images"
)

// imageStore is Docker, or the folders that RKE2 and K3s import from.
type imageStore interface {
	Missing(ctx context.Context, names []string) ([]string, error)
	Ensure(ctx context.Context, names []string) ([]string, error)
}

func (r *run) imageSource() images.Source {
	s := r.Settings
	source := images.Source{Root: s.Root, Registries: map[string]images.Registry{}, Archives: s.ImageArchives, Env: s.AgentEnv(), Log: r.Log, Waiting: r.waiting}
	for host, registry := range s.Registries {
		source.Registries[host] = images.Registry(registry)
	}
	return source
}

func (r *run) folders() images.Folders {
	f := images.Folders{Source: r.imageSource()}
	// A list such as rke2-images.txt shows the distribution by its tags.
	for _, text := range slices.Concat([]string{r.Settings.KubernetesVersion}, r.Settings.Images) {
		if f.Distribution == "" {
			f.Distribution, _ = images.DistributionImages(text)
		}
	}
	if r.host != nil && len(r.host.DataDirs) > 0 {
		f.DataDir = r.host.DataDirs[0]
	}
	return f
}

// wantedImages is the command's, the listed ones, and the cluster's own as far as they are known.
func (r *run) wantedImages(ctx context.Context) (wanted []string, err error) {
	s := r.Settings
	_, own := images.DistributionImages(s.KubernetesVersion)
	if r.cluster != nil && r.cluster.RKE != nil {
		roles := s.Roles
		if len(roles) == 0 {
			roles = allRoles
		}
		err = r.askServer(ctx, func() (err error) {
			own, err = r.api().RKEImages(ctx, r.cluster, roles)
			return err
		})
	}
	if s.AgentImage != "" {
		wanted = append(wanted, s.AgentImage)
	}
	for _, image := range slices.Concat(own, s.Images) {
		// As Rancher does, the default registry goes before every name that has none.
		if first, _, ok := strings.Cut(image, "/"); s.DefaultRegistry != "" && (!ok || !strings.ContainsAny(first, ".:") && first != "localhost") {
			image = s.DefaultRegistry + "/" + image
		}
		wanted = append(wanted, image)
	}
	return wanted, err
}

// imageStore returns the place where this cluster will look for images. Before there is a plan, only Rancher's API
// knows of a custom data directory.
func (r *run) imageStore(ctx context.Context) (imageStore, error) {
	if !r.onSystemAgent() {
		return images.Engine{Source: r.imageSource(), Docker: r.docker}, nil
	}
	folders := r.folders()
	if r.cluster == nil {
		return folders, nil
	}
	err := r.askServer(ctx, func() error {
		dir, err := r.api().DataDirectory(ctx, r.cluster)
		folders.DataDir = cmp.Or(dir, folders.DataDir)
		return err
	})
	return folders, err
}

func (r *run) stageImages(ctx context.Context) error {
	wanted, err := r.wantedImages(ctx)
	if err != nil {
		return err
	}
	store, err := r.imageStore(ctx)
	if err != nil {
		return err
	}
	if r.result.Pulled, err = store.Missing(ctx, wanted); err != nil || r.DryRun {
		return err
	}
	// A fleet that boots together would hit the registry's limits together. etcd hosts must stay in step.
	if len(r.result.Pulled) > 0 && r.node.Name != "" && !r.isEtcd() {
		if err := r.pause(ctx); err != nil {
			return err
		}
	}
	r.result.Pulled, err = store.Ensure(ctx, wanted)
	return err
}

// Staged is what Pull did, or would do.
type Staged struct {
	Images []string `json:"images"`
	Pulled []string `json:"pulled"`
	DryRun bool     `json:"dryRun"`
}

// Pull stages images for a template. It asks the server only if there is an API token.
func Pull(ctx context.Context, o Options) (*Staged, error) {
	s := o.Settings
	r, ctx, done, err := beginAside(ctx, o)
	if err != nil {
		return nil, err
	}
	defer done()
	if s.APIToken != "" && (s.Method != "" || s.Cluster != "") {
		if err := r.reachCluster(ctx, nil); err != nil {
			return nil, err
		}
		if err := r.askServer(ctx, func() error { return r.findCluster(ctx) }); err != nil {
			return nil, err
		}
	}
	if s.Method == "" && r.folders().Distribution != "" {
		s.Method = config.SystemAgent
	}
	wanted, err := r.wantedImages(ctx)
	switch {
	case err != nil:
		return nil, err
	case len(wanted)+len(s.ImageArchives) == 0:
		return nil, fault.New(fault.Usage, "there is nothing to pull").
			Fix("Give an RKE1 join command, --image, --image-list or --archive. For RKE2 and K3s, give --kubernetes-version or an API token.")
	case !r.onSystemAgent() && r.docker == nil:
		return nil, fault.New(fault.Check, "there is no Docker engine to pull into").Fix("Install Docker. For RKE2 and K3s, give --kubernetes-version.")
	}
	if r.onSystemAgent() {
		r.docker = nil
	}
	if err := r.takeInventory(ctx); err != nil {
		return nil, err
	}
	if err := r.stageImages(ctx); err != nil {
		return nil, r.timedOut(ctx, err)
	}
	if !o.DryRun {
		err = r.lock.SaveTemplate(s.Root, false)
	}
	return &Staged{Images: append([]string{}, wanted...), Pulled: append([]string{}, r.result.Pulled...), DryRun: o.DryRun}, err
}
