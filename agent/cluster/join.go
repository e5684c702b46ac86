package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Entry describes an etcd host that is about to add its member.
type Entry struct {
	Holder lease.Holder
	// Slot is the name under which a lease store keeps the cluster's etcd slot.
	Slot string
	// Cluster is nil without an API token. The host then takes only the etcd slot, if it has a lease store.
	Cluster *rancher.Cluster
	// IsSelf picks the host out of the cluster's nodes.
	IsSelf func(rancher.Node) bool
}

// Turn is an etcd host's turn at adding its member.
type Turn struct{ lock *lock }

var etcdReady = retry.Wait{
	Reason: "etcd-not-ready", What: "the cluster's etcd to be ready for a change",
	Remedy: "Mend or remove the etcd nodes that are not healthy, then run nodegate again.",
}

// AwaitTurn returns once the host is the only one to change the cluster's members, and etcd would accept it.
// It holds no lock while it waits, because the node that is in the way may need the lock in order to go.
func (a Access) AwaitTurn(ctx context.Context, e Entry) (Turn, error) {
	l := &lock{Access: a, me: e.Holder}
	err := a.poll(ctx, etcdReady, func() error {
		for {
			isNew, err := e.try(ctx, l)
			if reason := fault.ReasonOf(err); fault.Final(err) && (reason == reasonLockDenied || reason == reasonLockUnreachable) {
				l.giveUpClusterLock(err)
			} else if err != nil || !isNew {
				return err
			}
		}
	})
	if err != nil {
		l.close(ctx)
		return Turn{}, err
	}
	return Turn{l}, nil
}

// try looks at the cluster once, and takes the lock if the host may go in.
func (e Entry) try(ctx context.Context, l *lock) (isNew bool, err error) {
	c, want := claimant{me: e.Holder}, Locks{Slot: e.Slot}
	var inTheWay error
	if e.Cluster != nil {
		seen, err := (&Cluster{Access: l.Access, Info: e.Cluster}).Look(ctx)
		if err != nil {
			return false, err
		}
		c.seen = &seen
		// A new cluster has no API until its first control plane is up, and until then no node can be healthy.
		if seen.serving() {
			want.ClusterID, inTheWay = e.Cluster.ID, seen.etcdTakesMember(e.IsSelf)
		}
	}
	if err := l.cover(ctx, want); err != nil {
		return false, err
	}
	// A host that has pinned its claim is resuming, and may itself be what the other members are waiting for.
	if inTheWay != nil && !l.isResuming(ctx) {
		l.drop(ctx)
		return false, inTheWay
	}
	return l.take(ctx, c)
}

// isResuming reports whether an earlier run on this host has pinned one of the Leases.
func (l *lock) isResuming(ctx context.Context) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.read(ctx, claimant{me: l.me}) == nil &&
		slices.ContainsFunc(l.parts, func(p *part) bool { return p.standing == inherited && p.claim.Pinned })
}

// giveUpClusterLock takes the cluster's own Lease out of the lock for good. Rancher's own command takes no lock, so a host
// that cannot have this one is no worse off without it.
func (l *lock) giveUpClusterLock(cause error) {
	l.Log.Warnf("joining without the cluster's lock: %v", cause)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.parts = slices.DeleteFunc(l.parts, func(p *part) bool { return !p.inStore })
}

// Locks names the Leases that Pin pins.
func (t Turn) Locks() (held Locks) {
	if t.lock == nil {
		return held
	}
	held = t.lock.covered
	if !slices.ContainsFunc(t.lock.parts, func(p *part) bool { return !p.inStore }) {
		held.ClusterID = ""
	}
	return held
}

// Pin keeps the turn until Release, whatever happens to the process. Call it just before the member is added.
func (t Turn) Pin(ctx context.Context) error {
	if t.lock == nil {
		return nil
	}
	notPinned := func(cause error) error {
		return fault.Timeout.New("etcd-slot-not-pinned", "keeping the etcd slot: %w", cause).Fix("Run nodegate again to resume.")
	}
	err := retry.Policy{First: 50 * time.Millisecond, Max: time.Second, Within: 5 * time.Second}.Do(ctx, func() error {
		err := t.lock.pin(ctx)
		if errors.Is(err, errLockLost) {
			return notPinned(err)
		}
		return err
	})
	switch {
	case err == nil, errors.Is(err, errLockLost):
		return err
	case ctx.Err() == nil && t.lock.slotIsPinned():
		t.lock.giveUpClusterLock(err)
		return nil
	}
	return notPinned(err)
}

// slotIsPinned reports whether the etcd slot is pinned, or the lock has none.
func (l *lock) slotIsPinned() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !slices.ContainsFunc(l.parts, func(p *part) bool { return p.inStore && (!p.claim.Pinned || p.claim.Holder != l.me) })
}

// Drop gives the turn back, unless it is pinned.
func (t Turn) Drop(ctx context.Context) {
	if t.lock != nil {
		t.lock.drop(ctx)
	}
}

// Release frees those of the Leases that a host holds. It returns the ones that it could not free, or has no credential for.
func (a Access) Release(ctx context.Context, held Locks, holder lease.Holder) (kept Locks, err error) {
	l := &lock{Access: a, me: holder}
	opening, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	unopened := l.cover(opening, held)
	kept, err = l.free(ctx, func(claim lease.Claim) bool { return claim.Holder.Host == holder.Host })
	if held.Slot != "" && l.covered.Slot == "" {
		if kept.Slot = held.Slot; unopened != nil && a.Settings.Lease.Enabled() {
			err = l.notReleased(unopened)
		}
	}
	if l.covered.ClusterID == "" {
		kept.ClusterID = held.ClusterID
	}
	return kept, err
}

// serving reports whether Rancher has a control-plane node as up.
func (s Snapshot) serving() bool {
	return slices.ContainsFunc(s.Nodes.With(role.ControlPlane), rancher.Node.Healthy)
}

// etcdTakesMember returns a retry.Wait while a member is down or is being changed, since etcd would refuse a new one.
// A pending Machine is not in the way, since it is itself waiting for its turn.
func (s Snapshot) etcdTakesMember(isSelf func(rancher.Node) bool) error {
	for _, n := range s.Nodes.With(role.Etcd) {
		if isSelf(n) || n.Pending() && n.Machine != "" {
			continue
		}
		m := s.member(n)
		if !n.Healthy() {
			m.Note = "is " + n.State
		} else if m.serves(role.Etcd) == No {
			m.Note = "is not well (" + m.Note + ")"
		} else {
			continue
		}
		return retry.Wait{Reason: etcdReady.Reason, What: fmt.Sprintf("the etcd node %s, which %s, to be healthy or be removed", m.Name, m.Note)}
	}
	return nil
}
