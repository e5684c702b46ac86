package lease

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodegate/nodegate/test/kit"
)

func read(t *testing.T, m *Mutex) Claim {
	t.Helper()
	claim, err := m.Read(t.Context())
	kit.Must(t, err)
	return claim
}

// claimed returns a cluster's etcd slot that a new run has written its claim into.
func claimed(t *testing.T, m *memory, cluster, holder string, term time.Duration) *Mutex {
	t.Helper()
	store := m.connect()
	slot := store.EtcdSlot(cluster)
	read(t, slot)
	kit.Must(t, slot.Write(t.Context(), ParseHolder(holder), term))
	return slot
}

func TestOnlyAClaimWithATermExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory(1)
		claimed(t, m, "pinned", "first/1", 0)
		claimed(t, m, "termed", "first/1", term)
		store := m.connect()
		pinned, termed := store.EtcdSlot("pinned"), store.EtcdSlot("termed")
		// The term runs from when this run first saw the claim, however old the claim is.
		time.Sleep(time.Hour)
		if read(t, pinned).Free || read(t, termed).Free {
			t.Fatal("a claim was free at first sight")
		}
		time.Sleep(term)
		if got := read(t, pinned); got.Free || !got.Pinned || got.Silence != term || !read(t, termed).Free {
			t.Errorf("after a term, the pinned claim is %+v and the other %+v", got, read(t, termed))
		}
	})
}

func TestOfTwoRunsThatSawAFreeLeaseOneGetsIt(t *testing.T) {
	store := newMemory(1).connect()
	for range 2 {
		// The first round has to make the Lease, and the second finds it.
		first, second := store.EtcdSlot("prod"), store.EtcdSlot("prod")
		read(t, first)
		read(t, second)
		kit.Must(t, first.Write(t.Context(), ParseHolder("first/1"), term))
		if err := second.Write(t.Context(), ParseHolder("second/2"), term); !errors.Is(err, ErrChanged) {
			t.Fatalf("want ErrChanged, got %v", err)
		}
		kit.Must(t, first.Free(t.Context(), func(Claim) bool { return true }))
	}
}

func TestASlotIsNotYieldedOnceProvisioningHasStarted(t *testing.T) {
	m := newMemory(1)
	slot := claimed(t, m, "c-1", "first/1/join", 0)
	if kit.Must(t, slot.Yield(t.Context(), "2")); read(t, slot).Free {
		t.Fatal("a host yielded another host's claim")
	}
	if kit.Must(t, slot.Yield(t.Context(), "1")); !read(t, slot).Free {
		t.Fatal("the holder could not yield")
	}
	slot = claimed(t, m, "c-1", "second/2/join", 0)
	kit.Must(t, slot.MarkProvisioning(t.Context()))
	if err := slot.Yield(t.Context(), "2"); !errors.Is(err, ErrProvisioning) || read(t, slot).Free {
		t.Fatalf("want ErrProvisioning and the slot kept, got %v", err)
	}
}

func TestHoldersOfEveryFormatAreRead(t *testing.T) {
	for stored, want := range map[string]Holder{
		"":                           {},
		"db-1/0a1b":                  {Node: "db-1", Host: "0a1b"},
		"db-1/remove":                {Node: "db-1", Verb: Remove},
		"db-1/0a1b/join":             {Node: "db-1", Host: "0a1b", Verb: Join},
		"db-1/0a1b/leave/custom-123": {Node: "db-1", Host: "0a1b", Verb: Leave, Machine: "custom-123"},
	} {
		if got := ParseHolder(stored); got != want || got.String() != stored {
			t.Errorf("%q is read as %+v, and written as %q", stored, got, got)
		}
	}
}
