package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

// etcdTurn implements registration.EtcdTurn with the cluster's lock and the store's etcd slot.
type etcdTurn struct {
	slots Slots
	node  string
	// cluster is nil without an API token. The host then takes only what its lease store reaches, if it has one.
	cluster *rancher.Cluster
	isSelf  func(rancher.Node) bool
	// lock is nil before Take and after Drop.
	lock *lock
}

// EtcdTurn returns a node's turn at adding its etcd member, which is not taken yet.
func (c Slots) EtcdTurn(o registration.Options) registration.EtcdTurn {
	return &etcdTurn{slots: c, node: o.Node.Name, cluster: o.Cluster, isSelf: o.IsSelf}
}

var etcdReady = retry.Wait{
	Reason: "etcd-not-ready", What: "the cluster's etcd to be ready for a change",
	Remedy: "Mend or remove the etcd nodes that are not healthy, then run nodegate again.",
}

// Take returns once the host is the only one to change the cluster's members, and etcd would accept it.
// It holds no lock while it waits, because the node that is in the way may need the lock in order to go.
func (t *etcdTurn) Take(ctx context.Context, slot string) (ordered bool, err error) {
	l := &lock{Access: t.slots.Access, me: t.slots.holder(t.node)}
	l.me.Verb = lease.Join
	if join := t.slots.Ledger.Join(); join != nil && join.Registered {
		l.me.Machine = state.MachineName(join)
	}
	last, unchanged := retry.Wait{}, retry.Patience{Limit: l.Timing().NoticeSilence}
	err = pollAt(ctx, l.Timing().Asking(), etcdReady, func() error {
		if wait := l.stillBlocked(ctx); wait != nil {
			unchanged.Reset()
			return wait
		}
		err := t.tryUntilSettled(ctx, l, slot)
		wait, isWait := errors.AsType[retry.Wait](err)
		if wait != last {
			unchanged.Reset()
		}
		if last = wait; isWait && t.cluster != nil && unchanged.Lasted() {
			// Each try is a whole look at the cluster, so a wait that does not change has few.
			return retry.Later(err, (lookRequests-1)*l.Timing().Ask)
		}
		return err
	})
	if err != nil {
		l.close(ctx)
		return false, err
	}
	t.lock = l
	return t.locks() != Locks{}, nil
}

// tryUntilSettled tries again for as long as a try changes which Leases the host has.
func (t *etcdTurn) tryUntilSettled(ctx context.Context, l *lock, slot string) error {
	for {
		isNew, err := t.try(ctx, l, slot)
		if reason := fault.ReasonOf(err); fault.Final(err) && (reason == reasonLockDenied || reason == reasonLockUnreachable) {
			l.giveUpClusterLock(err)
		} else if err != nil || !isNew {
			return err
		}
	}
}

// try looks at the cluster once, and takes the lock if the host may go in.
func (t *etcdTurn) try(ctx context.Context, l *lock, slot string) (isNew bool, err error) {
	c, want := claimant{me: l.me}, Locks{Slot: slot}
	var inTheWay error
	if t.cluster == nil {
		want.ClusterID = l.homeID(slot)
	} else {
		seen, err := (&Cluster{Access: l.Access, Info: t.cluster}).Look(ctx)
		if err != nil {
			return false, err
		}
		c.seen = &seen
		// A new cluster has no API until its first control plane is up, and until then no node can be healthy.
		if seen.serving() {
			want.ClusterID, inTheWay = t.cluster.ID, seen.etcdTakesMember(t.isSelf)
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

// stillBlocked returns the wait for a holder that was in the way at the last try, and is still renewing its claim. Nothing in the
// cluster can free such a claim, so one request does in place of a look.
func (l *lock) stillBlocked(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.parts {
		if p.standing != blocked || p.claim.Holder == (lease.Holder{}) {
			continue
		}
		claim, err := p.mutex.Read(ctx)
		if err == nil && claim.Holder == p.claim.Holder && claim.Silence < l.Settings.Lease.Duration {
			return p.wait()
		}
		break
	}
	return nil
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

// locks names the Leases that Pin pins.
func (t *etcdTurn) locks() (held Locks) {
	if t.lock == nil {
		return held
	}
	held = t.lock.covered
	if !slices.ContainsFunc(t.lock.parts, func(p *part) bool { return !p.inStore }) {
		held.ClusterID = ""
	}
	return held
}

// Pin writes the ledger first, so that a later run always knows of a pinned Lease.
func (t *etcdTurn) Pin(ctx context.Context) error {
	held := t.locks()
	if held == (Locks{}) {
		return nil
	}
	saved := t.slots.Ledger.Join()
	if err := t.slots.Ledger.SetLocks(cmp.Or(held.Slot, saved.EtcdSlot), cmp.Or(held.ClusterID, saved.ClusterLock)); err != nil {
		return err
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

func (t *etcdTurn) Drop(ctx context.Context) {
	if t.lock != nil {
		t.lock.drop(ctx)
		t.lock = nil
	}
}

func (t *etcdTurn) Pinned() bool                      { return t.slots.HoldsEtcd() }
func (t *etcdTurn) Release(ctx context.Context) error { return t.slots.ReleaseEtcd(ctx) }

func (t *etcdTurn) MarkProvisioning(ctx context.Context, slot string) error {
	store, err := t.slots.Store(ctx)
	if err != nil {
		return err
	}
	return store.EtcdSlot(slot).MarkProvisioning(ctx)
}

func (t *etcdTurn) Yield(ctx context.Context, slot string) error {
	store, err := t.slots.Store(ctx)
	if err != nil {
		return err
	}
	return store.EtcdSlot(slot).Yield(ctx, t.slots.Ledger.ID())
}

// Release frees those of the Leases that a host holds. It returns the ones that it could not free, or has no credential for.
func (a Access) Release(ctx context.Context, held Locks, holder lease.Holder) (kept Locks, err error) {
	l := &lock{Access: a, me: holder}
	opening, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	unopened := l.cover(opening, held)
	kept, err = l.free(ctx, func(claim lease.Claim) bool { return claim.Holder.Host == holder.Host })
	if held.Slot != "" && l.covered.Slot == "" {
		if kept.Slot = held.Slot; unopened != nil && KeepsEtcdSlots(a.Settings) {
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

// etcdTakesMember returns a retry.Wait while a member is down, in maintenance or being changed, since etcd would refuse a new one.
// A pending Machine is not in the way, since it is itself waiting for its turn.
func (s Snapshot) etcdTakesMember(isSelf func(rancher.Node) bool) error {
	for _, n := range s.Nodes.With(role.Etcd) {
		if isSelf(n) || n.Pending() && n.Machine != "" {
			continue
		}
		m := s.member(n)
		if m.InMaintenance {
			return awaitMaintenance(m.Name)
		}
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
