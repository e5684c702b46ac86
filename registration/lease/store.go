// Package lease paces registrations and orders changes to etcd. It does so with slots, each of which is a Kubernetes Lease.
package lease

import (
	"context"
	"errors"
	"time"

	"github.com/nodegate/nodegate/registration/rancher"

	coordination "k8s.io/api/coordination/v1"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

// A Lease is a slot only if it has slotLabel, whose value is the kind of slot. The hosts' reports share the namespace.
const (
	slotLabel    = "nodegate.io/slot"
	registerSlot = "register"
	etcdSlot     = "etcd"
)

// leases is the part of the Kubernetes API that taking and keeping a slot needs.
type leases interface {
	Get(ctx context.Context, name string) (*coordination.Lease, error)
	List(ctx context.Context, options meta.ListOptions) (*coordination.LeaseList, error)
	Create(ctx context.Context, l *coordination.Lease) (*coordination.Lease, error)
	Update(ctx context.Context, l *coordination.Lease) (*coordination.Lease, error)
	Watch(ctx context.Context, options meta.ListOptions, changes chan<- *coordination.Lease) error
}

// Store is a namespace that holds slots.
type Store struct {
	leases    leases
	namespace string
	// client is the same as leases, with the further requests that setting up needs.
	client *Client
	// One of config and rancher is set. It says how the store is reached, which is how hosts will reach it too.
	config  *rest.Config
	rancher *rancher.Server
}

// FromKubeconfig uses the current context of a kubeconfig file.
func FromKubeconfig(path, namespace string) (*Store, error) {
	config, err := LoadKubeconfig(path)
	if err != nil {
		return nil, err
	}
	return fromConfig(config, namespace)
}

func fromConfig(config *rest.Config, namespace string) (*Store, error) {
	client, err := ClientFromConfig(config, namespace)
	if err != nil {
		return nil, err
	}
	return &Store{leases: client, client: client, namespace: namespace, config: config}, nil
}

// ThroughRancher uses Rancher's own cluster.
func ThroughRancher(server *rancher.Server, token secret.Value, namespace string) *Store {
	client := ClientThroughRancher(server.URL, Local, server.Transport, token, namespace)
	return &Store{leases: client, client: client, namespace: namespace, rancher: server}
}

func registrationSlots() meta.ListOptions {
	return meta.ListOptions{LabelSelector: slotLabel + "=" + registerSlot}
}

func allSlots() meta.ListOptions { return meta.ListOptions{LabelSelector: slotLabel} }

func slotNamed(name string) meta.ListOptions {
	return meta.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

var errNoSlots = errors.New("no slots")

// list returns the selected slots. It fails if there are none, since a host could then wait for ever.
func (s *Store) list(ctx context.Context, selection meta.ListOptions) (*coordination.LeaseList, error) {
	list, err := s.leases.List(ctx, selection)
	if err == nil && len(list.Items) == 0 {
		return nil, fault.Rejected.New("lease-no-slots", "the namespace %s has %w", s.namespace, errNoSlots).
			Fix("Create them with: nodegate lease init")
	}
	return list, err
}

// Try does what a joining host would, and changes nothing: it lists the slots, and has the store judge a claim of one.
// An etcd host must also be able to make its cluster's etcd slot.
func (s *Store) Try(ctx context.Context, etcd bool) error {
	list, err := s.list(ctx, registrationSlots())
	if err != nil {
		return err
	}
	slot := &list.Items[0]
	if err := s.client.Rehearse(ctx, slot); err != nil || !etcd {
		return err
	}
	return s.client.Rehearse(ctx, &coordination.Lease{ObjectMeta: meta.ObjectMeta{Name: slot.Name}})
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
