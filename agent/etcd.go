package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

func (r *run) isEtcd() bool { return slices.Contains(r.node.Roles, "etcd") }

func (r *run) pollPace() retry.Policy {
	return retry.Policy{First: 100 * time.Millisecond, Max: min(r.Settings.SettleTime/3, 5*time.Second)}
}

// takeEtcdSlot returns once this host is the only one to change the cluster's etcd, and ready, which asks once, says that it may.
// With no lease configured it returns nil once ready. With one, it never goes on without the slot.
func (r *run) takeEtcdSlot(ctx context.Context, cluster string, ready func(context.Context) error) (*lease.Slot, error) {
	awaitReady := func() error { return r.pollPace().Do(ctx, func() error { return ready(ctx) }) }
	if !r.Settings.Lease.Enabled() {
		r.warnOnce("etcd joins are not ordered without a lease: change a running cluster's etcd and control-plane nodes one at a time")
		return nil, awaitReady()
	}
	store, err := openLeases(r.Settings, r.server)
	if err != nil {
		return nil, err
	}
	request := r.leaseRequest()
	request.EtcdOf = cluster
	for {
		slot, err := store.Acquire(ctx, request)
		// A holder that is resuming is itself the member that is not healthy yet.
		if err != nil || slot.Pinned() || ready(ctx) == nil && slot.Held() {
			return slot, err
		}
		// The node that we wait for may need the slot in order to leave.
		r.releaseSlot(ctx, slot)
		if err := awaitReady(); err != nil {
			return nil, err
		}
	}
}

// pin saves that the slot is ours before making that permanent, so that a later run knows to free it.
func (r *run) pin(ctx context.Context, slot *lease.Slot, cluster string) error {
	if slot == nil {
		return nil
	}
	if err := r.commit(func(s *state.State) { s.Join.EtcdSlot = cluster }); err != nil {
		return err
	}
	if err := slot.Pin(ctx); err != nil {
		return fault.New(fault.Timeout, "keeping the etcd slot: %w", err).Fix("Run nodegate again to resume.")
	}
	return nil
}

// dropUnpinned gives back a slot under which nothing was begun.
func (r *run) dropUnpinned(ctx context.Context, slot *lease.Slot) {
	if slot != nil && !slot.Pinned() {
		r.releaseSlot(ctx, slot)
	}
}

// releaseEtcdSlot frees the slot that the state says is ours, if any.
func (r *run) releaseEtcdSlot(ctx context.Context) error {
	join := r.state.Join
	if join == nil || join.EtcdSlot == "" || r.DryRun || r.cloned() || !r.Settings.Lease.Enabled() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.Settings.Lease.StoreTimeout)
	defer cancel()
	err := r.pollPace().Do(ctx, func() error {
		if r.Settings.Lease.Kubeconfig == "" {
			if err := r.connect(ctx); err != nil {
				return err
			}
		}
		store, err := openLeases(r.Settings, r.server)
		if err != nil {
			return err
		}
		return store.ReleaseEtcd(ctx, join.EtcdSlot, join.Node.Name+"/"+r.state.ID)
	})
	if err != nil {
		return fault.New(fault.Timeout, "the etcd slot could not be released, and other etcd hosts are waiting for it: %w", err).
			Fix("Run nodegate again, or: nodegate lease release " + join.Node.Name)
	}
	return r.commit(func(s *state.State) { s.Join.EtcdSlot = "" })
}

// etcdIsHealthy holds a new member back while an existing one is down, since etcd would refuse it.
func (r *run) etcdIsHealthy(ctx context.Context) error {
	if r.cluster == nil {
		return nil
	}
	_, others, err := r.findSelf(ctx)
	// While no control plane is up, no node can be healthy, so none counts.
	if err != nil || len(others.With("controlplane").Where(rancherapi.Node.Healthy)) == 0 {
		return err
	}
	if sick := others.InTheWay(); len(sick) > 0 {
		return r.notYet(fmt.Sprintf("the etcd node %s, which is %s, to be healthy or be removed", sick[0].Name(), sick[0].State))
	}
	return nil
}

// etcdGate is the system-agent method's way in: the slot is taken only once the host has a plan.
func (r *run) etcdGate(ctx context.Context, cluster string) error {
	// From Rancher 2.12 the plan is all that names the host's cluster, which a later run may have to ask Rancher's API for.
	if err := r.commit(func(s *state.State) { s.Join.ClusterName = cluster }); err != nil {
		return err
	}
	if !r.isEtcd() {
		return nil
	}
	if cluster == "" && r.Settings.Lease.Enabled() {
		return fault.New(fault.Rejected, "the plan Secret names no cluster, so there is no etcd slot to take").Fix("Please report this, with the Rancher version.")
	}
	slot, err := r.takeEtcdSlot(ctx, cluster, r.etcdIsHealthy)
	if err != nil {
		return err
	}
	defer r.dropUnpinned(ctx, slot)
	return r.pin(ctx, slot, cluster)
}
