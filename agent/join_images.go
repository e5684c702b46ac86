package agent

import (
	"context"
	"slices"

	"github.com/nodegate/nodegate/agent/cluster"
)

// stageImages fetches the images that the operator asked for. On RKE1 it also tries for the cluster's own. Those of RKE2 and
// K3s are left to startPrefetch, since a host can register without them and often has to wait for its plan anyway.
func (f *joinFlow) stageImages(ctx context.Context) error {
	stager := f.stager(f.target, f.host)
	requested := stager.Requested()
	var optional []string
	if f.target.Settings.Prefetch && (f.target.Traits().NeedsDocker || f.options.DryRun) {
		optional = stager.TryClusterImages(ctx)
	}
	if len(requested)+len(optional)+len(f.target.Settings.ImageArchives) == 0 {
		return nil
	}
	store, err := stager.Store(ctx)
	if err != nil {
		return err
	}
	if f.result.Archives, err = stager.Archives(ctx); err != nil {
		return err
	}
	if f.result.Pulled, err = store.Missing(ctx, slices.Concat(requested, optional)); err != nil || f.options.DryRun {
		return err
	}
	// Spread the pulls out, or a fleet that boots together would hit the registry's limits together. etcd hosts must stay in step.
	if len(f.result.Pulled) > 0 && !f.isEtcd() {
		if err := f.pacer.Pause(ctx); err != nil {
			return err
		}
	}
	if f.result.Pulled, err = store.Ensure(ctx, requested); err != nil {
		return err
	}
	f.result.Pulled = append(f.result.Pulled, stager.TryEnsure(ctx, store, optional)...)
	return nil
}

func (f *joinFlow) startPrefetch(ctx context.Context, askVersion func(context.Context) (string, error)) cluster.Prefetch {
	f.prefetch = f.stager(f.target, f.host).StartPrefetch(ctx, askVersion)
	return f.prefetch
}
