// Package agent is the state machine that takes a host from wherever it is to a member of the cluster.
package agent

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/hoststate"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/systemd"
)

// The phases, in order. Those before clean change nothing.
const (
	phaseValidate = "validate"
	phaseClassify = "classify"
	phaseCheck    = "check"
	phaseClean    = "clean"
	phaseImages   = "images"
	phaseJitter   = "jitter"
	phaseLease    = "lease"
	phaseRegister = "register"
	phaseHandOver = "handover"
	phaseWait     = "wait"
	phaseJoined   = "joined"
)

// Options is what a command asks of the agent.
type Options struct {
	Settings *config.Settings
	Log      logrus.FieldLogger
	// DryRun stops before the first change, and writes no state.
	DryRun bool
	// Rejoin lets a host that left its cluster join it again.
	Rejoin bool
	// Force is --force, typed for this run. Unlike "cleanup: force" in the settings, it lets a member be cleaned.
	Force bool
	// ConfirmLeave, if set, is shown what leave is about to do, and stops it by returning an error.
	ConfirmLeave func(*Departure) error
	// ForceLeave lets leave take etcd from two members to one, and go without the lease that the host joined with.
	ForceLeave bool
}

// Result is what a join found and did, or would do.
type Result struct {
	// HostState is how the host was found.
	HostState preflight.State      `json:"hostState"`
	Reason    string               `json:"reason"`
	Evidence  []hoststate.Evidence `json:"evidence,omitempty"`
	NodeName  string               `json:"nodeName"`
	Address   string               `json:"address,omitempty"`
	DryRun    bool                 `json:"dryRun"`
	// Changed is false when there was nothing to do.
	Changed    bool                  `json:"changed"`
	Cleanup    []cleanup.Step        `json:"cleanup,omitempty"`
	Quarantine string                `json:"quarantine,omitempty"`
	Fixed      []string              `json:"fixed,omitempty"`
	Pulled     []string              `json:"pulled,omitempty"`
	Outcome    *registration.Outcome `json:"outcome,omitempty"`
}

// Join runs the whole flow. Every step can be repeated, so after a crash it is simply called again.
func Join(ctx context.Context, o Options) (*Result, error) {
	if err := errors.Join(needRoot(o), nodeFits(o.Settings)); err != nil {
		return nil, err
	}
	r, err := begin(ctx, o)
	if err != nil {
		return nil, err
	}
	defer r.close()
	if !o.DryRun {
		// A file that stays would only misreport the status.
		_ = o.Settings.Root.Remove(earlyFailure)
	}
	r.enter(phaseValidate)
	// Only now, so that whoever starts the unit and then waits sees this run and not the last.
	systemd.Ready()

	watching, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	// Every wait ends by the deadline, so a run that outlives it is stuck in the kernel.
	limit := time.Now().Add(o.Settings.Timeout + o.Settings.DrainTimeout + time.Minute)
	go systemd.Watchdog(watching, func() bool { return r.responsive() && time.Now().Before(limit) })

	bounded, cancel := context.WithTimeout(ctx, o.Settings.Timeout)
	defer cancel()
	if err := r.phases(bounded); err != nil {
		return nil, r.fail(bounded, err)
	}
	if r.result.Changed && !o.DryRun {
		draining, cancel := context.WithTimeout(ctx, o.Settings.DrainTimeout)
		defer cancel()
		r.method().Drain(draining)
		r.waiting("")
		r.method().Close()
	}
	// Also on a member, whose last run may have ended just before this.
	if join := r.state.Join; join != nil && !join.Leaving {
		if err := r.releaseEtcdSlot(ctx); err != nil {
			return nil, r.fail(ctx, err)
		}
	}
	return &r.result, nil
}

// nodeFits checks the name and address settings, except on a host that has registered: an interface that is gone must not fail its boot.
func nodeFits(s *config.Settings) error {
	_, err := s.LocalNode("")
	if saved, _ := state.Load(s.Root); saved != nil && saved.Join != nil {
		return nil
	}
	return err
}

func (r *run) phases(ctx context.Context) error {
	if err := r.validate(ctx); err != nil {
		return err
	}
	r.enter(phaseClassify)
	if err := r.classify(ctx); err != nil {
		return err
	}
	if r.decision.Action == hoststate.Keep {
		r.reportMember(ctx)
		return nil
	}
	if err := r.admit(ctx); err != nil {
		return err
	}
	r.result.Changed, r.result.NodeName, r.result.Address = true, r.node.Name, r.node.Address

	for _, step := range []struct {
		phase string
		run   func(context.Context) error
	}{{phaseCheck, r.check}, {phaseClean, r.clean}, {phaseImages, r.stageImages}} {
		r.enter(step.phase)
		if err := step.run(ctx); err != nil {
			return err
		}
	}
	if r.DryRun {
		return nil
	}
	return r.join(ctx)
}

// join is the part that involves the cluster.
func (r *run) join(ctx context.Context) error {
	if err := r.register(ctx); err != nil {
		return err
	}
	defer r.watchProvisioning(ctx)()
	r.enter(phaseHandOver)
	if err := r.method().HandOver(ctx); err != nil {
		return err
	}
	r.enter(phaseWait)
	if err := r.method().Await(ctx); err != nil {
		return err
	}
	if err := r.awaitEtcdMember(ctx); err != nil {
		return err
	}
	r.result.Outcome = r.outcome(ctx, registration.Yes(""))
	if err := r.commit(func(s *state.State) { s.Join.Joined = true }); err != nil {
		return err
	}
	r.succeed(r.result.Outcome)
	r.Log.Infof("joined as %s", r.node.Name)
	return nil
}

func (r *run) outcome(ctx context.Context, registered registration.Answer) *registration.Outcome {
	o := r.method().Outcome(ctx, r.server, r.result.NodeName)
	o.Registered = registered
	for _, answer := range []*registration.Answer{&o.AgentRunning, &o.KubeletHealthy, &o.NodeReady} {
		answer.Detail = r.redact(answer.Detail)
	}
	return &o
}
