package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
)

const defaultSeed = 1

const explanation = `
The server is a simulator. It is set to refuse each stock agent's first handshake with a chance of 45%, which is the rate
that a real Rancher 2.4.5 showed with ten hosts at once. So the stock row illustrates that rate, and does not measure it.
A refused agent tries again after 10 s. If its host has the etcd or control-plane role, provisioning drops the host and
backs off for 30 s. The stock agents start in a fixed order, milliseconds apart, so -seed decides which are refused.

On RKE1, registered means that the host has a tunnel and its Docker info is stored. RKE2 has no such race; there, each
host must make one Machine and wait for its turn. The kubelets are stand-ins.
`

// way is one way of joining a host.
type way struct {
	name string
	join func(ctx context.Context, h *fleet.Host, command, roles string) error
	// version is empty for RKE1.
	version string
	// inOrder starts each host once the last has its record, so that the simulator's seed alone decides which hosts are refused.
	inOrder bool

	records             int
	stats               sim.Stats
	registered, healthy time.Duration
}

// stockWay pastes the join command on each host, with these variables for the agent.
func stockWay(env ...string) *way {
	return &way{name: "RKE1, stock agent", inOrder: true, join: func(ctx context.Context, h *fleet.Host, command, roles string) error {
		return h.JoinByHand(ctx, command, roles, env...)
	}}
}

func withNodegate(ctx context.Context, h *fleet.Host, command, roles string) error {
	h.Env = []string{"NODEGATE_JOIN_COMMAND=" + command}
	p := h.Start("join", "--roles", roles, "--timeout", "3m")
	defer context.AfterFunc(ctx, func() { p.Signal(syscall.SIGTERM) })()
	if result := p.Wait(); result.Code != 0 {
		return fmt.Errorf("%s: %s", h.Name, result)
	}
	return nil
}

// showRace joins many hosts at once, the stock way and with nodegate, and prints what each way cost.
func showRace(ctx context.Context, binary, dir string, hosts int, seed uint64) error {
	ways := []*way{
		stockWay(),
		{name: "RKE1, nodegate", join: withNodegate},
		{name: "RKE2, nodegate", join: withNodegate, version: "v1.30.4+rke2r1"},
	}
	for _, w := range ways {
		fmt.Printf("Joining %d hosts at once (%s)...\n", hosts, w.name)
		if err := w.measure(ctx, binary, dir, hosts, sim.Options{Seed: seed}); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\n\tHOSTS\tRECORDS\tREFUSED HANDSHAKES\tDROPPED HOSTS\tALL REGISTERED\tALL KUBELETS HEALTHY")
	for _, w := range ways {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%.1f s\t%.1f s\n", w.name, hosts, w.records, w.stats.Refused, len(w.stats.Dropped), w.registered.Seconds(), w.healthy.Seconds())
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if len(ways[0].stats.Dropped) == 0 {
		fmt.Println("\nThe stock agents were lucky with this seed: no etcd or control-plane host was refused, so none was dropped.")
	}
	_, err := io.WriteString(os.Stdout, explanation)
	return err
}

func (w *way) measure(ctx context.Context, binary, dir string, count int, o sim.Options) error {
	server, err := sim.Start(o)
	if err != nil {
		return err
	}
	defer server.Close()
	cluster := server.NewCluster()
	if w.version != "" {
		cluster = server.NewDistribution("demo", w.version)
	}
	hosts := make([]*fleet.Host, count)
	for i := range hosts {
		if hosts[i], err = fleet.NewHost(binary, dir, fmt.Sprintf("node-%02d", i)); err != nil {
			return err
		}
		defer hosts[i].Close()
	}

	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	started := time.Now()
	for i, h := range hosts {
		group.Go(func() error { return w.join(ctx, h, cluster.Command(""), fleet.Roles(i)) })
		for w.inOrder && len(cluster.Records()) <= i {
			if err := retry.Sleep(ctx, time.Millisecond); err != nil {
				return errors.Join(group.Wait(), err)
			}
		}
	}
	// until notes when a condition has come true for every host.
	until := func(took *time.Duration, holds func(*fleet.Host) bool) error {
		for _, h := range hosts {
			for !holds(h) {
				if err := retry.Sleep(ctx, 20*time.Millisecond); err != nil {
					return fmt.Errorf("waiting for %s: %w", h.Name, err)
				}
			}
		}
		*took = time.Since(started)
		return nil
	}
	group.Go(func() error {
		return until(&w.registered, func(h *fleet.Host) bool {
			return cluster.Registered(h.Name) ||
				slices.ContainsFunc(cluster.Machines(), func(m sim.Machine) bool { return m.NodeName == h.Name })
		})
	})
	group.Go(func() error {
		return until(&w.healthy, func(h *fleet.Host) bool { return h.KubeletCluster() == cluster.ID || cluster.Healthy(h.Name) })
	})
	err = group.Wait()
	w.stats, w.records = cluster.Stats(), len(cluster.Records())+len(cluster.Machines())
	return err
}
