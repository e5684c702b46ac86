package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/fleet"
)

// burst is how one new cluster fared. Seconds is until every host has its tunnel and its Docker info is stored.
type burst struct {
	Refused int     `json:"refused"`
	Dropped int     `json:"dropped"`
	Seconds float64 `json:"seconds"`
}

// joiner is a host with the nodegate that runs on it, or none if it joins the stock way.
type joiner struct {
	*fleet.Host
	roles    string
	nodegate *fleet.Process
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
	if r.Stock, err = b.burst(ctx, s); err != nil {
		return fmt.Errorf("stock: %w", err)
	}
	if r.Nodegate, err = b.burst(ctx, s, "join", "--debug", "--jitter", "0"); err != nil {
		return fmt.Errorf("nodegate: %w", err)
	}
	r.Defaults, err = b.burst(ctx, s, "join", "--debug")
	return err
}

func (b *bench) newJoiner(name, roles string) (*joiner, error) {
	h, err := fleet.NewHost(b.binary, b.dir, name)
	if err != nil {
		return nil, err
	}
	return &joiner{Host: h, roles: roles}, nil
}

func (j *joiner) start(command string, args ...string) {
	j.Env = append(j.Env, "NODEGATE_JOIN_COMMAND="+command, "NODEGATE_ROLES="+j.roles)
	j.nodegate = j.Start(args...)
}

func (j *joiner) close() {
	if j.nodegate != nil {
		j.nodegate.Stop(syscall.SIGKILL)
	}
	j.Close()
}

// await polls until done, and ends early if the host's nodegate fails.
func (j *joiner) await(ctx context.Context, done func() bool) error {
	for !done() {
		if j.nodegate != nil && strings.Contains(j.nodegate.Log(), " error ") {
			return fmt.Errorf("%s:\n%s", j.Name, j.nodegate.Log())
		}
		if err := retry.Sleep(ctx, 5*time.Millisecond); err != nil {
			return fmt.Errorf("waiting for %s: %w", j.Name, err)
		}
	}
	return nil
}

func (j *joiner) logged(text string) func() bool {
	return func() bool { return strings.Contains(j.nodegate.Log(), text) }
}

// burst joins every host with nodegate and these arguments, or with none the stock way.
func (b *bench) burst(ctx context.Context, s server, args ...string) (result *burst, err error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	hosts := make([]*joiner, b.hosts)
	for i := range hosts {
		roles := fleet.Roles(i)
		if b.hosts < 6 {
			roles = allRoles
		}
		if hosts[i], err = b.newJoiner(fmt.Sprintf("node-%04d", i), roles); err != nil {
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
			if args == nil {
				return h.JoinByHand(ctx, c.command(), h.roles)
			}
			h.start(c.command(), args...)
			return nil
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
