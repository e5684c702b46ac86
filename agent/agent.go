// Package agent has one function for each of nodegate's commands, such as Join, Check, Clean and Leave.
//
// Each takes Options, whose Settings come from config.Load, and returns the result that the command prints as JSON.
// ExitCode and Remedy explain any error. A command that was cut off is resumed by calling the same function again.
//
// Within a command, values flow one way. The settings give a target, the target and the host give facts, the facts give
// a verdict and an action, and the action is carried out in phases. docs/architecture.md describes each step.
package agent

import (
	"cmp"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/retry"
)

// Options is what a command asks of the agent.
type Options struct {
	// Settings are only read.
	Settings *config.Settings
	Log      logrus.FieldLogger
	// DryRun stops before the first change, and writes no state.
	DryRun bool
	// Rejoin lets a host that left its cluster join it again.
	Rejoin bool
	// AtBoot means that a unit runs the join, which must not fail on a member while Rancher cannot be reached.
	AtBoot bool
	// Force is --force, typed for this run. Unlike "cleanup: force" in the settings, it lets a member be cleaned.
	Force bool
	// ForceLeave lets leave take etcd from two members to one, and go without the lease that the host joined with.
	ForceLeave bool
	// AbandonVolumes lets a node leave its cluster with the only copy of a volume.
	AbandonVolumes bool
	// Patience is how long health, doctor and fleet go on asking for an answer that does not come. It is --timeout, typed for
	// this run, since the settings' timeout is a join's. Zero means a few seconds.
	Patience time.Duration
	// Version is the calling program's. A join saves it for "status", and puts it in its reports.
	Version string
}

func (o Options) patience() time.Duration {
	return cmp.Or(o.Patience, retry.TimingFor(o.Settings.SettleTime).Poll)
}

// openingTime bounds the first questions to Rancher. It is longer than the patience, since a refusal has to last before
// it is believed, and a slow link needs time for the handshakes.
func (o Options) openingTime() time.Duration { return cmp.Or(o.Patience, 15*time.Second) }
