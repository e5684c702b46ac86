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
	"github.com/nodegate/nodegate/internal/retry"
)

// Request asks for one registration slot.
type Request struct {
	// Holder names this host. Asking again under the same name finds the same slot.
	Holder string
	// Duration is how long the slot outlives a holder that stops renewing.
	Duration time.Duration
	// StoreTimeout is how long the store may stay out of reach.
	StoreTimeout time.Duration
}

// slowList is the time from which a list of the slots suggests that a crowd is asking for them too.
const slowList = 220 * time.Millisecond

// DenialLimit is how long a denial must last before it is believed. An API server that has just started denies everyone
// until it has read its roles.
const DenialLimit = 15 * time.Second

// observedSlot is a slot, and when this process first saw that version of it.
type observedSlot struct {
	lease *coordination.Lease
	since time.Time
}

// free reports whether the slot has no holder, or one whose term has run out. The term is measured on this process's
// monotonic clock, because the wall clocks of hosts at first boot cannot be compared.
func (s *observedSlot) free() bool {
	return holderOf(s.lease) == "" || !pinned(s.lease) && time.Since(s.since) >= durationOf(s.lease)
}

// waiter is one host's attempt to get a slot. It watches only one, so that the store does not send every change to every host.
type waiter struct {
	Request
	store     leases
	namespace string
	slots     map[string]*observedSlot
	race      race
	// followFor is how long one slot is watched before all are listed again.
	followFor time.Duration
	// lastAnswer is when the store last answered.
	lastAnswer time.Time
}

// Acquire waits for a slot for as long as the store answers and ctx lasts.
func (s *Store) Acquire(ctx context.Context, r Request) (*Slot, error) {
	return acquire(ctx, s, s.Namespace, r)
}

func acquire(ctx context.Context, store leases, namespace string, r Request) (slot *Slot, err error) {
	w := &waiter{Request: r, store: store, namespace: namespace, race: briskRace, followFor: r.Duration / 2, lastAnswer: time.Now()}
	denied := retry.Patience{Limit: DenialLimit}
	err = retry.Policy{First: 100 * time.Millisecond, Max: 2 * time.Second}.Do(ctx, func() (err error) {
		for slot == nil && err == nil {
			slot, err = w.round(ctx)
			if !Denied(err) {
				denied.Reset()
			}
		}
		if Denied(err) {
			err = denied.After(err)
		}
		if HasStatus(err, http.StatusTooManyRequests) {
			// The store has a crowd to serve, so stay away for a random time. The next round notices if ctx has ended.
			_ = retry.Sleep(ctx, time.Second+rand.N(r.Duration/2))
		}
		if err != nil && !fault.Final(err) && ctx.Err() == nil && time.Since(w.lastAnswer) > r.StoreTimeout {
			return OutOfReach(r.StoreTimeout, err)
		}
		return err
	})
	return slot, err
}

// OutOfReach returns the error with which a host gives up on a lease store that has not answered for that long.
func OutOfReach(limit time.Duration, cause error) error {
	return fault.Timeout.New("lease-store-unreachable", "the lease store was out of reach for %s: %w", limit, cause).
		Fix("Check the store with: nodegate lease status")
}

// round lists the slots, and takes or follows one. It starts with a read,
// so a write that got no answer in the round before is found here.
func (w *waiter) round(ctx context.Context) (*Slot, error) {
	w.race.lot = 0
	asked, isFirst := time.Now(), w.slots == nil
	version, err := w.read(ctx)
	if err != nil {
		retry.Say(ctx, "lease-store-unreachable", "the lease store to answer")
		return nil, err
	}
	w.lastAnswer = time.Now()
	if took := time.Since(asked); isFirst && took > slowList {
		// A crowd has started together, and all of it saw the same slots free. Each host stays away for a random time, and then
		// looks again. Meanwhile the store is free to pass the slots on among the first to come back.
		w.race = carefulRace
		retry.Say(ctx, "registration-slot", "a registration slot")
		return nil, retry.Sleep(ctx, rand.N(min(6*took, w.Duration)))
	}
	s := w.choose(true)
	if holderOf(s.lease) == w.Holder || s.free() {
		if slot, err := w.claim(ctx, s.lease); slot != nil || err != nil {
			return slot, err
		}
		s = w.choose(false)
	}
	retry.Say(ctx, "registration-slot", "a registration slot"+w.holders())
	return w.follow(ctx, s, version)
}

