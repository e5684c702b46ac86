// Package slots holds this host's place in the lease store: a registration slot, which paces the server, and the turn at
// changing etcd, which keeps two members from being added or removed at once.
//
// With no lease store configured, every call succeeds without a slot, so callers need not ask whether there is one.
package slots

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/internal/ledger"
	"github.com/nodegate/nodegate/agent/internal/link"
	"github.com/nodegate/nodegate/registration/lease"
)

// releaseTimeout bounds the release of a slot that would expire anyway.
const releaseTimeout = 5 * time.Second

// Open returns the store that the settings name. It uses the link only for a store in Rancher's own cluster.
func Open(ctx context.Context, s config.Lease, rancher *link.Link) (*lease.Store, error) {
	if s.Kubeconfig != "" {
		return lease.FromKubeconfig(s.Kubeconfig, s.Namespace)
	}
	server, err := rancher.Server(ctx)
	if err != nil {
		return nil, err
	}
	return lease.ThroughRancher(server, s.Token, s.Namespace), nil
}

// Validate refuses a kubeconfig that cannot be used. It sends nothing.
func Validate(s config.Lease) error {
	if s.Kubeconfig == "" {
		return nil
	}
	_, err := lease.FromKubeconfig(s.Kubeconfig, s.Namespace)
	return err
}

// Client takes and releases slots for this host.
type Client struct {
	Settings *config.Settings
	Link     *link.Link
	Ledger   *ledger.Ledger
	Log      logrus.FieldLogger
}

// Enabled reports whether a lease store is configured.
func (c Client) Enabled() bool { return c.Settings.Lease.Enabled() }

func (c Client) open(ctx context.Context) (*lease.Store, error) {
	return Open(ctx, c.Settings.Lease, c.Link)
}

// holder is the name under which this host holds slots. Clones can share a node name, so it includes the host's ID.
func (c Client) holder(node string) string { return node + "/" + c.Ledger.ID() }

func (c Client) request(node string) lease.Request {
	l := c.Settings.Lease
	return lease.Request{Holder: c.holder(node), Duration: l.Duration, StoreTimeout: l.StoreTimeout}
}

// release gives a slot back. It also works after a stop signal, so that the next host need not wait for the slot to expire.
func (c Client) release(ctx context.Context, slot *lease.Slot) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	if err := slot.Release(ctx); err != nil {
		c.Log.Warnf("the slot could not be released, and will expire by itself: %v", err)
	}
}
