// Package agent has one function for each of nodegate's commands, such as Join, Check, Clean and Leave.
//
// Each takes Options, opens the handles that it needs, on this host or on a cluster, and returns the result that the command
// prints. A command that was cut off is resumed by calling the same function again. docs/architecture.md has the layout.
package agent

import (
	"cmp"
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/hoststate"
)

// Options is what a command asks of the agent.
type Options struct {
	// Settings are only read.
	Settings *config.Settings
	Log      logrus.FieldLogger
	// DryRun stops before the first change, and writes no state.
	DryRun bool
	// Version is nodegate's own. The three after it are those of join.Options.
	Version                                string
	Rejoin, AbandonNamesakeVolumes, AtBoot bool
	// Force is --force, typed for this run. Unlike "cleanup: force" in the settings, it lets a member be cleaned.
	Force bool
	// ForceLeave lets leave take etcd from two members to one, and go without the lease that the host joined with.
	ForceLeave bool
	// AbandonVolumes lets a node leave its cluster with the only copy of a volume.
	AbandonVolumes bool
	// Patience is how long health, doctor and fleet go on asking for an answer that does not come. It is --timeout, typed for
	// this run, since the settings' timeout is a join's. Zero means a few seconds.
	Patience time.Duration
}

func (o Options) patience() time.Duration {
	return cmp.Or(o.Patience, o.Settings.Timing().Poll)
}

// openingTime bounds the first questions to Rancher. It is longer than the patience, since a refusal has to last before
// it is believed, and a slow link needs time for the handshakes.
func (o Options) openingTime() time.Duration { return cmp.Or(o.Patience, 15*time.Second) }

// run runs a command under the deadline from the settings, with a reporter for its log and its waits.
func run[T any](ctx context.Context, o Options, command func(context.Context, *status.Reporter) (*T, error)) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, o.Settings.Timeout)
	defer cancel()
	reporter := status.New(o.Log, o.Settings.Secrets())
	defer reporter.Close()
	ctx = status.Follow(ctx, reporter)
	result, err := command(ctx, reporter)
	return result, reporter.NameTimeout(ctx, err)
}

// onCluster runs a command that changes a cluster from any machine.
// It reads nothing of this machine, except its saved join when the settings name no cluster.
func onCluster[T any](ctx context.Context, o Options, command func(context.Context, *cluster.Cluster, *status.Reporter) (*T, error)) (*T, error) {
	return run(ctx, o, func(ctx context.Context, reporter *status.Reporter) (*T, error) {
		t, err := cluster.Aim(o.Settings, reporter)
		if err != nil {
			return nil, err
		}
		defer t.Close()
		var own *hoststate.SavedJoin
		if o.Settings.Cluster == "" {
			// A state that cannot be read names no cluster, and the join command or the operator then has to.
			if saved, _ := state.Load(o.Settings.Root); saved != nil {
				own = saved.Join
			}
		}
		c, err := cluster.Open(ctx, t.Access(), t.Ref(own))
		if err != nil {
			return nil, err
		}
		reporter.Identify("", c.Info.Name)
		return command(ctx, c, reporter)
	})
}

// terms returns the conditions on which this run may remove a node.
func (o Options) terms() cluster.Terms {
	return cluster.Terms{Waivers: cluster.Waivers{TwoMembers: o.ForceLeave, Volumes: o.AbandonVolumes}, DryRun: o.DryRun}
}

// NeedsLinux is the error of a command that acts on the machine that it runs on, where that is a Mac or a Windows machine.
func NeedsLinux(command string) error {
	return fault.Usage.New("needs-linux", "%s acts on the host that it runs on, and needs Linux", command).
		Fix("Run it on that host. From this machine, fleet, doctor, remove, repair, lease and maintain with a node's name work.")
}
