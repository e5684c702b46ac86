package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/lease"
)

// Locks names the Leases that order the changes to one cluster's members. An empty field stands for no Lease.
type Locks struct {
	// Slot is the name under which the lease store keeps the cluster's etcd slot. Hosts with no API token can take only that.
	Slot string
	// ClusterID names the cluster that holds its own lock.
	ClusterID string
}

// releaseTimeout bounds the release of a claim that would end by itself.
const releaseTimeout = 5 * time.Second

// part is one of the Leases of a lock.
type part struct {
	mutex *lease.Mutex
	// inStore is set for the etcd slot of a lease store, and not for the cluster's own lock.
	inStore bool
	// claim is what was last read, and standing is what this run made of it.
	claim    lease.Claim
	standing standing
	// accepted is the holder under which this run may act. It is empty until the run has the Lease.
	accepted                     lease.Holder
	over, stuck, failing, denied retry.Patience
}

// lock is a run's turn at changing a cluster's members. It takes all of its Leases or none, and never waits while it has
// one, so two runs cannot deadlock. Its claims have a term until pin, and are renewed for as long as the run lives.
type lock struct {
	Access
	me lease.Holder
	// patient makes the cluster's own lock wait through an outage of any length. A join goes on without it instead.
	patient bool
	// forCordon makes the lock use the cluster's Lease for cordons, which is never pinned, in place of the one for members.
	forCordon bool

	// mu guards the fields below, which the renewer uses too.
	mu    sync.Mutex
	parts []*part
	// covered says which Leases parts holds.
	covered   Locks
	stopRenew context.CancelFunc
}

// cover adds those of the Leases that the lock lacks. The etcd slot always comes first.
func (l *lock) cover(ctx context.Context, want Locks) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	newPart := func(mutex *lease.Mutex, inStore bool) *part {
		return &part{
			mutex: mutex, inStore: inStore, over: retry.Patience{Limit: l.Settings.Lease.Duration}, stuck: retry.Patience{Limit: l.Timing().StuckHolder},
			failing: retry.Patience{Limit: l.Settings.Lease.StoreTimeout}, denied: retry.Patience{Limit: min(lease.DenialLimit, l.Timing().Absence)},
		}
	}
	if want.Slot != "" && l.covered.Slot == "" && KeepsEtcdSlots(l.Settings) {
		store, err := l.Store(ctx)
		if err != nil {
			return err
		}
		slot := newPart(store.EtcdSlot(want.Slot), true)
		slot.denied.Limit = lease.DenialLimit
		l.parts, l.covered.Slot = append([]*part{slot}, l.parts...), want.Slot
	}
	if want.ClusterID != "" && l.covered.ClusterID == "" && l.reachesLock(want.ClusterID) {
		store, err := l.lockPlace(ctx, want.ClusterID)
		if err != nil {
			return err
		}
		mutex := store.Lock()
		if l.forCordon {
			mutex = store.CordonLock()
		}
		l.parts, l.covered.ClusterID = append(l.parts, newPart(mutex, false)), want.ClusterID
	}
	return nil
}

// read reads every Lease, and works out this run's standing with each.
func (l *lock) read(ctx context.Context, c claimant) error {
	for _, p := range l.parts {
		claim, err := p.mutex.Read(ctx)
		if err != nil {
			return l.explain(p, err)
		}
		if claim.Holder != p.claim.Holder {
			p.stuck.Reset()
		}
		w := watched{silent: claim.Silence >= l.Settings.Lease.Duration, stuck: p.stuck.Lasted()}
		p.claim, p.standing = claim, c.standing(claim, w)
		if p.standing != outlived {
			p.over.Reset()
		} else if p.over.Lasted() && w.silent {
			p.standing = vacant
		}
	}
	return nil
}

// take tries once to have every Lease. It returns a retry.Wait that names the holder if it cannot. If it can, isNew reports
// whether any Lease has changed hands since the last call. The caller's facts are then older than the lock, and must be read again.
func (l *lock) take(ctx context.Context, c claimant) (isNew bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if isNew, err = l.claimAll(ctx, c); err != nil {
		l.dropLocked(ctx)
	}
	return isNew, err
}

// takeOrDrop is take for the Leases that are wanted. If none is, it gives back what the lock has.
func (l *lock) takeOrDrop(ctx context.Context, want Locks, c claimant) (isNew bool, err error) {
	if want == (Locks{}) {
		l.drop(ctx)
		return false, nil
	}
	if err := l.cover(ctx, want); err != nil {
		return false, err
	}
	return l.take(ctx, c)
}

