// Package join runs the phases of a join, and the parts of them that check and pull run alone.
package join

import (
	"context"
	"errors"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/images"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/systemd"
)

const lastPhase = "wait"

// phase is one step of a join. Every phase can be repeated, which is how a join that was cut off is resumed.
type phase struct {
	name string
	// look changes nothing, and adds to the result what change would do. A dry run skips every change. Either may be nil.
	look, change func(context.Context, *flow) error
}

// phases is the whole join. A member's run ends after classify.
var phases = []phase{
	{name: status.FirstPhase, look: validate},
	{name: "classify", look: classify},
	{name: "check", look: check},
	{name: "clean", look: planCleanup, change: clean},
	{name: "images", look: planImages, change: stageImages},
	{name: "jitter", change: jitter},
	{name: "lease", change: queue},
	{name: "register", change: register},
	{name: "handover", change: handOver},
	{name: lastPhase, change: await},
}

// Phases lists the phases of a join in order.
func Phases() []string {
	var names []string
	for _, p := range phases {
		names = append(names, p.name)
	}
	return append(names, status.Joined)
}

// Options is what a join is asked for beyond its settings.
type Options struct {
	// Rejoin lets a host that left its cluster join it again.
	Rejoin bool
	// AbandonNamesakeVolumes lets the node that the host replaces go with the only copy of a volume.
	AbandonNamesakeVolumes bool
	// AtBoot means that a unit runs the join, which must not fail on a member while Rancher cannot be reached.
	AtBoot bool
	// Version is nodegate's own. A join saves it for "status", and puts it in its reports.
	Version string
}

// flow carries what each phase has found to the phases after it.
type flow struct {
	Options
	host    *host.Host
	target  *cluster.Target
	reports *fleet.Reporter
	// pacer sees how the server answers in every phase, and sizes the run's one random pause by that.
	pacer *retry.Pacer

	// The classify phase sets these. It keeps an inventory that validate has just put in found, and clean replaces it.
	found    *inventory.Host
	decision hoststate.Decision
	node     node.Spec
	// resumed means that an earlier run may have created the node in Rancher.
	resumed bool
	joiner  registration.Joiner
	// replacement is nil unless the join may remove a dead node of its name.
	replacement *cluster.Replacement
	// images is what the images phase has planned.
	images imagePlan
	// The lease phase sets gate.
	gate *cluster.Gate
	// The handover phase sets prefetch, on a method that has a plan to wait for.
	prefetch *Prefetch
	// hasJoined is set once the node has been seen up in this run.
	hasJoined bool

	result Result
}

// Result is what a join found and did, or would do.
type Result struct {
	host.Finding
	NodeName string `json:"nodeName"`
	Address  string `json:"address,omitempty"`
	Server   string `json:"server,omitempty"`
	// Cluster is empty if neither the settings nor the server name it.
	Cluster string   `json:"cluster,omitempty"`
	Roles   []string `json:"roles,omitempty"`
	DryRun  bool     `json:"dryRun"`
	// Changed is false when there was nothing to do.
	Changed    bool           `json:"changed"`
	Cleanup    []cleanup.Step `json:"cleanup,omitempty"`
	Quarantine string         `json:"quarantine,omitempty"`
	// Replaces lists the dead nodes of this name that the join removes.
	Replaces []cluster.Step `json:"replaces,omitempty"`
	// Fixes lists what a dry run would fix, and Fixed what a join did.
	Fixes    []string              `json:"fixes,omitempty"`
	Fixed    []string              `json:"fixed,omitempty"`
	Pulled   []string              `json:"pulled,omitempty"`
	Archives []images.Archive      `json:"archives,omitempty"`
	Outcome  *registration.Outcome `json:"outcome,omitempty"`

	// asked is held against registered, which is what the host is known to have sent, and seen, which is the last look at it.
	asked      host.Request
	registered node.Spec
	seen       registration.Sight
	// inOutage is set for a member that has booted while Rancher cannot be reached. Nothing is waited for then.
	inOutage bool
}

