package cleanup

import (
	"context"
	"errors"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"golang.org/x/sync/errgroup"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
)

const (
	// Each round removes one kind of container, and a kubelet may start pods until it is gone.
	maxRounds   = 12
	stopSeconds = 10
)

func (j *Job) removeContainers(ctx context.Context) error {
	// cattle-node-agent is a pod, which comes back until the kubelet is gone. So each round moves on to a later kind.
	next := inventory.AgentContainer
	for round := 0; len(j.Host.Containers) > 0; round++ {
		if round == maxRounds {
			return fault.New(fault.Refused, "the container %s keeps coming back", j.Host.Containers[0].Name).
				Fix("Stop whatever starts it, then run nodegate again.")
		}
		j.Waiting("the earlier cluster's containers to stop")
		var group errgroup.Group
		group.SetLimit(16)
		for _, c := range j.Host.Containers {
			if c.Kind == next {
				group.Go(func() error { return j.removeContainer(ctx, c) })
			}
		}
		if err := group.Wait(); err != nil {
			return err
		}
		if err := j.rescan(ctx); err != nil {
			return err
		}
		next = (next + 1) % (inventory.Service + 1)
	}
	return nil
}

// removeContainer lets pods and etcd write out their data first, and keeps every volume.
func (j *Job) removeContainer(ctx context.Context, c inventory.Container) (err error) {
	j.Log.Infof("removing the container %s", c.Name)
	if c.Running && c.Kind >= inventory.Pod {
		err = j.Docker.ContainerStop(ctx, c.ID, container.StopOptions{Timeout: new(stopSeconds)})
	}
	if err == nil {
		err = j.Docker.ContainerRemove(ctx, c.ID, container.RemoveOptions{Force: true})
	}
	// A conflict means that someone else is removing it. The next round checks.
	if err != nil && !cerrdefs.IsNotFound(err) && !cerrdefs.IsConflict(err) {
		return dockerFailed("removing the container "+c.Name, err)
	}
	return nil
}

func dockerFailed(doing string, err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return fault.New(fault.Check, "%s: %w", doing, err).Fix("See that Docker runs, then run nodegate again; it resumes here.")
}
