package lease

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodegate/nodegate/internal/retry"
)

const (
	etcdSlot = "etcd"
	// provisioningMark stays on the Lease once Rancher has dialled any host of the cluster.
	provisioningMark = "nodegate.io/provisioning-started"
)

var writePace = retry.Policy{First: 50 * time.Millisecond, Max: time.Second, Within: 5 * time.Second}

func etcdName(cluster string) string { return "nodegate-etcd-" + cluster }

// pinned is a slot with a holder and no term, which therefore never expires.
func pinned(l *coordination.Lease) bool {
	return holderOf(l) != "" && l.Spec.LeaseDurationSeconds == nil
}

// etcdLease reads a cluster's slot. Clusters come and go, so the first host to need it makes it.
func (s *Store) etcdLease(ctx context.Context, cluster string) (*coordination.Lease, error) {
	l, err := s.get(ctx, etcdName(cluster))
	if !hasStatus(err, http.StatusNotFound) {
		return l, err
	}
	body, err := json.Marshal(coordination.Lease{
		TypeMeta:   meta.TypeMeta{APIVersion: coordination.SchemeGroupVersion.String(), Kind: "Lease"},
		ObjectMeta: meta.ObjectMeta{Name: etcdName(cluster), Labels: map[string]string{slotLabel: etcdSlot}},
	})
	if err != nil {
		return nil, err
	}
	if l, err = call[coordination.Lease](ctx, s, http.MethodPost, s.leases(), body); hasStatus(err, http.StatusConflict) {
		return s.get(ctx, etcdName(cluster))
	}
	return l, err
}

// Pin takes the term off the slot, because a half-added etcd member makes the next one dangerous.
// From then on only its holder, or an operator, frees it. It can be repeated.
func (s *Slot) Pin(ctx context.Context) error {
	s.stop()
	<-s.done
	if pinned(s.lease) {
		return nil
	}
	return writePace.Do(ctx, func() error {
		l, err := s.store.change(ctx, s.lease, func(spec *coordination.LeaseSpec) { spec.LeaseDurationSeconds = nil })
		if err == nil {
			s.lease = l
			s.safeUntil.Store(&never)
		}
		return err
	})
}

var never = time.Now().Add(100 * 365 * 24 * time.Hour)

// editEtcd changes a cluster's slot, reading it afresh on each try. edit returns false to leave it as it is.
func (s *Store) editEtcd(ctx context.Context, cluster string, edit func(*coordination.Lease) bool) error {
	return writePace.Do(ctx, func() error {
		l, err := s.etcdLease(ctx, cluster)
		if err == nil && edit(l) {
			_, err = s.update(ctx, l)
		}
		return err
	})
}

// MarkProvisioning notes that Rancher has begun to build the cluster.
func (s *Store) MarkProvisioning(ctx context.Context, cluster string) error {
	return s.editEtcd(ctx, cluster, func(l *coordination.Lease) bool {
		marked := meta.HasAnnotation(l.ObjectMeta, provisioningMark)
		meta.SetMetaDataAnnotation(&l.ObjectMeta, provisioningMark, "true")
		return !marked
	})
}

// ReleaseEtcd frees a cluster's slot if holder has it.
func (s *Store) ReleaseEtcd(ctx context.Context, cluster, holder string) error {
	return s.editEtcd(ctx, cluster, func(l *coordination.Lease) bool { return vacate(l, holder) })
}

// ErrProvisioning is why YieldEtcd keeps a slot.
var ErrProvisioning = errors.New("provisioning has started")

// YieldEtcd is ReleaseEtcd for a cluster that still waits for its roles. The mark is checked in the same write.
func (s *Store) YieldEtcd(ctx context.Context, cluster, holder string) error {
	var marked bool
	err := s.editEtcd(ctx, cluster, func(l *coordination.Lease) bool {
		marked = meta.HasAnnotation(l.ObjectMeta, provisioningMark)
		return !marked && vacate(l, holder)
	})
	if marked {
		return ErrProvisioning
	}
	return err
}

func vacate(l *coordination.Lease, holder string) bool {
	ours := holderOf(l) == holder
	l.Spec = coordination.LeaseSpec{}
	return ours
}