// Run makes the host a member of the target cluster, and leaves a member as it is. It has until the deadline for that,
// and may stay longer while the server needs this process. After a crash it is simply called again.
func Run(ctx context.Context, deadline time.Time, h *host.Host, t *cluster.Target, o Options) (*Result, error) {
	defer feedWatchdog(ctx, deadline.Add(h.Settings.DrainTimeout), h.Run)()
	bounded, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	pacer := &retry.Pacer{Limit: h.Settings.Jitter, Fixed: h.Settings.JitterChosen()}
	bounded = pacer.Watch(bounded)
	f := &flow{Options: o, host: h, target: t, pacer: pacer, result: Result{DryRun: h.DryRun}}
	f.ownStatus()
	defer f.end(ctx)
	if err := f.runPhases(bounded); err != nil {
		err = f.fail(bounded, err)
		if f.hasJoined {
			// Only the last look at the node has failed. Other hosts must not go on waiting for this one's etcd slot.
			err = errors.Join(err, f.host.Change(func() error { return f.letGo(ctx) }))
		}
		return nil, err
	}
	if err := f.host.Change(func() error { return f.letGo(ctx) }); err != nil {
		return nil, f.fail(ctx, err)
	}
	return &f.result, nil
}

func (f *flow) runPhases(ctx context.Context) (err error) {
	for _, p := range phases {
		f.host.Run.Enter(p.name)
		if p.name == status.FirstPhase {
			// End the unit's start only now, so that whoever starts the unit and then waits sees this run and not the last.
			systemd.Ready()
		}
		if p.look != nil {
			err = p.look(ctx, f)
		}
		if p.change != nil && err == nil {
			err = f.host.Change(func() error { return p.change(ctx, f) })
		}
		f.reports.Aim(f.target, f.node.Name)
		if err != nil {
			return err
		}
		if f.result.inOutage && f.decision.Action != hoststate.Keep {
			return excuseSavedMember(f)
		}
		if f.decision.Action == hoststate.Keep {
			return reportMember(ctx, f)
		}
	}
	return nil
}

func (f *flow) slots() cluster.Slots {
	return cluster.Slots{Access: f.target.Access(), Ledger: f.host.Ledger}
}

func (f *flow) stager() Stager { return stagerFor(f.host, f.target, f.found) }

// CheckSettings checks the name and address settings. It passes a host that has begun to join whatever they say,
// since an interface that is gone must not fail a member's boot.
func CheckSettings(s *config.Settings) error {
	if saved, _ := state.Load(s.Root); saved != nil && saved.Join != nil {
		return nil
	}
	_, err := s.LocalNode("")
	return err
}

// feedWatchdog feeds systemd's watchdog until stop is called. It leaves off once the run has outlived all its deadlines,
// since every wait ends by them, and such a run is stuck in the kernel.
func feedWatchdog(ctx context.Context, deadline time.Time, reporter *status.Reporter) (stop func()) {
	ctx, stop = context.WithCancel(context.WithoutCancel(ctx))
	limit := deadline.Add(time.Minute)
	go systemd.Watchdog(ctx, func() bool { return reporter.Responsive() && time.Now().Before(limit) })
	return stop
}

// ownStatus makes this run's progress the host's status, and its report. A dry run has neither.
func (f *flow) ownStatus() {
	pace := fleet.JoinPace()
	if f.host.Ledger.LastRun().ExitCode != 0 {
		pace = fleet.RetryPace()
	}
	f.reports = fleet.StartReporter(f.host.Settings, f.Version, pace, f.host.Log)
	if f.host.DryRun {
		return
	}
	// Remove the failure note of an earlier run. If that fails, "status" shows a stale error, which is no reason to stop the join.
	_ = f.host.Settings.Root.Remove(status.EarlyFailure)
	f.host.Run.Own(f.host.Ledger, f.Version)
	f.host.Run.Watch(func(run state.Run) { f.reports.Progress(run, f.host.Ledger) })
}

// fail records how the run ended, and returns the error to show.
func (f *flow) fail(ctx context.Context, err error) error {
	err = f.host.Run.Explain(ctx, err)
	f.host.Run.Fail(err)
	return err
}

// end closes all that the run has open. The last report goes out after the lock is free, so that it holds nobody up.
func (f *flow) end(ctx context.Context) {
	if f.joiner != nil {
		f.joiner.Close(ctx)
	}
	f.host.Close()
	last := f.host.Ledger.LastRun()
	isLastRun := last.ExitCode == 0 || fault.Kind(last.ExitCode).StopsUnit()
	f.reports.Close(systemd.Supervised() && isLastRun && f.host.Ledger.Committed() && ctx.Err() == nil)
}
