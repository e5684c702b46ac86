package lease

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/progress"
	"github.com/nodegate/nodegate/internal/retry"
)

// Request asks for one slot.
type Request struct {
	// Holder names this host. Asking again under the same name finds the same slot.
	Holder string
	// EtcdOf asks for that cluster's etcd slot, in place of a registration slot.
	EtcdOf string
	// Duration is how long the slot outlives a holder that stops renewing.
	Duration time.Duration
	// StoreTimeout is how long the store may stay out of reach.
	StoreTimeout time.Duration
	Waiting      progress.Func
}

// Each waiter follows one slot, so that the store does not send every change to every host. A slot's waiters see it come
// free at the same moment, and hesitate within a window, which grows with every race that a waiter loses.
const (
	firstWindow = 220 * time.Millisecond
	lastWindow  = 440 * time.Millisecond
)

// hesitation is nearly always late in the window. The earliest of any number of waiters, up to about
// e^7, is then well ahead of the next, so the rest learn from the watch that the slot is gone without asking.
func hesitation(window time.Duration) time.Duration {
	return time.Duration(float64(window) * max(0, 1-rand.ExpFloat64()/7))
}

// sighting is a slot, and when this process first saw that version of it.
type sighting struct {
	lease *coordination.Lease
	since time.Time
}

// free uses only this process's monotonic clock, because wall clocks at first boot cannot be compared.
func (s *sighting) free() bool {
	return holderOf(s.lease) == "" || !pinned(s.lease) && time.Since(s.since) >= durationOf(s.lease)
}

type waiter struct {
	Request
	store *Store
	slots map[string]*sighting
	// patience is how long one slot is followed before the others are looked at again.
	window, patience time.Duration
	reached          time.Time
	// alone is set when the last watch showed no other host taking the slot, so the store is merely slow.
	alone bool
}

// Acquire waits for a slot for as long as the store answers and ctx lasts.
func (s *Store) Acquire(ctx context.Context, r Request) (slot *Slot, err error) {
	w := &waiter{Request: r, store: s, window: firstWindow, patience: r.Duration / 2, reached: time.Now()}
	// An API server that has just started denies everyone until it has read its roles.
	denied := retry.Patience{Limit: 15 * time.Second}
	err = retry.Policy{First: 100 * time.Millisecond, Max: 2 * time.Second}.Do(ctx, func() (err error) {
		for slot == nil && err == nil {
			if slot, err = w.round(ctx); err == nil {
				denied.Reset()
			}
		}
		if hasStatus(err, http.StatusUnauthorized) || hasStatus(err, http.StatusForbidden) {
			err = denied.After(err)
		} else {
			denied.Reset()
		}
		if hasStatus(err, http.StatusTooManyRequests) {
			// The store is there, and has a crowd to serve.
			w.alone = false
			_ = retry.Sleep(ctx, time.Second+rand.N(r.Duration/2))
		}
		if err != nil && !fault.Final(err) && ctx.Err() == nil && time.Since(w.reached) > r.StoreTimeout {
			return fault.New(fault.Timeout, "the lease store was out of reach for %s: %w", r.StoreTimeout, err).
				Fix("Check the store with: nodegate lease status")
		}
		return err
	})
	return slot, err
}

// round lists the slots, and takes or follows one. It starts with a read,
// so a write that got no answer in the round before is found here.
func (w *waiter) round(ctx context.Context) (*Slot, error) {
	asked := time.Now()
	version, err := w.look(ctx)
	took := time.Since(asked)
	if err != nil {
		w.Waiting("the lease store to answer")
		return nil, err
	}
	// A slow answer may mean a crowd, all of which saw the same slots free.
	crowded := !w.alone && took > firstWindow
	s := w.choose(!crowded)
	if holderOf(s.lease) == w.Holder || s.free() && !crowded {
		if slot, err := w.claim(ctx, s.lease); slot != nil || err != nil {
			return slot, err
		}
		s = w.choose(false)
	}
	w.reached = time.Now()
	if w.EtcdOf != "" {
		w.Waiting("the etcd slot" + w.holders())
	} else {
		w.Waiting("a registration slot" + w.holders())
	}
	return w.follow(ctx, s, version, min(3*took, w.patience/2))
}

