package agent

import (
	"context"
	"errors"
	"time"

	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rke1"
)

// watchProvisioning keeps the etcd slot from deadlocking a new RKE1 cluster, which does nothing until it has every role.
// Any host that is dialled marks the slot. A holder gives it up if, after a grace period, nothing has begun.
func (r *run) watchProvisioning(ctx context.Context) (stop func()) {
	join, isRKE1 := r.method().(*rke1.Join)
	if !isRKE1 || !r.Settings.Lease.Enabled() {
		return func() {}
	}
	store, err := openLeases(r.Settings, r.server)
	if err != nil {
		r.Log.Warn(err)
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	done, started := make(chan struct{}), time.Now()
	holding, holder := r.state.Join.EtcdSlot != "", r.leaseRequest().Holder
	go func() {
		defer close(done)
		// This ends with the run, which has the deadline.
		_ = r.pollPace().Do(ctx, func() error {
			dialled, err := join.Dialled(ctx)
			if dialled {
				// No refusal is final here: an API server that has just started denies everyone for a while.
				if err := store.MarkProvisioning(ctx, r.clusterID); err != nil {
					r.Log.Debugf("marking the etcd slot: %v", err)
					return errors.New("not marked yet")
				}
				return nil
			}
			if err != nil || !holding || time.Since(started) < 2*r.Settings.SettleTime {
				return errors.New("not dialled yet")
			}
			if provisioned, err := join.Provisioned(ctx); provisioned || err != nil {
				holding = !provisioned
			} else if err := store.YieldEtcd(ctx, r.clusterID, holder); err == nil {
				r.Log.Info("the cluster is still waiting for its roles, so the next etcd host may register")
				holding = false
			} else {
				holding = !errors.Is(err, lease.ErrProvisioning)
			}
			return errors.New("not dialled yet")
		})
	}()
	return func() { cancel(); <-done }
}

// awaitEtcdMember keeps the slot until this host's member runs and the cluster exists, so that the next is not added to
// one that is half built. The member is healthy by then: RKE starts a host's kubelet only after checking that.
func (r *run) awaitEtcdMember(ctx context.Context) error {
	join, isRKE1 := r.method().(*rke1.Join)
	if !isRKE1 || r.state.Join.EtcdSlot == "" {
		return nil
	}
	return r.pollPace().Do(ctx, func() error {
		if !join.EtcdRunning(ctx) {
			return r.notYet("the etcd container to run")
		}
		if provisioned, err := join.Provisioned(ctx); !provisioned {
			return errors.Join(r.notYet("the cluster's first provisioning to end"), err)
		}
		return nil
	})
}
