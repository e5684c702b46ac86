package agent

import (
	"context"
	"errors"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/images"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/systemd"
)

const firstPhase, lastPhase = "validate", "wait"

// joinPhases is the whole join. Nothing on the host changes before the fixes of the check phase.
// A member's run ends after classify, and a dry run at the first phase that has no inDryRun.
var joinPhases = []phase{
	{name: firstPhase, run: (*joinFlow).validate, inDryRun: true},
	{name: "classify", run: (*joinFlow).classify, inDryRun: true},
	{name: "check", run: (*joinFlow).check, inDryRun: true},
	{name: "clean", run: (*joinFlow).clean, inDryRun: true},
	{name: "images", run: (*joinFlow).stageImages, inDryRun: true},
	{name: "jitter", run: (*joinFlow).jitter},
	{name: "lease", run: (*joinFlow).queue},
	{name: "register", run: (*joinFlow).register},
	{name: "handover", run: (*joinFlow).handOver},
	{name: lastPhase, run: (*joinFlow).await},
}

// phase is one step of a join. Every phase can be repeated, which is how a join that was cut off is resumed.
type phase struct {
	name string
	run  func(*joinFlow, context.Context) error
	// inDryRun means that run honours DryRun, and then only adds its plan to the result.
	inDryRun bool
}

// Phases lists the phases of a join in order.
func Phases() []string {
	var names []string
	for _, p := range joinPhases {
		names = append(names, p.name)
	}
	return append(names, status.Joined)
}

// joinFlow carries what each phase has found to the phases after it.
type joinFlow struct {
	*session
	reports *fleet.Reporter
	// pacer sees how the server answers in every phase, and sizes the run's one random pause by that.
	pacer *retry.Pacer

	// The validate phase sets target, and classify completes it. Later phases only read it.
	target cluster.Target
	// The classify phase sets these. clean replaces host by an inventory of the cleaned host.
	host      *inventory.Host
	judgement judgement
	node      registration.Node
	// resumed means that an earlier run may have created the node in Rancher.
	resumed bool
	joiner  cluster.Joiner
	// The lease phase sets gate.
	gate *cluster.Gate
	// The handover phase sets prefetch, on a method that has a plan to wait for.
	prefetch *join.Prefetch
	// hasJoined is set once the node has been seen up in this run.
	hasJoined bool

	result Result
}

// Result is what a join found and did, or would do.
type Result struct {
	// HostState is how the host was found.
	HostState preflight.State      `json:"hostState"`
	Reason    string               `json:"reason"`
	Evidence  []hoststate.Evidence `json:"evidence,omitempty"`
	NodeName  string               `json:"nodeName"`
	Address   string               `json:"address,omitempty"`
	Server    string               `json:"server,omitempty"`
	// Cluster is empty if neither the settings nor the server name it.
	Cluster string   `json:"cluster,omitempty"`
	Roles   []string `json:"roles,omitempty"`
	DryRun  bool     `json:"dryRun"`
	// Changed is false when there was nothing to do.
	Changed    bool           `json:"changed"`
	Cleanup    []cleanup.Step `json:"cleanup,omitempty"`
	Quarantine string         `json:"quarantine,omitempty"`
	// Fixes lists what a dry run would fix, and Fixed what a join did.
	Fixes    []string              `json:"fixes,omitempty"`
	Fixed    []string              `json:"fixed,omitempty"`
	Pulled   []string              `json:"pulled,omitempty"`
	Archives []images.Archive      `json:"archives,omitempty"`
	Outcome  *registration.Outcome `json:"outcome,omitempty"`

	// asked is held against registered, which is what the host is known to have sent, and seen, which is the last look at it.
	asked      host.Request
	registered registration.Node
	seen       registration.Sight
	// excused is set for a member that has booted while Rancher cannot be reached.
	excused bool
}