// read lists the slots that the request may take, and returns the version from which to watch them.
func (w *waiter) read(ctx context.Context) (version string, err error) {
	selection := registrationSlots()
	if w.slots == nil {
		// The first list may come from the API server's cache, since this host has written nothing that the cache could lack.
		selection.ResourceVersion = "0"
	}
	list, err := listSlots(ctx, w.store, w.namespace, selection)
	if selection.ResourceVersion != "" && errors.Is(err, errNoSlots) {
		// The cache can lack slots that were made a moment ago.
		list, err = listSlots(ctx, w.store, w.namespace, registrationSlots())
	}
	if err != nil {
		return "", err
	}
	before := w.slots
	w.slots = map[string]*observedSlot{}
	for i := range list.Items {
		l := &list.Items[i]
		w.slots[l.Name] = &observedSlot{lease: l, since: time.Now()}
		if old := before[l.Name]; old != nil && old.lease.ResourceVersion == l.ResourceVersion {
			w.slots[l.Name].since = old.since
		}
	}
	return list.ResourceVersion, nil
}

// choose returns the slot that this host already holds, if any. Otherwise it picks one at random.
func (w *waiter) choose(preferFree bool) *observedSlot {
	all := slices.Collect(maps.Values(w.slots))
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	i := slices.IndexFunc(all, func(s *observedSlot) bool { return holderOf(s.lease) == w.Holder })
	if i < 0 && preferFree {
		i = slices.IndexFunc(all, (*observedSlot).free)
	}
	return all[max(0, i)]
}

// follow races for one slot each time that it comes free. It returns nothing when it is time to look at them all again.
func (w *waiter) follow(ctx context.Context, s *observedSlot, version string) (*Slot, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changes, ended := make(chan *coordination.Lease), make(chan error, 1)
	selection := slotNamed(s.lease.Name)
	selection.ResourceVersion = version
	go func() { ended <- w.store.Watch(ctx, selection, changes) }()

	var turn <-chan time.Time
	if s.free() {
		turn = time.After(w.race.enter())
	}
	// Holders renew all the time, so silence means a dead one, or a watch that has stalled.
	silence, elsewhere := time.After(w.Duration), time.After(w.followFor+rand.N(w.followFor))
	defer func() { w.lastAnswer = time.Now() }()
	for {
		select {
		case l := <-changes:
			changedHands := holderOf(l) != holderOf(s.lease)
			s.lease, s.since, silence, turn = l, time.Now(), time.After(w.Duration), nil
			if s.free() {
				turn = time.After(w.race.enter())
			} else if changedHands && w.race.lose(l) {
				return nil, nil
			}
		case <-turn:
			if slot, err := w.claim(ctx, s.lease); slot != nil || err != nil {
				return slot, err
			}
			w.race.tooLate()
		case err := <-ended:
			return nil, fmt.Errorf("watching the slots: %w", err)
		case <-silence:
			return nil, nil
		case <-elsewhere:
			w.followFor = min(2*w.followFor, time.Minute)
			return nil, nil
		}
	}
}

// claim writes this host's name into that version of a slot. It returns no slot and no error if another host was first.
func (w *waiter) claim(ctx context.Context, seen *coordination.Lease) (*Slot, error) {
	l, now, sent := seen.DeepCopy(), meta.NowMicro(), time.Now()
	l.Spec = coordination.LeaseSpec{
		HolderIdentity: &w.Holder, AcquireTime: &now, RenewTime: &now,
		LeaseDurationSeconds: new(int32(math.Ceil(w.Duration.Seconds()))),
	}
	w.race.sign(l)
	l, err := w.store.Update(ctx, l)
	if HasStatus(err, http.StatusConflict) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return hold(ctx, w.store, l, sent), nil
}

// holders names up to ten nodes that hold the slots, as the end of a status line.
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
