package lease

import (
	"context"
	"errors"
	"net/http"
	"time"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodegate/nodegate/internal/leasestore"
	"github.com/nodegate/nodegate/internal/retry"
)

// provisioningMark is an annotation that stays on a cluster's etcd slot once Rancher has dialled any host of the cluster.
const provisioningMark = "nodegate.io/provisioning-started"

var writePace = retry.Policy{First: 50 * time.Millisecond, Max: time.Second, Within: 5 * time.Second}

func etcdName(cluster string) string { return "nodegate-etcd-" + cluster }

// pinned reports whether a slot has a holder and no term, and therefore never expires.
func pinned(l *coordination.Lease) bool {
	return holderOf(l) != "" && l.Spec.LeaseDurationSeconds == nil
}

// etcdLease reads a cluster's slot. Clusters come and go, so the first host to need it makes it.
func (s *Store) etcdLease(ctx context.Context, cluster string) (*coordination.Lease, error) {
	l, err := s.leases.Get(ctx, etcdName(cluster))
	if !leasestore.HasStatus(err, http.StatusNotFound) {
		return l, err
	}
	l, err = s.leases.Create(ctx, &coordination.Lease{
		ObjectMeta: meta.ObjectMeta{Name: etcdName(cluster), Labels: map[string]string{slotLabel: etcdSlot}},
	})
	if leasestore.HasStatus(err, http.StatusConflict) {
		return s.leases.Get(ctx, etcdName(cluster))
	}
	return l, err
}

// EtcdHolder returns the holder that has pinned a cluster's etcd slot, or "". It changes nothing.
func (s *Store) EtcdHolder(ctx context.Context, cluster string) (string, error) {
	l, err := s.leases.Get(ctx, etcdName(cluster))
	switch {
	case leasestore.HasStatus(err, http.StatusNotFound):
		return "", nil
	case err != nil || !pinned(l):
		return "", err
	}
	return holderOf(l), nil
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

// never is when a pinned slot stops being safe.
var never = time.Now().Add(100 * 365 * 24 * time.Hour)

// editEtcd changes a cluster's slot, reading it afresh on each try. edit returns false to leave it as it is.
func (s *Store) editEtcd(ctx context.Context, cluster string, edit func(*coordination.Lease) bool) error {
	return writePace.Do(ctx, func() error {
		l, err := s.etcdLease(ctx, cluster)
		if err == nil && edit(l) {
			_, err = s.leases.Update(ctx, l)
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

// ErrProvisioning is returned by YieldEtcd when it keeps the slot.
var ErrProvisioning = errors.New("provisioning has started")

// YieldEtcd is like ReleaseEtcd, but keeps the slot if provisioning has started. The check and the release are one write,
// so no host can mark the slot in between.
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

// vacate clears the slot in memory, and reports whether holder had it, which is when the change may be written.
func vacate(l *coordination.Lease, holder string) bool {
	ours := holderOf(l) == holder
	l.Spec = coordination.LeaseSpec{}
	return ours
}
