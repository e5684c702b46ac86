package main

import (
	"context"
	"errors"
	"fmt"
	"io"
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
	// Writes is known only on the simulator.
	Writes *writes `json:"writes,omitempty"`
}

// writes is the load on the server's write queue.
type writes struct {
	// PerHost counts the node controller's writes too, and the updates that lost to another write.
	PerHost float64 `json:"perHost"`
	// Lost counts those updates, and LostByAgents the ones that Rancher's connect-only agent sent.
	Lost         int `json:"lost"`
	LostByAgents int `json:"lostByAgents"`
	// FirstAfterSeconds is when the first write arrived. Until then the hosts were running their checks on this machine's cores.
	FirstAfterSeconds float64 `json:"firstAfterSeconds"`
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
	// writes returns nil if the server does not count them.
	writes(started time.Time, hosts int) *writes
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
	if r.Defaults, err = b.burst(ctx, s, []string{}); err != nil {
		return fmt.Errorf("nodegate: %w", err)
	}
	r.Nodegate, err = b.burst(ctx, s, []string{"NODEGATE_JITTER=0"})
	return err
}

func (r report) printBursts(w io.Writer) {
	fmt.Fprintf(w, "\n%d hosts, %s\trefused\tdropped\tseconds\ttimes as fast\tfirst write after\twrites a host\tlost\tof them by agents\n", r.Hosts, r.Server)
	names := []string{"stock", "nodegate, defaults", "nodegate, no jitter"}
	for i, b := range []*burst{r.Stock, r.Defaults, r.Nodegate} {
		fmt.Fprintf(w, "%s\t%d\t%d\t%.2f\t%.1f", names[i], b.Refused, b.Dropped, b.Seconds, r.Stock.Seconds/b.Seconds)
		if q := b.Writes; q != nil {
			fmt.Fprintf(w, "\t%.2f\t%.2f\t%d\t%d", q.FirstAfterSeconds, q.PerHost, q.Lost, q.LostByAgents)
		}
		fmt.Fprintln(w)
	}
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
	result.Writes = c.writes(started, b.hosts)
	return result, err
}

const allRoles = "etcd,controlplane,worker"