func (w *waiter) look(ctx context.Context) (version string, err error) {
	selector, fromCache := registerSelector, ""
	if w.EtcdOf != "" {
		selector = nameSelector(etcdName(w.EtcdOf))
		if _, err := w.store.etcdLease(ctx, w.EtcdOf); err != nil {
			return "", err
		}
	} else if w.slots == nil {
		// From the API server's cache, since we have written nothing that it could lack.
		fromCache = "&resourceVersion=0"
	}
	list, err := w.store.list(ctx, selector+fromCache)
	if fromCache != "" && errors.Is(err, errNoSlots) {
		// It can lack slots that were made a moment ago.
		list, err = w.store.list(ctx, selector)
	}
	if err != nil {
		return "", err
	}
	before := w.slots
	w.slots = map[string]*sighting{}
	for i := range list.Items {
		l := &list.Items[i]
		w.slots[l.Name] = &sighting{lease: l, since: time.Now()}
		if old := before[l.Name]; old != nil && old.lease.ResourceVersion == l.ResourceVersion {
			w.slots[l.Name].since = old.since
		}
	}
	return list.ResourceVersion, nil
}

// choose gives our own slot if we have one, and otherwise any.
func (w *waiter) choose(preferFree bool) *sighting {
	all := slices.Collect(maps.Values(w.slots))
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	i := slices.IndexFunc(all, func(s *sighting) bool { return holderOf(s.lease) == w.Holder })
	if i < 0 && preferFree {
		i = slices.IndexFunc(all, (*sighting).free)
	}
	return all[max(0, i)]
}

// follow races for one slot each time that it comes free. It returns nothing when it is time to look at them all again.
// catchUp is how long the watch may take to show that a slot which was listed as free has been taken.
func (w *waiter) follow(ctx context.Context, s *sighting, version string, catchUp time.Duration) (*Slot, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changes, ended, selector := make(chan *coordination.Lease), make(chan error, 1), nameSelector(s.lease.Name)
	go func() { ended <- w.store.watch(ctx, selector, version, changes) }()

	var turn <-chan time.Time
	if s.free() {
		turn = time.After(hesitation(max(catchUp, w.window)))
	}
	// Holders renew all the time, so silence means a dead one, or a watch that has stalled.
	silence, elsewhere := time.After(w.Duration), time.After(w.patience+rand.N(w.patience))
	defer func() { w.reached = time.Now() }()
	w.alone = true
	for {
		select {
		case l := <-changes:
			w.alone = w.alone && holderOf(l) == holderOf(s.lease)
			s.lease, s.since, silence, turn = l, time.Now(), time.After(w.Duration), nil
			if s.free() {
				turn = time.After(hesitation(w.window))
			}
		case <-turn:
			if slot, err := w.claim(ctx, s.lease); slot != nil || err != nil {
				return slot, err
			}
			w.window = min(2*w.window, lastWindow)
		case err := <-ended:
			return nil, fmt.Errorf("watching the slots: %w", err)
		case <-silence:
			return nil, nil
		case <-elsewhere:
			w.patience = min(2*w.patience, time.Minute)
			return nil, nil
		}
	}
}

// claim writes our name into that version of a slot. Losing the race is no error.
func (w *waiter) claim(ctx context.Context, seen *coordination.Lease) (*Slot, error) {
	if pinned(seen) && holderOf(seen) == w.Holder {
		return w.store.hold(ctx, seen, never), nil
	}
	l, now, sent := seen.DeepCopy(), meta.NowMicro(), time.Now()
	l.Spec = coordination.LeaseSpec{
		HolderIdentity: &w.Holder, AcquireTime: &now, RenewTime: &now,
		LeaseDurationSeconds: new(int32(math.Ceil(w.Duration.Seconds()))),
	}
	l, err := w.store.update(ctx, l)
	if hasStatus(err, http.StatusConflict) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return w.store.hold(ctx, l, sent), nil
}

func (w *waiter) holders() string {
	var names []string
	for _, s := range w.slots {
		if name, _, _ := strings.Cut(holderOf(s.lease), "/"); name != "" {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	slices.Sort(names)
	return " (held by " + strings.Join(names[:min(len(names), 10)], ", ") + ")"
}
