package lease

import (
	"context"
	"errors"
	"time"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/nodegate/nodegate/internal/fault"
)

// A Lease is a slot only if it has slotLabel, whose value is the kind of slot. The hosts' reports share the namespace.
const (
	slotLabel    = "nodegate.io/slot"
	registerSlot = "register"
	etcdSlot     = "etcd"
)

// leases is the part of a Store that taking and keeping a slot needs.
type leases interface {
	Get(ctx context.Context, name string) (*coordination.Lease, error)
	List(ctx context.Context, options meta.ListOptions) (*coordination.LeaseList, error)
	Create(ctx context.Context, l *coordination.Lease) (*coordination.Lease, error)
	Update(ctx context.Context, l *coordination.Lease) (*coordination.Lease, error)
	Watch(ctx context.Context, options meta.ListOptions, changes chan<- *coordination.Lease) error
}

func registrationSlots() meta.ListOptions {
	return meta.ListOptions{LabelSelector: slotLabel + "=" + registerSlot}
}

func allSlots() meta.ListOptions { return meta.ListOptions{LabelSelector: slotLabel} }

func slotNamed(name string) meta.ListOptions {
	return meta.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

var errNoSlots = errors.New("no slots")

// listSlots returns the selected slots. It fails if there are none, since a host could then wait for ever.
func listSlots(ctx context.Context, store leases, namespace string, selection meta.ListOptions) (*coordination.LeaseList, error) {
	list, err := store.List(ctx, selection)
	if err == nil && len(list.Items) == 0 {
		return nil, fault.Rejected.New("lease-no-slots", "the namespace %s has %w", namespace, errNoSlots).
			Fix("Create them with: nodegate lease init")
	}
	return list, err
}

// Try does what a joining host would, and changes nothing: it lists the slots, and has the store judge a claim of one.
// An etcd host must also be able to make its cluster's etcd slot.
func (s *Store) Try(ctx context.Context, etcd bool) error {
	list, err := listSlots(ctx, s, s.Namespace, registrationSlots())
	if err != nil {
		return err
	}
	slot := &list.Items[0]
	if err := s.rehearse(ctx, slot); err != nil || !etcd {
		return err
	}
	return s.rehearse(ctx, &coordination.Lease{ObjectMeta: meta.ObjectMeta{Name: slot.Name}})
}

func holderOf(l *coordination.Lease) string {
	if l.Spec.HolderIdentity == nil {
		return ""
	}
	return *l.Spec.HolderIdentity
}

func durationOf(l *coordination.Lease) time.Duration {
	if l.Spec.LeaseDurationSeconds == nil {
		return 0
	}
	return time.Duration(*l.Spec.LeaseDurationSeconds) * time.Second
}
