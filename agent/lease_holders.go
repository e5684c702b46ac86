package agent

import (
	"cmp"
	"context"
	"slices"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

// leases is what the lease commands can reach: the lease store, a cluster's own lock, or both.
type leases struct {
	// store is nil if none is configured, and lock is nil unless an API token has found the cluster.
	store *lease.Store
	lock  *lease.Mutex
	// cluster lists the names by which the cluster is known.
	cluster []string
	// unread says why the lock of a cluster that may exist is missing. The command goes on with the store, and then fails.
	unread error
}

// reachLeases opens what the settings name, and reads the cluster's lock. With a lease store it does without that lock if
// Rancher has no such cluster, because a slot is often released just because its cluster is gone.
func reachLeases(ctx context.Context, o Options, name string) (l leases, err error) {
	s := o.Settings
	access, lockOf := cluster.AccessFor(s, o.Log), cmp.Or(name, s.Cluster)
	reachesLock := lockOf != "" && cluster.NeedAPIToken(s) == nil
	if name != "" {
		l.cluster = []string{name}
	}
	if !s.Lease.Enabled() && !reachesLock {
		return l, errNoStore
	}
	if s.Lease.Enabled() {
		if l.store, err = access.Store(ctx); err != nil || !reachesLock {
			return l, err
		}
	}
	found, lock, err := readClusterLock(ctx, access, lockOf)
	if found != nil {
		l.cluster = append(l.cluster, found.Name, found.ID)
	}
	if err != nil && l.store != nil {
		if fault.ReasonOf(err) == "cluster-not-found" {
			o.Log.Warnf("the cluster's own lock is left out: %v", err)
		} else {
			l.unread = fault.Timeout.New("cluster-lock-unread", "the cluster's own lock could not be read: %w", err).
				Fix("The lease store's slots were dealt with. Run the command again once Rancher reaches the cluster.")
		}
		return l, nil
	}
	if err != nil {
		return l, err
	}
	if l.lock = lock; l.store == nil {
		l.store = storeInside(ctx, access, found)
	}
	return l, nil
}

// storeInside returns the store that a cluster has inside it, or nil if it shows no slots.
func storeInside(ctx context.Context, access cluster.Access, c *rancher.Cluster) *lease.Store {
	api, err := access.API(ctx)
	if err != nil {
		return nil
	}
	store, err := lease.Inside(api, c, access.Settings.Lease.Namespace)
	if err == nil {
		_, err = store.Status(ctx)
	}
	if err != nil {
		access.Log.Debugf("the cluster shows no lease store: %v", err)
		return nil
	}
	return store
}

func readClusterLock(ctx context.Context, access cluster.Access, name string) (*rancher.Cluster, *lease.Mutex, error) {
	api, err := access.API(ctx)
	if err != nil {
		return nil, nil, err
	}
	found, err := cluster.Find(ctx, api, name)
	if err != nil {
		return nil, nil, err
	}
	store, err := lease.InCluster(api.Server, api.Token, found.ID)
	if err != nil {
		return found, nil, err
	}
	lock := store.Lock()
	_, err = lock.Read(ctx)
	return found, lock, err
}

// ListLeases returns the slots of the lease store, and the lock of the named cluster.
func ListLeases(ctx context.Context, o Options, name string) (all []lease.Info, err error) {
	l, err := reachLeases(ctx, o, name)
	if err == nil && l.store != nil {
		all, err = l.store.Status(ctx)
	}
	if l.lock == nil {
		return all, cmp.Or(err, l.unread)
	}
	if err != nil {
		o.Log.Infof("the cluster's lock is held by %s", cmp.Or(l.lock.Info().Holder, "nobody"))
	}
	return append(all, l.lock.Info()), err
}

// Released lists the Leases that ReleaseLeases has freed. The list is empty, and not nil, if none was held.
type Released struct {
	Slots []lease.Info `json:"slots"`
}

// Unmet returns an error unless the Leases were read.
func (r *Released) Unmet() error { return fault.Unseen(r.Slots != nil, "the Leases are free") }

// ReleaseLeases frees Leases by their own name, their holder's or their node's, and returns those that were held.
// No names means every registration slot. If name is not empty, only that cluster's Leases are freed.
func ReleaseLeases(ctx context.Context, o Options, name string, names []string) (*Released, error) {
	l, err := reachLeases(ctx, o, name)
	if err != nil {
		return nil, err
	}
	var lock lease.Info
	if l.lock != nil {
		lock = l.lock.Info()
	}
	// The cluster's lock goes first, so that a lease store which is down does not keep it held.
	freed := []lease.Info{}
	if lock.Holder != "" && slices.ContainsFunc(names, lock.AnswersTo) {
		if err := l.lock.Free(ctx, func(claim lease.Claim) bool { return claim.Holder == lease.ParseHolder(lock.Holder) }); err != nil {
			return nil, err
		}
		o.Log.Infof("released the cluster's lock from %s", lock.Holder)
		freed = append(freed, lock)
	}
	slots, err := l.releaseSlots(ctx, names, lock)
	if err != nil {
		return nil, err
	}
	return &Released{append(freed, slots...)}, l.unread
}

// releaseSlots frees the store's slots of those names. A name that fits the cluster's lock need not fit a slot too.
func (l leases) releaseSlots(ctx context.Context, names []string, lock lease.Info) (freed []lease.Info, err error) {
	ofLock := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !lock.AnswersTo(name) })
	others := slices.DeleteFunc(slices.Clone(names), lock.AnswersTo)
	switch {
	case l.store == nil && len(names) == 0:
		return nil, errNoStore
	case l.store == nil && len(others) > 0:
		return nil, lease.Unknown(others[0])
	case l.store == nil:
		return nil, nil
	case len(others) > 0 || len(names) == 0:
		if freed, err = l.store.Free(ctx, l.cluster, others); err != nil {
			return freed, err
		}
	}
	for _, name := range slices.DeleteFunc(ofLock, func(name string) bool { return name == lock.Name }) {
		slots, err := l.store.Free(ctx, l.cluster, []string{name})
		if freed = append(freed, slots...); err != nil && fault.ReasonOf(err) != "lease-slot-unknown" {
			return freed, err
		}
	}
	return freed, nil
}
