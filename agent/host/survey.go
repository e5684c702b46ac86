package host

import (
	"context"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// This file takes the inventory of the host, and waits out what would make that inventory wrong:
// a Docker that is still starting, first-boot package work, and Rancher's own cleaner.

var (
	dockerPace = retry.Policy{First: 100 * time.Millisecond, Max: 2 * time.Second, Within: 2 * time.Minute}
	busyPace   = retry.Policy{First: 200 * time.Millisecond, Max: 2 * time.Second, Within: 10 * time.Minute}
)

// attemptTimeout bounds one try at the inventory.
const attemptTimeout = 30 * time.Second

// Try takes the inventory once, and gives Docker the stated time to answer.
func (h *Host) Try(ctx context.Context, within time.Duration) (*inventory.Host, error) {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	host, err := inventory.Take(ctx, h.Settings.Root, h.Docker, h.Ledger.Hints())
	if err != nil {
		return nil, err
	}
	h.answered = true
	return host, nil
}

// WithoutContainers takes the inventory of all but Docker's containers. It is no basis for changing the host.
func (h *Host) WithoutContainers(ctx context.Context) (*inventory.Host, error) {
	return inventory.Take(ctx, h.Settings.Root, nil, h.Ledger.Hints())
}

const reasonDockerSilent fault.Reason = "docker-not-answering"

// Inventory takes the inventory, and waits for Docker if need be, since a host whose containers cannot be seen may be anything.
func (h *Host) Inventory(ctx context.Context) (host *inventory.Host, err error) {
	answeredBefore, started := h.answered, time.Now()
	err = dockerPace.Do(ctx, func() (err error) {
		host, err = h.Try(ctx, attemptTimeout)
		if err != nil && !fault.Final(err) {
			retry.Say(ctx, reasonDockerSilent, "Docker ("+err.Error()+")")
		}
		return err
	})
	switch {
	case err == nil:
		return host, nil
	case ctx.Err() != nil && (answeredBefore || time.Since(started) < time.Second):
		// Earlier waits used up the time. That says nothing about the host, and a refusal would keep the unit from trying again.
		return nil, fault.Timeout.New("timed-out", "time ran out while asking Docker: %w", err).
			Fix("Run nodegate again, with a longer --timeout if need be.")
	}
	return nil, fault.Refused.New(reasonDockerSilent, "the host's state is unknown, because Docker is installed but does not answer: %w", err).
		Fix("Start Docker, then run nodegate again.")
}

var rancherCleaner = retry.Wait{
	Reason: "rancher-cleanup-running", What: "Rancher's cattle-node-cleanup to finish",
	Remedy: "If it is stuck, stop it with: docker stop cattle-node-cleanup",
}

// SettledInventory is like Inventory, but first lets Rancher's own cleaner finish, which would wipe a new join too.
// A dry run does not wait for that.
func (h *Host) SettledInventory(ctx context.Context) (host *inventory.Host, err error) {
	err = busyPace.Until(ctx, rancherCleaner, func() (err error) {
		host, err = h.Inventory(ctx)
		if err == nil && !h.DryRun && preflight.RancherIsCleaning(host) {
			return rancherCleaner
		}
		return err
	})
	return host, err
}

// AwaitPackages lets first-boot package work end, since it may restart Docker or install it.
// Work that outlasts the wait is no error, because a check warns of it. changed means that an earlier inventory may be out of date.
func (h *Host) AwaitPackages(ctx context.Context) (changed bool, err error) {
	_ = busyPace.Until(ctx, retry.Wait{}, func() error {
		if work := preflight.PackageWork(h.Settings.Root); work != "" {
			changed = true
			return retry.Wait{Reason: "package-work", What: work}
		}
		return nil
	})
	if ctx.Err() != nil {
		return true, ctx.Err()
	}
	if h.Docker == nil {
		h.Docker, err = docker.Find(h.Settings.Root, h.Settings.DockerHost)
		changed = changed || h.Docker != nil
	}
	return changed, err
}

// MayBeNode reports whether a join is under way here, or a node's identity is on the disk, even if its services are stopped.
func MayBeNode(root hostfs.Root) bool {
	return state.Running(root) || slices.ContainsFunc([]string{
		inventory.AgentConfigDir + "/cattle-id", inventory.NodePassword, "/etc/kubernetes/ssl/kube-ca.pem", "/etc/kubernetes/kubelet.conf",
	}, root.Exists)
}
