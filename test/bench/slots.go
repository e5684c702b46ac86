package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/test/internal/kube"
)

// queue is how a fleet got through the registration slots.
type queue struct {
	Seconds      float64 `json:"seconds"`
	IdealSeconds float64 `json:"idealSeconds"`
	// RequestsPerHost is by the API server's own count.
	RequestsPerHost    float64 `json:"requestsPerHost"`
	LongestWaitSeconds float64 `json:"longestWaitSeconds"`
	MostHeld           int     `json:"mostHeld"`
}

// hostStores sets up the slots, and gives each host a client with the least-privilege account.
func (b *bench) hostStores(ctx context.Context, api *kube.Cluster) (stores []*lease.Store, err error) {
	admin, err := lease.FromKubeconfig(api.Kubeconfig, "bench")
	if err != nil {
		return nil, err
	}
	token, err := admin.Init(ctx, b.slots)
	if err != nil {
		return nil, err
	}
	credentials, err := admin.Credentials(ctx, token)
	path := filepath.Join(b.dir, "host.kubeconfig")
	if err == nil {
		err = os.WriteFile(path, credentials, 0o600)
	}
	for err == nil && len(stores) < b.hosts {
		var store *lease.Store
		store, err = lease.FromKubeconfig(path, "bench")
		stores = append(stores, store)
	}
	return stores, err
}

func (b *bench) throughSlots(ctx context.Context, r *report) error {
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	api, err := kube.Launch(ctx, b.dir)
	if err != nil {
		return err
	}
	defer api.Close()
	stores, err := b.hostStores(ctx, api)
	if err != nil {
		return err
	}
	q := &queue{IdealSeconds: seconds(b.hold * time.Duration(b.hosts) / time.Duration(b.slots))}
	var mu sync.Mutex
	held, before, started := 0, api.LeaseRequests(ctx), time.Now()
	note := func(change int) {
		mu.Lock()
		defer mu.Unlock()
		if held += change; change > 0 {
			q.MostHeld, q.LongestWaitSeconds = max(q.MostHeld, held), seconds(time.Since(started))
		}
	}
	var group errgroup.Group
	for i, store := range stores {
		group.Go(func() error {
			slot, err := store.Acquire(ctx, lease.Request{Holder: fmt.Sprint("node-", i), Duration: 15 * time.Second, StoreTimeout: time.Minute})
			if err != nil {
				return err
			}
			note(+1)
			_ = retry.Sleep(ctx, b.hold)
			note(-1)
			return slot.Release(ctx)
		})
	}
	err = group.Wait()
	q.Seconds = seconds(time.Since(started))
	// A watch is counted once the server has seen it end.
	_ = retry.Sleep(ctx, time.Second)
	q.RequestsPerHost, r.Slots = float64(api.LeaseRequests(ctx)-before)/float64(b.hosts), q
	return err
}
