package agent

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/agent/health"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/systemd"
)

// Health looks at this node now, and again while a check gets no answer. It only reads, and needs neither the join
// command nor an API token.
func Health(ctx context.Context, o Options) (*health.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, o.Settings.Timeout)
	defer cancel()
	look, _, err := lookAtNode(o, func(node health.Subject) *health.Report { return node.Await(ctx, o.patience()) })
	return look, err
}

func lookAtNode(o Options, look func(health.Subject) *health.Report) (*health.Report, *state.Ledger, error) {
	if err := host.NeedRoot(o.Settings); err != nil {
		return nil, nil, err
	}
	saved, err := state.OpenLedger(o.Settings, nil)
	if err != nil {
		return nil, nil, err
	}
	docker, err := docker.Find(o.Settings.Root, o.Settings.DockerHost)
	if err != nil {
		return nil, nil, err
	}
	if docker != nil {
		defer docker.Close()
	}
	return look(healthOf(o, saved, docker)), saved, nil
}

func healthOf(o Options, saved *state.Ledger, docker *docker.Client) health.Subject {
	node := health.Subject{Settings: o.Settings, Docker: docker, RandomName: saved.RandomName()}
	if !saved.Cloned() {
		node.Join = saved.Join()
	}
	return node
}

// WatchHealth looks at this node at each interval until ctx ends. It sends each result to the places that the settings name
// for reports, and gives it to show.
func WatchHealth(ctx context.Context, o Options, interval time.Duration, show func(*health.Report)) error {
	if interval < time.Second {
		return fault.Usage.New("bad-usage", "the interval must be at least 1s")
	}
	watcher := fleet.WatchReporter(o.Settings, o.Version, o.Log)
	defer watcher.Close()
	systemd.Ready()
	for {
		look, saved, err := lookAtNode(o, func(node health.Subject) *health.Report { return node.Look(ctx) })
		if err != nil || ctx.Err() != nil {
			return err
		}
		show(look)
		watcher.Saw(look, saved)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
	}
}
