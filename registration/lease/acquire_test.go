package lease

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/kit"
)

const term = 15 * time.Second

func asking(holder string) Request {
	return Request{Holder: holder, Duration: term, StoreTimeout: time.Minute}
}

// take returns a slot that a new host has acquired, and that host's connection.
func take(t *testing.T, m *memory, r Request) (*Slot, *link) {
	t.Helper()
	store := m.connect()
	slot, err := store.Acquire(t.Context(), r)
	kit.Must(t, err)
	t.Cleanup(slot.stop)
	return slot, store
}

// wantKeptWaiting requires that a new host gets no slot for an hour. It returns the last wait that the host reported.
func wantKeptWaiting(t *testing.T, m *memory, r Request) (wait string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	store := m.connect()
	slot, _ := store.Acquire(retry.Listen(ctx, func(reason fault.Reason, what string) { wait = string(reason) + ": " + what }), r)
	if slot != nil {
		slot.stop()
		t.Fatalf("%s got a slot that another host holds", r.Holder)
	}
	if ctx.Err() == nil {
		t.Fatalf("%s stopped waiting early", r.Holder)
	}
	return wait
}

func TestARenewedSlotIsNeverTakenOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory(1)
		first, _ := take(t, m, asking("first/1"))
		kit.Contains(t, wantKeptWaiting(t, m, asking("second/2")), "registration-slot: a registration slot (held by first)")
		if !first.Held() {
			t.Error("the holder lost a slot that it kept renewing")
		}
	})
}

func TestACutOffHolderStopsBeforeItIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory(1)
		first, store := take(t, m, asking("first/1"))
		store.fail(status(http.StatusBadGateway))
		cut := time.Now()
		take(t, m, asking("second/2"))
		if waited := time.Since(cut); waited < term || waited > 3*term || first.Held() {
			t.Errorf("want a takeover one to three terms after the holder stood down; it came after %s, and held=%t", waited, first.Held())
		}
		store.fail(nil)
		kit.Must(t, first.Release(t.Context()))
		if holder := holderOf(m.current[slotNames(1)[0]]); holder != "second/2" {
			t.Errorf("a late release changed the holder to %q", holder)
		}
	})
}

func TestAClaimWithNoAnswerTakesOneSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory(10)
		store := m.connect()
		store.loseReply = true
		slot, err := store.Acquire(t.Context(), asking("node/1"))
		kit.Must(t, err)
		kit.Must(t, slot.Release(t.Context()))
		for name, l := range m.current {
			if holderOf(l) != "" {
				t.Errorf("%s is still held", name)
			}
		}
	})
}

func TestAFailingStoreEndsTheWait(t *testing.T) {
	for name, c := range map[string]struct {
		failure     error
		reason      fault.Reason
		after       time.Duration
		maxRequests int
	}{
		"down":       {status(http.StatusBadGateway), "lease-store-unreachable", time.Minute, 70},
		"overloaded": {status(http.StatusTooManyRequests), "lease-store-unreachable", time.Minute, 25},
		"denying":    {fault.Rejected.New("lease-store-denied", "%w", status(http.StatusForbidden)), "lease-store-denied", DenialLimit, 30},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := newMemory(1).connect()
				store.fail(c.failure)
				started := time.Now()
				_, err := store.Acquire(t.Context(), asking("node/1"))
				took := time.Since(started)
				if fault.ReasonOf(err) != c.reason || took < c.after || took > c.after+term || store.requests > c.maxRequests {
					t.Errorf("want %s after %s and at most %d requests; got %v after %s and %d",
						c.reason, c.after, c.maxRequests, err, took, store.requests)
				}
			})
		})
	}
}

func TestACrowdNeverExceedsTheSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory(5)
		var mu sync.Mutex
		var held, peak, served int
		note := func(change int) {
			mu.Lock()
			defer mu.Unlock()
			held += change
			peak, served = max(peak, held), served+max(0, change)
		}
		var hosts sync.WaitGroup
		for i := range 100 {
			hosts.Go(func() {
				store := m.connect()
				slot, err := store.Acquire(t.Context(), asking(fmt.Sprint("node/", i)))
				if err != nil {
					t.Error(err)
					return
				}
				note(+1)
				time.Sleep(term + time.Second)
				note(-1)
				if err := slot.Release(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		hosts.Wait()
		if peak != 5 || served != 100 {
			t.Errorf("want 100 hosts served, 5 at a time; got %d, %d at a time", served, peak)
		}
	})
}

// The clock here is simulated and the store answers at once, so all lost time is a slot that stood free while hosts waited.
func TestSlotsSeldomStandIdle(t *testing.T) {
	const hosts, slots, hold, rounds = 100, 10, 220 * time.Millisecond, 10
	var total time.Duration
	for range rounds {
		synctest.Test(t, func(t *testing.T) {
			m, started := newMemory(slots), time.Now()
			var crowd sync.WaitGroup
			for i := range hosts {
				crowd.Go(func() {
					slot, err := m.connect().Acquire(t.Context(), asking(fmt.Sprint("node/", i)))
					if err == nil {
						time.Sleep(hold)
						err = slot.Release(t.Context())
					}
					if err != nil {
						t.Error(err)
					}
				})
			}
			crowd.Wait()
			total += time.Since(started)
		})
	}
	if ideal, took := hold*hosts/slots, total/rounds; took > ideal*3/2 {
		t.Errorf("the hosts took %s, and the ideal is %s", took, ideal)
	}
}
