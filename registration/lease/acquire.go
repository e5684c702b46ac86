package lease

import (
	"context"
	"errors"
	"fmt"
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

// Waiters see a slot come free at the same moment. Each hesitates for a random part of a window, which
// grows with every race it loses, so that most learn from the watch that the slot is gone without asking.
const (
	firstWindow = 20 * time.Millisecond
	lastWindow  = 2 * time.Second
)

// sighting is a slot, and when this process first saw that version of it.
type sighting struct {
	lease *coordination.Lease
	since time.Time
	// tried is set once we have raced for this version.
	tried bool
}

// freeIn is how long until the slot may be taken. It uses only this process's monotonic
// clock, because wall clocks at first boot cannot be compared.
func (s *sighting) freeIn() time.Duration {
	if holderOf(s.lease) == "" {
		return 0
	}
	if pinned(s.lease) {
		return math.MaxInt64
	}
	return max(0, durationOf(s.lease)-time.Since(s.since))
}

type waiter struct {
	Request
	store   *Store
	slots   map[string]*sighting
	window  time.Duration
	reached time.Time
}

// Acquire waits for a slot for as long as the store answers and ctx lasts.
func (s *Store) Acquire(ctx context.Context, r Request) (*Slot, error) {
	w := &waiter{Request: r, store: s, window: firstWindow, reached: time.Now()}
	var slot *Slot
	err := retry.Policy{First: 100 * time.Millisecond, Max: 2 * time.Second}.Do(ctx, func() (err error) {
		slot, err = w.round(ctx)
		if err != nil && !fault.Known(err) && ctx.Err() == nil && time.Since(w.reached) > r.StoreTimeout {
			return fault.New(fault.Timeout, "the lease store was out of reach for %s: %w", r.StoreTimeout, err).
				Fix("Check the store with: nodegate lease status")
		}
		return err
	})
	return slot, err
}

// round lists the slots and follows them until it has one. It starts with a read,
// so a write that got no answer in the round before is found here.
func (w *waiter) round(ctx context.Context) (*Slot, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	selector, what := registerSelector, "a registration slot"
	if w.EtcdOf != "" {
		selector, what = etcdSelector(w.EtcdOf), "the etcd slot"
		if _, err := w.store.etcdLease(ctx, w.EtcdOf); err != nil {
			w.Waiting("the lease store to answer")
			return nil, err
		}
	}
	list, err := w.store.list(ctx, selector)
	if err != nil {
		w.Waiting("the lease store to answer")
		return nil, err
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
	if slot, err := w.take(ctx); slot != nil || err != nil {
		return slot, err
	}
	w.reached = time.Now()
	w.Waiting(what + w.holders())

	changes, ended := make(chan *coordination.Lease), make(chan error, 1)
	go func() { ended <- w.store.watch(ctx, selector, list.ResourceVersion, changes) }()
	return w.follow(ctx, changes, ended)
}

func (w *waiter) follow(ctx context.Context, changes <-chan *coordination.Lease, ended <-chan error) (*Slot, error) {
	// Holders renew all the time, so a silent watch has stalled or has only dead holders to report.
	silence := time.NewTimer(w.Duration)
	defer silence.Stop()
	var turn <-chan time.Time
	hesitating := false
	for {
		wait := w.nextFree()
		if wait > 0 {
			turn, hesitating = time.After(wait), false
		} else if !hesitating {
			turn, hesitating = time.After(rand.N(w.window)), true
		}
		select {
		case l := <-changes:
			w.slots[l.Name], w.reached = &sighting{lease: l, since: time.Now()}, time.Now()
			silence.Reset(w.Duration)
		case <-turn:
			if hesitating {
				if slot, err := w.take(ctx); slot != nil || err != nil {
					return slot, err
				}
			}
			hesitating = false
		case err := <-ended:
			w.reached = time.Now()
			return nil, fmt.Errorf("watching the slots: %w", err)
		case <-silence.C:
			w.reached = time.Now()
			return nil, errors.New("every slot is held")
		}
	}
}

func (w *waiter) nextFree() time.Duration {
	next := time.Duration(math.MaxInt64)
	for _, s := range w.slots {
		if !s.tried {
			next = min(next, s.freeIn())
		}
	}
	return next
}

// take tries for one slot: our own if we have one, else any that is free. Losing the race is no error.
func (w *waiter) take(ctx context.Context) (*Slot, error) {
	var free []*sighting
	for _, s := range w.slots {
		if holderOf(s.lease) == w.Holder && !s.tried {
			free = []*sighting{s}
			break
		}
		if !s.tried && s.freeIn() == 0 {
			free = append(free, s)
		}
	}
	if len(free) == 0 {
		return nil, nil
	}
	s := free[rand.N(len(free))]
	s.tried = true
	if pinned(s.lease) {
		return w.store.hold(ctx, s.lease, never), nil
	}

	l, now, sent := s.lease.DeepCopy(), meta.NowMicro(), time.Now()
	l.Spec = coordination.LeaseSpec{
		HolderIdentity: &w.Holder, AcquireTime: &now, RenewTime: &now,
		LeaseDurationSeconds: new(int32(math.Ceil(w.Duration.Seconds()))),
	}
	l, err := w.store.update(ctx, l)
	if hasStatus(err, http.StatusConflict) {
		w.window = min(2*w.window, lastWindow)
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
