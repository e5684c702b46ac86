//go:build linux

package agent

import (
	"cmp"
	"context"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/agent/health"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/internal/fault"
)

// Health looks at this node now, and again while a check gets no answer. It only reads, and needs neither the join
// command nor an API token.
func Health(ctx context.Context, o Options) (*health.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, o.Settings.Timeout)
	defer cancel()
	node, err := health.Open(o.Settings)
	if err != nil {
		return nil, err
	}
	defer node.Close()
	return node.Await(ctx, o.patience()), nil
}

// WatchHealth looks at this node at each interval until ctx ends. It sends each result to the places that the settings name
// for reports, and gives it to show.
func WatchHealth(ctx context.Context, o Options, interval time.Duration, show func(*health.Report)) error {
	if interval < time.Second {
		return fault.Usage.New("bad-usage", "the interval must be at least 1s")
	}
	watcher := fleet.WatchReporter(o.Settings, o.Version, o.Log)
	defer watcher.Close()
	return health.Watch(ctx, o.Settings, interval, func(node health.Subject, look *health.Report) {
		show(look)
		watcher.Saw(look, node.Ledger)
	})
}

// Doctor explains why this node, or with an API token its cluster, is stuck. It only reads.
func Doctor(ctx context.Context, o Options) (*health.Diagnosis, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(o.Patience, 2*time.Minute))
	defer cancel()
	return onHost(ctx, o, host.Forgiving, func(ctx context.Context, h *host.Host, t *cluster.Target) (*health.Diagnosis, error) {
		doctor := health.Doctor{Host: h, Target: t, Patience: o.patience(), Opening: o.openingTime(), Check: join.CheckAsItIs, Hosts: fleet.Testify}
		return doctor.Diagnose(ctx), nil
	})
}
