package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/lease"
)

// watchProvisioning keeps the etcd slot from deadlocking a new RKE1 cluster, which does nothing until it has every role.
// Any host that Rancher dials marks the slot as "provisioning". The holder gives the slot up if, after a grace period,
// Rancher has dialled nobody. The function that it returns ends the watch, and can be called more than once.
func (j *rke1Joiner) watchProvisioning(ctx context.Context) (stop func()) {
	if !j.deps.Slots.Enabled() {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		mayYield, started := j.deps.Slots.Held().Slot != "", time.Now()
		// The only error is the end of ctx, which is how the watch stops on a host that is never dialled.
		_ = j.timing.Polling().Do(ctx, func() error {
			dialled, err := j.join.Dialled(ctx)
			switch {
			case dialled && j.markProvisioning(ctx):
				return nil
			case !dialled && err == nil && mayYield && time.Since(started) >= j.timing.ProvisioningGrace:
				mayYield = j.tryYield(ctx)
			}
			return firstProvisioning
		})
	}()
	return func() { cancel(); <-done }
}

// markProvisioning reports whether the mark was made. No refusal is final here, because an API server that has just
// started denies everyone for a while.
func (j *rke1Joiner) markProvisioning(ctx context.Context) bool {
	err := j.deps.Slots.MarkProvisioning(ctx, j.deps.ClusterID)
	if err != nil {
		j.deps.Log.Debugf("marking the etcd slot: %v", err)
	}
	return err == nil
}

// tryYield gives up the etcd slot if the cluster has never been provisioned. It reports whether another try is worthwhile.
func (j *rke1Joiner) tryYield(ctx context.Context) (again bool) {
	d := j.deps
	provisioned, err := j.join.Provisioned(ctx)
	if provisioned || err != nil {
		return !provisioned
	}
	if err := d.Slots.YieldEtcd(ctx, d.ClusterID); err != nil {
		return !errors.Is(err, lease.ErrProvisioning)
	}
	d.Log.Info("the cluster is still waiting for its roles, so the next etcd host may register")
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

// awaitEtcdMember keeps the etcd slot until this host's member runs and the cluster exists, so that the next member is not
// added to a cluster that is half built. The member is healthy by then, since RKE checks that before it starts the kubelet.
func (j *rke1Joiner) awaitEtcdMember(ctx context.Context) error {
	if !j.deps.Slots.HoldsEtcd() {
		return nil
	}
	return j.timing.Polling().Until(ctx, firstProvisioning, func() error {
		if !j.join.EtcdRunning(ctx) {
			return etcdContainer
		}
		provisioned, err := j.join.Provisioned(ctx)
		if err == nil && !provisioned {
			return firstProvisioning
		}
		return err
	})
}
