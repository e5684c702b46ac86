package rke1

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/lease"
)

// etcdMember decides how long the host keeps its etcd turn, by how far Rancher has come with the cluster.
type etcdMember struct{ registration.Options }

// watchProvisioning keeps the etcd slot from deadlocking a new RKE1 cluster, which does nothing until it has every role.
// Any host that Rancher dials marks the slot as "provisioning". The holder gives the slot up if, after a grace period,
// Rancher has dialled nobody. The function that it returns ends the watch, and can be called more than once.
func (e etcdMember) watchProvisioning(ctx context.Context, ours *usage) (stop func()) {
	if !e.Leased {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		timing, mayYield, started := retry.TimingFor(e.Settle), e.Etcd.Pinned(), time.Now()
		// The only error is the end of ctx, which is how the watch stops on a host that is never dialled.
		_ = timing.Polling().Do(ctx, func() error {
			dialled, err := e.dialled(ctx, ours)
			switch {
			case dialled && e.markProvisioning(ctx):
				return nil
			case !dialled && err == nil && mayYield && time.Since(started) >= timing.ProvisioningGrace:
				mayYield = e.tryYield(ctx)
			}
			return firstProvisioning
		})
	}()
	return func() { cancel(); <-done }
}

// markProvisioning reports whether the mark was made. No refusal is final here, because an API server that has just
// started denies everyone for a while.
func (e etcdMember) markProvisioning(ctx context.Context) bool {
	err := e.Etcd.MarkProvisioning(ctx, e.ClusterID)
	if err != nil {
		e.Log.Debugf("marking the etcd slot: %v", err)
	}
	return err == nil
}

// tryYield gives up the etcd slot if the cluster has never been provisioned. It reports whether another try is worthwhile.
func (e etcdMember) tryYield(ctx context.Context) (again bool) {
	provisioned, err := e.provisioned(ctx)
	if provisioned || err != nil {
		return !provisioned
	}
	if err := e.Etcd.Yield(ctx, e.ClusterID); err != nil {
		return !errors.Is(err, lease.ErrProvisioning)
	}
	e.Log.Info("the cluster is still waiting for its roles, so the next etcd host may register")
	return false
}

var (
	etcdContainer = retry.Wait{
		Reason: "etcd-container-not-running", What: "the etcd container to run", Remedy: "See: docker logs etcd",
	}
	firstProvisioning = retry.Wait{
		Reason: "first-provisioning", What: "the cluster's first provisioning to end",
		Remedy: "Read the cluster's provisioning log in Rancher, and run join again to go on waiting.",
	}
)

// await keeps the etcd slot until this host's member runs and the cluster exists, so that the next member is not
// added to a cluster that is half built. The member is healthy by then, since RKE checks that before it starts the kubelet.
func (e etcdMember) await(ctx context.Context) error {
	if !e.Etcd.Pinned() {
		return nil
	}
	return retry.TimingFor(e.Settle).Asking().Until(ctx, firstProvisioning, func() error {
		if c, err := e.Docker.Inspect(ctx, "etcd"); err != nil || c.State.Status != docker.Running {
			return etcdContainer
		}
		provisioned, err := e.provisioned(ctx)
		if err == nil && !provisioned {
			return firstProvisioning
		}
		return err
	})
}

// dialled reports whether Rancher has begun to work on this host, through our tunnel or the agent's.
func (e etcdMember) dialled(ctx context.Context, ours *usage) (bool, error) {
	if ours.wasDialled() {
		return true, nil
	}
	all, err := e.Docker.Containers(ctx)
	return slices.ContainsFunc(all, inventory.IsDeployed), err
}

// provisioned reports whether the cluster's first provisioning has ended. It asks for this node's plan, which lists
// processes only from then on.
func (e etcdMember) provisioned(ctx context.Context) (bool, error) {
	h, err := headers(e.Token, nodeParams{RequestedHostname: e.Node.Name})
	if err != nil {
		return false, err
	}
	reply, err := e.Link.Verified().Get(ctx, configPath, h)
	if err != nil || reply.Status == http.StatusServiceUnavailable && reply.Body == "" {
		return false, err
	}
	var plan struct{ Processes map[string]struct{} }
	if reply.Status != http.StatusOK || json.Unmarshal([]byte(reply.Body), &plan) != nil {
		return false, fmt.Errorf("the server answered %s", reply)
	}
	return len(plan.Processes) > 0, nil
}
