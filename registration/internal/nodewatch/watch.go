// Package nodewatch decides when a join has succeeded, for both join methods: the kubelet has stayed healthy without a
// restart, and its Node exists. A health check alone shows neither, since a kubelet that dies a second after each start
// passes one, and so does a kubelet that never reaches its API server.
package nodewatch

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/internal/kubelet"
	"github.com/nodegate/nodegate/internal/program"
	"github.com/nodegate/nodegate/internal/progress"
	"github.com/nodegate/nodegate/internal/retry"
)

// A kubelet that was seen to restart n times must stay up n times as long, up to this factor.
const maxSteadyFactor = 6

// Watch follows one node through a join.
type Watch struct {
	timing retry.Timing

	// answered is set once the kubelet has been seen healthy, and run is its last run that was.
	answered bool
	run      string
	restarts int
	// upSince is when the present stretch of health began. It is zero while the kubelet is down.
	upSince time.Time
	// failing holds the programs that are failing, by name.
	failing map[string]*failing
}

// New returns a Watch that has seen nothing yet.
func New(timing retry.Timing) *Watch { return &Watch{timing: timing, failing: map[string]*failing{}} }

// Check takes in one sighting. It returns nil if the node is up, a fault if the kubelet will plainly not come up, and
// otherwise a *Pending. Calling it while other things are awaited lets that time count towards the kubelet's.
func (w *Watch) Check(ctx context.Context, s Sighting) error {
	w.note(s)
	steady := s.Down == nil && w.remaining() <= 0
	if steady || s.Down != nil && s.Optional && !w.answered {
		delete(w.failing, kubeletName)
		return awaitNode(s.node(ctx), false)
	}
	pending := &Pending{Reason: "kubelet-starting", What: "the kubelet to stay up", Remedy: "See " + s.LogHint + "."}
	if status, exited := s.exits(ctx); exited {
		if err := w.Blame(pending, "kubelet-crashing", status); err != nil {
			return err
		}
		return pending
	}
	if s.Down != nil {
		pending.What = "the kubelet to become healthy"
		// K3s does not start its kubelet until the API server answers, so the cause may lie there.
		if node := s.node(ctx); node.Presence == kubelet.NoAnswer && !node.NameUnknown {
			reason, remedy := node.Advice()
			pending.Because(reason, node.Detail, remedy)
		} else if words := program.Quote(program.LastError(s.Log(ctx)), s.Secrets); words != "" {
			pending.Because("kubelet-starting", "it last said: "+words, "")
		}
	}
	return pending
}

// Confirm is Check for a join that waits for nothing else. While the kubelet is healthy and only has to stay so, it keeps
// looking, so that the join ends on time and not at the caller's next poll.
func (w *Watch) Confirm(ctx context.Context, look func(context.Context) Sighting, say progress.Func) error {
	s := look(ctx)
	w.note(s)
	// After a restart, the caller should show why, so Check is reached at once.
	for s.Down == nil && w.restarts == 0 && w.remaining() > 0 {
		say.Say(ctx, "kubelet-starting", "the kubelet to stay up")
		if retry.Sleep(ctx, min(w.remaining(), w.timing.SteadyKubelet/5)) != nil {
			break
		}
		s = look(ctx)
		w.note(s)
	}
	return w.Check(ctx, s)
}

func (w *Watch) note(s Sighting) {
	if s.Down != nil {
		w.upSince = time.Time{}
		return
	}
	restarted := s.Run != "" && w.run != "" && s.Run != w.run
	if restarted {
		w.restarts++
	}
	if restarted || w.upSince.IsZero() {
		w.upSince = time.Now()
	}
	if s.Run != "" {
		w.run = s.Run
	}
	w.answered = true
}

// remaining is how much longer the kubelet must stay up. One restart does not lengthen the time, since Rancher's RKE1
// agent causes one.
func (w *Watch) remaining() time.Duration {
	return w.timing.SteadyKubelet*time.Duration(min(max(1, w.restarts), maxSteadyFactor)) - time.Since(w.upSince)
}

// awaitNode returns nil if the Node is as wanted or cannot be asked for, and otherwise a *Pending.
func awaitNode(node kubelet.Node, wantReady bool) error {
	if node.CannotAsk() || node.Presence == kubelet.Exists && (node.Ready || !wantReady) {
		return nil
	}
	pending := &Pending{What: "the Node " + node.Name + " to appear"}
	if node.Presence == kubelet.Exists {
		pending.What = "the Node " + node.Name + " to be Ready"
	}
	reason, remedy := node.Advice()
	pending.Because(reason, node.Detail, remedy)
	return pending
}

// AwaitReady returns once the kubelet is healthy and its Node is Ready, or at once if the Node cannot be asked for.
func AwaitReady(ctx context.Context, timing retry.Timing, look func(context.Context) Sighting, say progress.Func) error {
	ready := retry.Wait{Reason: "node-not-ready", What: "the Node to be Ready"}
	return TimedOut("the host has joined", timing.Polling().Until(ctx, say, ready, func() error {
		s := look(ctx)
		node := s.node(ctx)
		// A Node stays Ready for most of a minute after its kubelet has stopped.
		if node.Ready && s.Down != nil && !s.Optional {
			return &Pending{Reason: "kubelet-down", What: "the kubelet to become healthy", Causes: []string{s.Down.Error()}, Remedy: "See " + s.LogHint + "."}
		}
		return awaitNode(node, true)
	}))
}
