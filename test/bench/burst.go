package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodegate/nodegate/test/internal/fleet"
)

// burst is how one new cluster fared. Seconds is until every host has its tunnel and its Docker info is stored.
type burst struct {
	Refused int     `json:"refused"`
	Dropped int     `json:"dropped"`
	Seconds float64 `json:"seconds"`
}

// server makes a new cluster for each burst.
type server interface {
	newCluster(context.Context, []*joiner) (cluster, error)
	name() string
	close()
}

type cluster interface {
	command() string
	registered(*joiner) bool
	// tally may wait for the first provisioning.
	tally(context.Context) (refused, dropped int, err error)
	remove() error
}

func (b *bench) bursts(ctx context.Context, r *report) error {
	s, err := b.openServer()
	if err != nil {
		return err
	}
	defer s.close()
	r.Server = s.name()
	if r.Stock, err = b.burst(ctx, s, nil); err != nil {
		return fmt.Errorf("stock: %w", err)
	}
	if r.Nodegate, err = b.burst(ctx, s, []string{"NODEGATE_JITTER=0"}); err != nil {
		return fmt.Errorf("nodegate: %w", err)
	}
	r.Defaults, err = b.burst(ctx, s, []string{})
	return err
}

// burst joins every host with nodegate and these settings, or with nil the stock way.
func (b *bench) burst(ctx context.Context, s server, settings []string) (result *burst, err error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	// Real hosts do not queue for one disk.
	dir, err := os.MkdirTemp("/dev/shm", "ng")
	if err != nil {
		dir = b.dir
	} else {
		defer os.RemoveAll(dir)
	}
	hosts := make([]*joiner, b.hosts)
	for i := range hosts {
		roles := fleet.Roles(i)
		if b.hosts < 6 {
			roles = allRoles
		}
		if hosts[i], err = b.newJoiner(dir, fmt.Sprintf("node-%04d", i), roles); err != nil {
			return nil, err
		}
		hosts[i].StopSystemAgent()
		defer hosts[i].close()
	}
	c, err := s.newCluster(ctx, hosts)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.remove()) }()

	var group errgroup.Group
	started := time.Now()
	for _, h := range hosts {
		group.Go(func() error {
			if settings == nil {
				return h.JoinByHand(ctx, c.command(), h.roles)
			}
			if h.Env = settings; b.processes {
				h.start(c.command(), "join", "--debug")
				return nil
			}
			return h.startHere(ctx, c.command())
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, h := range hosts {
		if err := h.await(ctx, func() bool { return c.registered(h) }); err != nil {
			return nil, err
		}
	}
	result = &burst{Seconds: seconds(time.Since(started))}
	result.Refused, result.Dropped, err = c.tally(ctx)
	return result, err
}

const allRoles = "etcd,controlplane,worker"
