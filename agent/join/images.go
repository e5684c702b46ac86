package join

import (
	"context"
	"slices"

	"github.com/nodegate/nodegate/registration"
)

// imagePlan is what the images phase will stage. store is nil if there is nothing.
type imagePlan struct {
	store               Store
	requested, optional []string
}

// planImages finds the images that the operator asked for and the host lacks. On RKE1 it adds the cluster's own. Those of RKE2
// and K3s are left to startPrefetch, since a host can register without them and often has to wait for its plan anyway.
func planImages(ctx context.Context, f *flow) (err error) {
	stager, s, p := f.stager(), f.target.Settings, &f.images
	p.requested = stager.Requested()
	if s.Prefetch && (f.target.Traits().NeedsDocker || f.host.DryRun) {
		p.optional = stager.TryClusterImages(ctx)
	}
	if len(p.requested)+len(p.optional)+len(s.ImageArchives) == 0 {
		return nil
	}
	if p.store, err = stager.Store(ctx); err != nil {
		return err
	}
	if f.result.Archives, err = stager.Archives(ctx); err != nil {
		return err
	}
	f.result.Pulled, err = p.store.Missing(ctx, slices.Concat(p.requested, p.optional))
	return err
}

// stageImages fetches them.
func stageImages(ctx context.Context, f *flow) (err error) {
	p := f.images
	if p.store == nil {
		return nil
	}
	// Spread the pulls out, or a fleet that boots together would hit the registry's limits together. etcd hosts must stay in step.
	if len(f.result.Pulled) > 0 && !f.isEtcd() {
		if err := f.pacer.Pause(ctx); err != nil {
			return err
		}
	}
	if f.result.Pulled, err = p.store.Ensure(ctx, p.requested); err != nil {
		return err
	}
	f.result.Pulled = append(f.result.Pulled, f.stager().TryEnsure(ctx, p.store, p.optional)...)
	return nil
}

func (f *flow) startPrefetch(ctx context.Context, askVersion func(context.Context) (string, error)) registration.Prefetch {
	f.prefetch = f.stager().StartPrefetch(ctx, askVersion)
	return f.prefetch
}