func (l *lock) claimAll(ctx context.Context, c claimant) (isNew bool, err error) {
	if err := l.read(ctx, c); err != nil {
		return false, err
	}
	for _, p := range l.parts {
		if p.standing == blocked || p.standing == outlived {
			p.failing.Reset()
			p.denied.Reset()
			return false, p.wait()
		}
	}
	for _, p := range l.parts {
		// A pinned claim keeps its holder until pin, so that a run which is refused leaves it as it found it.
		if p.standing == vacant || p.standing == inherited && !p.claim.Pinned && p.claim.Holder != l.me {
			if err := p.mutex.Write(ctx, l.me, l.Settings.Lease.Duration); err != nil {
				return false, l.explain(p, err)
			}
			p.claim, p.standing, isNew = lease.Claim{Holder: l.me}, inherited, true
		}
		isNew = isNew || p.accepted != p.claim.Holder
		p.accepted = p.claim.Holder
		p.failing.Reset()
		p.denied.Reset()
	}
	l.startRenewing(ctx)
	return isNew, nil
}

var errLockLost = errors.New("another run has had the lock meanwhile")

// pin confirms the claims with no term, because a half-made change makes the next one dangerous.
func (l *lock) pin(ctx context.Context) error { return l.confirm(ctx, 0) }

// confirm writes the claims again, with that term. Each write succeeds only if nobody else has had that Lease since take,
// so a caller that gets no error has judged the cluster under the lock.
func (l *lock) confirm(ctx context.Context, term time.Duration) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.parts {
		if p.standing == passed {
			continue
		}
		claim, err := p.mutex.Read(ctx)
		if err != nil {
			return err
		}
		if p.accepted == (lease.Holder{}) || claim.Holder != p.accepted && !(claim.Pinned && claim.Holder == l.me) {
			return errLockLost
		}
		if err := p.mutex.Write(ctx, l.me, term); err != nil {
			return err
		}
		p.accepted, p.claim = l.me, lease.Claim{Holder: l.me, Pinned: term == 0}
	}
	return nil
}

// startRenewing keeps this run's claims renewed until close, or until ctx ends. Pinned claims are renewed too, which shows
// other runs that this one is alive.
func (l *lock) startRenewing(ctx context.Context) {
	if l.stopRenew != nil || len(l.parts) == 0 {
		return
	}
	ctx, l.stopRenew = context.WithCancel(ctx)
	go func() {
		for retry.Sleep(ctx, l.Settings.Lease.Duration/4) == nil {
			l.renew(ctx)
		}
	}()
}

// renew ignores every error, since the next take or pin finds out whether a claim has been lost.
func (l *lock) renew(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.parts {
		if p.accepted != l.me {
			continue
		}
		term := l.Settings.Lease.Duration
		attempt, cancel := context.WithTimeout(ctx, term/2)
		switch claim, err := p.mutex.Read(attempt); {
		case err != nil:
		case claim.Holder != l.me:
			p.accepted = lease.Holder{}
		case claim.Pinned:
			_ = p.mutex.Write(attempt, l.me, 0)
		default:
			_ = p.mutex.Write(attempt, l.me, term)
		}
		cancel()
	}
}

// watchSilence reads the Leases and lets a term pass, so that the next read shows whether their holders still renew them.
// After any error no claim looks silent, which is the safe answer.
func (l *lock) watchSilence(ctx context.Context, which Locks) {
	if l.cover(ctx, which) != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.read(ctx, claimant{}) == nil {
		_ = retry.Sleep(ctx, l.Settings.Lease.Duration)
	}
}

// drop gives back the claims under which nothing was begun. It also works after a stop signal.
func (l *lock) drop(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dropLocked(ctx)
}

func (l *lock) dropLocked(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	for _, p := range l.parts {
		if p.claim.Holder == l.me && !p.claim.Pinned {
			if err := p.mutex.Free(ctx, func(claim lease.Claim) bool { return claim.Holder == l.me && !claim.Pinned }); err != nil {
				l.Log.Debugf("the claim was not given back, and will expire by itself: %v", err)
			}
			p.claim, p.accepted = lease.Claim{}, lease.Holder{}
		}
	}
}

// close drops what is not pinned, and stops renewing the rest. It can be repeated.
func (l *lock) close(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopRenew != nil {
		l.stopRenew()
	}
	l.dropLocked(ctx)
}

// free frees every Lease whose claim fits, pinned or not, and returns those that this host may still hold. It also works after
// a stop signal. Only the etcd slot is worth an error: a run that waits for the cluster's lock can see that the change is over.
func (l *lock) free(ctx context.Context, fits func(lease.Claim) bool) (kept Locks, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.parts {
		limit, stillOurs := releaseTimeout, false
		if p.inStore {
			limit = l.Settings.Lease.StoreTimeout
		}
		insisting, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
		failure := l.Timing().Polling().Do(insisting, func() error {
			return p.mutex.Free(insisting, func(claim lease.Claim) bool {
				stillOurs = claim.Holder.Host == l.me.Host && !fits(claim)
				return fits(claim)
			})
		})
		cancel()
		switch {
		case failure == nil && !stillOurs:
			p.claim, p.accepted = lease.Claim{}, lease.Holder{}
		case p.inStore:
			kept.Slot = l.covered.Slot
		default:
			kept.ClusterID = l.covered.ClusterID
		}
		if failure != nil && p.inStore {
			err = l.notReleased(failure)
		} else if failure != nil {
			l.Log.Warnf("the cluster's lock could not be released, so the next run that needs it will take it over: %v", failure)
		}
	}
	return kept, err
}
