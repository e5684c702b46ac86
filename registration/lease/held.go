package lease

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodegate/nodegate/internal/retry"
)

var errNotHeld = errors.New("the slot has another holder")

// Slot is a registration slot that this host holds. It is renewed until Release.
type Slot struct {
	store leases
	stop  context.CancelFunc
	done  chan struct{}
	// safeUntil is when the holder must stop starting things. It is nil once the slot is known to be lost.
	safeUntil atomic.Pointer[time.Time]
	// lease belongs to the renewer until done closes.
	lease *coordination.Lease
}

// hold starts to renew a slot that was claimed by a request sent at that time.
func hold(ctx context.Context, store leases, l *coordination.Lease, sent time.Time) *Slot {
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	slot := &Slot{store: store, stop: stop, done: make(chan struct{}), lease: l}
	duration := durationOf(l)
	// The slot counts as held for two thirds of its term from when the write was sent. So the holder stops before any
	// waiter, which counts a whole term from when it saw that write, takes over.
	extend := func(sent time.Time) { slot.safeUntil.Store(new(sent.Add(duration * 2 / 3))) }
	extend(sent)
	go func() {
		defer close(slot.done)
		for retry.Sleep(ctx, duration/4) == nil {
			sent := time.Now()
			attempt, cancel := context.WithTimeout(ctx, duration/2)
			renewed, err := change(attempt, store, slot.lease, func(spec *coordination.LeaseSpec) { spec.RenewTime = new(meta.NowMicro()) })
			cancel()
			if errors.Is(err, errNotHeld) {
				slot.safeUntil.Store(nil)
				return
			}
			if err == nil {
				slot.lease = renewed
				extend(sent)
			}
		}
	}()
	return slot
}

// Held reports whether it is still safe to start something under this slot.
func (s *Slot) Held() bool {
	until := s.safeUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// Release frees the slot, unless another host has it by now. It can be repeated.
func (s *Slot) Release(ctx context.Context) error {
	s.stop()
	<-s.done
	s.safeUntil.Store(nil)
	return free(ctx, s.store, s.lease)
}

func free(ctx context.Context, store leases, l *coordination.Lease) error {
	return writePace.Do(ctx, func() error {
		_, err := change(ctx, store, l, func(spec *coordination.LeaseSpec) { *spec = coordination.LeaseSpec{} })
		if errors.Is(err, errNotHeld) {
			return nil
		}
		return err
	})
}

// change edits a slot for as long as it has l's holder. A conflict may come from
// a write of ours whose answer was lost, so it reads back before giving up.
func change(ctx context.Context, store leases, l *coordination.Lease, edit func(*coordination.LeaseSpec)) (*coordination.Lease, error) {
	next := l.DeepCopy()
	edit(&next.Spec)
	written, err := store.Update(ctx, next)
	if HasStatus(err, http.StatusConflict) {
		next, err = store.Get(ctx, l.Name)
		if err == nil {
			if holderOf(next) != holderOf(l) {
				return nil, errNotHeld
			}
			edit(&next.Spec)
			written, err = store.Update(ctx, next)
		}
	}
	if HasStatus(err, http.StatusNotFound) {
		return nil, errNotHeld
	}
	return written, err
}
