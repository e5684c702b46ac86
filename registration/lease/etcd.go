package lease

import (
	"context"
	"errors"
	"math"
	"net/http"
	"time"

	coordination "k8s.io/api/coordination/v1"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodegate/nodegate/internal/retry"
)

// provisioningMark is an annotation that stays on a cluster's etcd slot once Rancher has dialled any host of the cluster.
const provisioningMark = "nodegate.io/provisioning-started"

// ClusterLock is the name of the Lease, in the namespace kube-system, by which a cluster orders changes to its own members.
const ClusterLock = "nodegate-etcd"

var writePace = retry.Policy{First: 50 * time.Millisecond, Max: time.Second, Within: 5 * time.Second}

func etcdName(cluster string) string { return ClusterLock + "-" + cluster }

// pinned reports whether a slot has a holder and no term, and therefore never expires.
func pinned(l *coordination.Lease) bool {
	return holderOf(l) != "" && l.Spec.LeaseDurationSeconds == nil
}

// Mutex is one Lease that orders the changes to a cluster's members. It only reads and writes. Who may take it, and when, is
// for package agent/cluster to say. A Mutex is not safe for concurrent use.
type Mutex struct {
	store leases
	name  string
	// seen is the version that was last read or written, and since is when this process first saw that version.
	seen  *coordination.Lease
	since time.Time
}

// EtcdSlot returns the etcd slot that a lease store keeps for a cluster.
func (s *Store) EtcdSlot(cluster string) *Mutex { return &Mutex{store: s, name: etcdName(cluster)} }

// Lock returns the lock of the cluster that InCluster was given.
func (s *Store) Lock() *Mutex { return &Mutex{store: s, name: ClusterLock} }

// CordonLock returns that cluster's second Lease, under which one run at a time closes a worker to pods.
func (s *Store) CordonLock() *Mutex { return &Mutex{store: s, name: "nodegate-cordon"} }

// Claim is what a Mutex shows.
type Claim struct {
	Holder Holder
	// Acquired is by the holder's own clock.
	Acquired time.Time
	// Pinned means that the claim has no term.
	Pinned bool
	// Free means that nobody holds the Lease, or that its holder's term has run out.
	Free bool
	// Silence is how long this process has seen the Lease unchanged. It is measured on the monotonic clock, because the wall
	// clocks of two machines cannot be compared.
	Silence time.Duration
}

// Read returns the present claim. It changes nothing, and takes a Lease that does not exist yet for a free one.
func (m *Mutex) Read(ctx context.Context) (Claim, error) {
	l, err := m.store.Get(ctx, m.name)
	if notFound(err) {
		l, err = &coordination.Lease{ObjectMeta: meta.ObjectMeta{Name: m.name, Labels: map[string]string{slotLabel: etcdSlot}}}, nil
	}
	if err != nil {
		return Claim{}, err
	}
	m.observe(l)
	free := (&observedSlot{lease: l, since: m.since}).free()
	return Claim{Holder: ParseHolder(holderOf(l)), Acquired: infoOf(l).Acquired, Pinned: pinned(l), Free: free, Silence: time.Since(m.since)}, nil
}

func (m *Mutex) observe(l *coordination.Lease) {
	if m.seen == nil || m.seen.ResourceVersion != l.ResourceVersion {
		m.since = time.Now()
	}
	m.seen = l
}

// ErrChanged is returned by Write if somebody else has written the Lease since it was read.
var ErrChanged = errors.New("the Lease was written by another run")

// Write makes a claim, or renews it, in place of the one that Read last returned. A term of zero pins the claim.
func (m *Mutex) Write(ctx context.Context, holder Holder, term time.Duration) error {
	return m.edit(ctx, func(l *coordination.Lease) {
		now := meta.NowMicro()
		if holderOf(l) != holder.String() {
			l.Spec = coordination.LeaseSpec{HolderIdentity: new(holder.String()), AcquireTime: &now}
		}
		l.Spec.RenewTime, l.Spec.LeaseDurationSeconds = &now, nil
		if term > 0 {
			l.Spec.LeaseDurationSeconds = new(int32(math.Ceil(term.Seconds())))
		}
	})
}

// edit writes a changed copy of the version that was last seen. Clusters come and go, so the first writer makes the Lease.
func (m *Mutex) edit(ctx context.Context, change func(*coordination.Lease)) error {
	next, write := m.seen.DeepCopy(), m.store.Update
	if change(next); next.ResourceVersion == "" {
		write = m.store.Create
	}
	written, err := write(ctx, next)
	if HasStatus(err, http.StatusConflict) {
		return ErrChanged
	}
	if err == nil {
		m.observe(written)
	}
	return err
}

// editIf changes the Lease if its claim fits. It reads the Lease afresh on each try, so it can be repeated.
func (m *Mutex) editIf(ctx context.Context, fits func(Claim) bool, change func(*coordination.Lease)) error {
	return writePace.Do(ctx, func() error {
		claim, err := m.Read(ctx)
		if err != nil || !fits(claim) {
			return err
		}
		return m.edit(ctx, change)
	})
}

// Free frees the Lease if it is held and its claim fits.
func (m *Mutex) Free(ctx context.Context, fits func(Claim) bool) error {
	held := func(claim Claim) bool { return claim.Holder != Holder{} && fits(claim) }
	return m.editIf(ctx, held, func(l *coordination.Lease) { l.Spec = coordination.LeaseSpec{} })
}

func (m *Mutex) marked() bool { return meta.HasAnnotation(m.seen.ObjectMeta, provisioningMark) }

// MarkProvisioning notes that Rancher has begun to build the cluster.
func (m *Mutex) MarkProvisioning(ctx context.Context) error {
	return m.editIf(ctx, func(Claim) bool { return !m.marked() }, func(l *coordination.Lease) {
		meta.SetMetaDataAnnotation(&l.ObjectMeta, provisioningMark, "true")
	})
}

// ErrProvisioning is returned by Yield when it keeps the slot.
var ErrProvisioning = errors.New("provisioning has started")

// Yield frees the Lease if that host holds it, unless provisioning has started. The check and the release are one write,
// so no host can mark the Lease in between.
func (m *Mutex) Yield(ctx context.Context, host string) error {
	err := m.Free(ctx, func(claim Claim) bool { return claim.Holder.Host == host && !m.marked() })
	if err == nil && m.marked() {
		return ErrProvisioning
	}
	return err
}
