// Package agent is the state machine that takes a host from wherever it is to a member of the cluster.
package agent

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/docker/docker/client"
	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/engine"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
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
}

// Result is what a join found and did, or would do.
type Result struct {
	// HostState is how the host was found.
	HostState preflight.State `json:"hostState"`
	Reason    string          `json:"reason"`
	NodeName  string          `json:"nodeName"`
	Address   string          `json:"address,omitempty"`
	DryRun    bool            `json:"dryRun"`
	// Changed is false when there was nothing to do.
	Changed    bool                  `json:"changed"`
	Cleanup    []cleanup.Step        `json:"cleanup,omitempty"`
	Quarantine string                `json:"quarantine,omitempty"`
	Pulled     []string              `json:"pulled,omitempty"`
	Outcome    *registration.Outcome `json:"outcome,omitempty"`
}

// run is one pass through the phases.
type run struct {
	Options
	*tracker
	docker *client.Client
	method method
	result Result

	// next is the identity to join with. It differs from the saved one on a clone.
	next *state.State
	node registration.Node
	// server and clusterID are set once the server has been verified and has accepted the token.
	server    *registration.Server
	clusterID string
	host      *inventory.Host
	verdict   preflight.Verdict
	// resumed means that an earlier run may have created the record.
	resumed bool
}

// Join runs the whole flow. Every step can be repeated, so after a crash it is simply called again.
func Join(ctx context.Context, o Options) (*Result, error) {
	r, err := begin(ctx, o)
	if err != nil {
		return nil, err
	}
	defer r.close()

	watching, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	// Every wait ends by the deadline, so a run that outlives it is stuck in the kernel.
	limit := time.Now().Add(o.Settings.Timeout + o.Settings.DrainTimeout + time.Minute)
	go systemd.Watchdog(watching, func() bool { return r.responsive() && time.Now().Before(limit) })

	bounded, cancel := context.WithTimeout(ctx, o.Settings.Timeout)
	defer cancel()
	if err := r.phases(bounded); err != nil {
		return nil, r.fail(ctx, bounded, err)
	}
	if r.result.Changed && !o.DryRun {
		draining, cancel := context.WithTimeout(ctx, o.Settings.DrainTimeout)
		defer cancel()
		r.method.Drain(draining)
		r.waiting("")
	}
	return &r.result, nil
}

// begin refuses bad input before it so much as makes the state directory.
func begin(ctx context.Context, o Options) (*run, error) {
	s := o.Settings
	if s.Root.Live() && os.Geteuid() != 0 {
		return nil, fault.New(fault.Usage, "this command needs root").Fix("Run it with sudo.")
	}
	r := &run{Options: o, result: Result{DryRun: o.DryRun}}
	saved, err := state.Load(s.Root)
	if err != nil {
		return nil, err
	}
	// An interface that is gone must not fail a member's boot.
	if _, err := s.LocalNode(""); err != nil && (saved == nil || saved.Join == nil) {
		return nil, err
	}
	if err := errors.Join(preflight.ValidateIgnored(s.IgnoreChecks), validateLease(s)); err != nil {
		return nil, err
	}
	if r.docker, err = engine.Find(s.Root); err != nil {
		return nil, err
	}
	if r.method, err = r.newMethod(); err != nil {
		return nil, err
	}
	if r.tracker, err = openTracker(ctx, o); err != nil {
		return nil, err
	}
	r.next = r.state
	if r.cloned() {
		r.next = state.New(s.Root)
	}
	return r, nil
}

func (r *run) cloned() bool { return r.state.Machine.Differs(state.ThisMachine(r.Settings.Root)) }

func (r *run) close() {
	r.method.Close()
	r.tracker.close()
	if r.server != nil {
		r.server.Transport.CloseIdleConnections()
	}
	if r.docker != nil {
		_ = r.docker.Close()
	}
}

func (r *run) phases(ctx context.Context) error {
	r.enter(phaseValidate)
	if err := r.validate(ctx); err != nil {
		return err
	}
	r.enter(phaseClassify)
	if err := r.classify(ctx); err != nil {
		return err
	}
	if r.verdict.State == preflight.Member {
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
	r.enter(phaseHandOver)
	if err := r.method.HandOver(ctx); err != nil {
		return err
	}
	r.enter(phaseWait)
	if err := r.method.Await(ctx); err != nil {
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
	o := r.method.Outcome(ctx, r.result.NodeName)
	o.Registered = registered
	for _, answer := range []*registration.Answer{&o.AgentRunning, &o.KubeletHealthy, &o.NodeReady} {
		answer.Detail = r.redact(answer.Detail)
	}
	return &o
}
