package cleanup

import (
	"context"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/podnet"
)

// planNetwork removes the cluster's routes, links and firewall rules. Other software uses names such as cni0 too,
// so the stage does nothing unless something else shows that a cluster was here.
func planNetwork(ctx context.Context, host *inventory.Host) (work, error) {
	if !host.Root.Live() || !host.Cluster {
		return work{}, nil
	}
	items, err := podnet.Find(ctx, inventory.NetworkUsersOf(host))
	if err != nil {
		return work{}, err
	}
	var w work
	for _, item := range items {
		if item.NeedsReboot {
			w.kept = append(w.kept, Step{Action: needsReboot, Target: item.Name, Note: item.Note})
			continue
		}
		if item.Remove == nil {
			w.keep(item.Name, item.Note)
			continue
		}
		// The note is left out of the comparison, because it may count the rules in a chain.
		w.add(Step{Action: removeNetwork, Target: item.Name, Note: item.Note}, func(a *approval) bool {
			return a.stopsKubelet() || a.lists(removeNetwork, item.Name)
		})
	}
	w.apply = func(ctx context.Context, j *Job, _ int) error {
		retry.Say(ctx, "cleanup-removing-network", "the earlier cluster's links and firewall rules to be removed")
		for _, item := range items {
			if item.Remove == nil {
				continue
			}
			j.Log.Debugf("removing %s", item.Name)
			if err := item.Remove(ctx); err != nil {
				return stopped(ctx, "cleanup-network-stuck", "removing links, routes and firewall chains", err,
					"A reboot clears them too. Then run nodegate again.")
			}
		}
		return nil
	}
	return w, nil
}

// UntilReboot names what a finished cleanup has had to leave in the kernel, and would harm a new cluster. host is the
// inventory from before the cleanup, which still shows that a cluster was here.
func UntilReboot(ctx context.Context, host *inventory.Host) (names []string, err error) {
	w, err := planNetwork(ctx, host)
	for _, step := range w.kept {
		if step.Action == needsReboot {
			names = append(names, step.Target)
		}
	}
	return names, err
}