// Join makes this host a member of the cluster, and leaves a member as it is. After a crash it is simply called again.
func Join(ctx context.Context, o Options) (*Result, error) {
	if err := checkNodeSettings(o.Settings); err != nil {
		return nil, err
	}
	reporter := status.New(o.Log, o.Settings.Secrets())
	defer reporter.Close()
	ctx = retry.Listen(ctx, reporter.Waiting)
	defer feedWatchdog(ctx, o.Settings, reporter)()
	bounded, cancel := context.WithTimeout(ctx, o.Settings.Timeout)
	defer cancel()

	s, err := openSession(bounded, o, queued, reporter)
	if err != nil {
		return nil, err
	}
	pacer := &retry.Pacer{Limit: o.Settings.Jitter, Fixed: o.Settings.JitterChosen()}
	bounded = pacer.Watch(bounded)
	f := &joinFlow{session: s, pacer: pacer, target: s.target, result: Result{DryRun: o.DryRun}}
	f.ownStatus()
	defer f.end(ctx)
	if err := f.runPhases(bounded); err != nil {
		err = f.fail(bounded, err)
		if f.isMember() && f.bootsInOutage(ctx) {
			f.log.Warnf("Rancher cannot be reached, so this member is left as it is, although: %v", err)
			f.result.excused = true
			return &f.result, nil
		}
		if f.hasJoined {
			// Only the last look at the node has failed. Other hosts must not go on waiting for this one's etcd slot.
			err = errors.Join(err, f.letGo(ctx))
		}
		return nil, err
	}
	if err := f.letGo(ctx); err != nil {
		return nil, f.fail(ctx, err)
	}
	return &f.result, nil
}

func (f *joinFlow) runPhases(ctx context.Context) error {
	for i, p := range joinPhases {
		if f.options.DryRun && !p.inDryRun {
			return nil
		}
		f.status.Enter(p.name)
		if i == 0 {
			// End the unit's start only now, so that whoever starts the unit and then waits sees this run and not the last.
			systemd.Ready()
		}
		err := p.run(f, ctx)
		f.reports.Aim(f.target, f.node.Name)
		if err != nil {
			return err
		}
		if f.judgement.Action == hoststate.Keep {
			return f.reportMember(ctx)
		}
	}
	return f.succeed(ctx)
}

// checkNodeSettings checks the name and address settings. It passes a host that has begun to join whatever they say,
// since an interface that is gone must not fail a member's boot.
func checkNodeSettings(s *config.Settings) error {
	if saved, _ := state.Load(s.Root); saved != nil && saved.Join != nil {
		return nil
	}
	_, err := s.LocalNode("")
	return err
}

// feedWatchdog feeds systemd's watchdog until stop is called. It leaves off once the run has outlived all its deadlines,
// since every wait ends by them, and such a run is stuck in the kernel.
func feedWatchdog(ctx context.Context, s *config.Settings, reporter *status.Reporter) (stop func()) {
	ctx, stop = context.WithCancel(context.WithoutCancel(ctx))
	limit := time.Now().Add(s.Timeout + s.DrainTimeout + time.Minute)
	go systemd.Watchdog(ctx, func() bool { return reporter.Responsive() && time.Now().Before(limit) })
	return stop
}

// ownStatus makes this run's progress the host's status, and its report. A dry run has neither.
func (f *joinFlow) ownStatus() {
	pace := fleet.JoinPace()
	if f.ledger.LastRun().ExitCode != 0 {
		pace = fleet.RetryPace()
	}
	f.reports = fleet.StartReporter(f.options.Settings, f.options.Version, pace, f.log)
	if f.options.DryRun {
		return
	}
	// Remove the failure note of an earlier run. If that fails, "status" shows a stale error, which is no reason to stop the join.
	_ = f.options.Settings.Root.Remove(earlyFailure)
	f.status.Own(f.ledger, f.options.Version)
	f.status.Watch(func(run state.Run) { f.reports.Progress(run, f.ledger) })
}

// fail records how the run ended, and returns the error to show.
func (f *joinFlow) fail(ctx context.Context, err error) error {
	err = f.status.Explain(ctx, err)
	f.status.Fail(err)
	return err
}

// end closes all that the run has open. The last report goes out after the lock is free, so that it holds nobody up.
func (f *joinFlow) end(ctx context.Context) {
	if f.joiner != nil {
		f.joiner.Close(ctx)
	}
	f.close()
	last := f.ledger.LastRun()
	isLastRun := last.ExitCode == 0 || fault.Kind(last.ExitCode).StopsUnit()
	f.reports.Close(systemd.Supervised() && isLastRun && f.ledger.Committed() && ctx.Err() == nil)
}
