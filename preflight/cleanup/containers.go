package cleanup

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nodegate/nodegate/preflight/inventory"

	cerrdefs "github.com/containerd/errdefs"
	"golang.org/x/sync/errgroup"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
)

const parallelRemovals = 16

// planContainers removes the cluster's Docker containers.
func planContainers(_ context.Context, host *inventory.Host) (work, error) {
	var w work
	for _, c := range host.Containers {
		// The ID is part of the step, because a new cluster's containers have the same names as the old one's.
		step := Step{Action: removeContainer, Target: c.Name, Note: fmt.Sprintf("id %.12s", c.ID)}
		if strings.HasPrefix(c.Name, "k8s_") {
			w.add(step, (*approval).stopsKubelet)
		} else {
			w.add(step, nil)
		}
	}
	// Each round removes one kind, and moves on even if that kind has come back. cattle-node-agent restarts the
	// kubelet and so must go first, but it is a pod, which the kubelet restarts until the kubelet is gone too.
	w.apply = func(ctx context.Context, j *Job, round int) error {
		retry.Say(ctx, "cleanup-stopping", "the earlier cluster's containers to stop")
		kind := inventory.Kind(round) % (inventory.Service + 1)
		var group errgroup.Group
		group.SetLimit(parallelRemovals)
		for _, c := range host.Containers {
			if c.Kind == kind {
				group.Go(func() error { return j.removeContainer(ctx, c) })
			}
		}
		return group.Wait()
	}
	return w, nil
}

// removeContainer removes a container and keeps its volumes. Pods and RKE's services, etcd among them,
// are stopped first, so that they can write out their data.
func (j *Job) removeContainer(ctx context.Context, c inventory.Container) (err error) {
	j.Log.Infof("removing the container %s", c.Name)
	if c.Running && (c.Kind == inventory.Pod || c.Kind == inventory.Service) {
		err = j.Docker.Stop(ctx, c.ID, stopSeconds)
	}
	if err == nil {
		err = j.Docker.Remove(ctx, c.ID)
	}
	// A conflict means that someone else is removing the container. The next round sees whether it has gone.
	if err != nil && !cerrdefs.IsNotFound(err) && !cerrdefs.IsConflict(err) {
		return dockerFailed("removing the container "+c.Name, err)
	}
	return nil
}

// dockerFailed gives an error from Docker its exit code and remedy. A cancelled run keeps its own error.
func dockerFailed(doing string, err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || fault.KindOf(err) == fault.Timeout {
		return err
	}
	return fault.Check.New("cleanup-docker-failed", "%s: %w", doing, err).
		Fix("See that Docker runs, then run nodegate again; it resumes here.")
}
