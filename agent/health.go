package agent

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/agent/internal/health"
	"github.com/nodegate/nodegate/agent/internal/ledger"
	"github.com/nodegate/nodegate/agent/internal/reports"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/engine"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/report"
	"github.com/nodegate/nodegate/systemd"
)

// HealthReport is the result of one look at a node. Its Err is nil if the node is well.
type HealthReport = health.Report

// Health looks at this node now. It only reads, and needs neither the join command nor an API token.
func Health(ctx context.Context, o Options) (*HealthReport, error) {
	look, _, err := lookAtNode(ctx, o)
	return look, err
}

func lookAtNode(ctx context.Context, o Options) (*HealthReport, *ledger.Ledger, error) {
	if err := needRoot(o); err != nil {
		return nil, nil, err
	}
	saved, err := ledger.Open(o.Settings, nil)
	if err != nil {
		return nil, nil, err
	}
	docker, err := engine.Find(o.Settings.Root, o.Settings.DockerHost)
	if err != nil {
		return nil, nil, err
	}
	if docker != nil {
		defer docker.Close()
	}
	return healthOf(o, saved, docker).Look(ctx), saved, nil
}

func healthOf(o Options, saved *ledger.Ledger, docker *engine.Client) health.Node {
	node := health.Node{Settings: o.Settings, Docker: docker, RandomName: saved.RandomName()}
	if !saved.Cloned() {
		node.Join = saved.Join()
	}
	return node
}

// WatchHealth looks at this node at each interval until ctx ends. It sends each result to the places that the settings name
// for reports, and gives it to show.
func WatchHealth(ctx context.Context, o Options, interval time.Duration, show func(*HealthReport)) error {
	if interval < time.Second {
		return fault.Usage.New("bad-usage", "the interval must be at least 1s")
	}
	reporter := reports.Start(o.Settings, o.Version, report.WatchPace(), o.Log)
	defer func() { reporter.Close(false) }()
	systemd.Ready()
	for {
		look, saved, err := lookAtNode(ctx, o)
		if err != nil || ctx.Err() != nil {
			return err
		}
		show(look)
		// While a join runs or has failed, and after a leave, the host's report is theirs.
		join := saved.Join()
		if (join != nil && join.Joined && !join.Left || join == nil && look.Checks[0].Reason == "") && !state.Running(o.Settings.Root) {
			reporter.Health(look, saved)
		} else {
			// Starting afresh ends the repeats of the last result.
			reporter.Close(false)
			reporter = reports.Start(o.Settings, o.Version, report.WatchPace(), o.Log)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
	}
}
