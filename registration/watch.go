package registration

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/node"
)

// This file decides when a join has succeeded, for both join methods: the kubelet has stayed healthy without a
// restart, and its Node exists. A health check alone shows neither, since a kubelet that dies a second after each start
// passes one, and so does a kubelet that never reaches its API server.

// A kubelet that was seen to restart n times must stay up n times as long, up to this factor.
const maxSteadyFactor = 6

// Watch follows one node through a join.
type Watch struct {
	timing retry.Timing
	// member is set if the first look was at a node that had joined already, whose kubelet is then not merely starting.
	member bool

	// looked is set after the first sighting, and run is the last run of the kubelet that was seen healthy.
	looked   bool
	run      string
	restarts int
	// upSince is when the present stretch of health began. It is zero while the kubelet is down.
	upSince time.Time
	// failing holds the programs that are failing, by name.
	failing map[string]*failing
}

// NewWatch returns a Watch that has seen nothing yet.
func NewWatch(timing retry.Timing) *Watch {
	return &Watch{timing: timing, failing: map[string]*failing{}}
}

// Check takes in one sighting. It returns nil if the node is up, a fault if the kubelet will plainly not come up, and
// otherwise a *Pending. Calling it while other things are awaited lets that time count towards the kubelet's.
func (w *Watch) Check(ctx context.Context, s Sighting) error {
	w.note(s)
	if s.Down == nil && w.remaining() <= 0 {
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
		if w.member {
			pending.Reason = "kubelet-down"
		}
		// K3s does not start its kubelet until the API server answers, so the cause may lie there.
		if object := s.node(ctx); object.Presence == node.NoAnswer && !object.NameUnknown {
			reason, remedy := object.Advice()
			pending.Because(reason, object.Detail, remedy)
		} else if words := node.Quote(node.LastError(s.Log(ctx)), s.Secrets); words != "" {
			pending.Because("kubelet-starting", "it last said: "+words, "")
		}
	}
	return pending
}

// Confirm is Check for a join that waits for nothing else.
func (w *Watch) Confirm(ctx context.Context, look func(context.Context) Sighting) error {
	return w.Check(ctx, w.steady(ctx, look))
}

// Observe is Confirm for a host that has joined, and also returns what was seen.
func (w *Watch) Observe(ctx context.Context, look func(context.Context) Sighting, wantReady bool) Sight {
	w.member = w.member || !w.looked
	s := w.steady(ctx, look)
	object := s.node(ctx)
	seen := s.sight(object)
	s.Ask, s.Upstreams = func(context.Context) node.Object { return object }, func(context.Context) []string { return nil }
	if seen.Lacks = w.Check(ctx, s); seen.Lacks == nil {
		seen.Lacks = awaitNode(object, wantReady)
	}
	return seen
}

// steady returns the latest sighting. While the kubelet is healthy and only has to stay so, it keeps looking, so that the
// join ends on time and not at the caller's next poll.
func (w *Watch) steady(ctx context.Context, look func(context.Context) Sighting) Sighting {
	s := look(ctx)
	w.note(s)
	// After a restart, the caller should show why, so Check is reached at once.
	for s.Down == nil && w.restarts == 0 && w.remaining() > 0 {
		retry.Say(ctx, "kubelet-starting", "the kubelet to stay up")
		if retry.Sleep(ctx, min(w.remaining(), w.timing.SteadyKubelet/5)) != nil {
			break
		}
		s = look(ctx)
		w.note(s)
	}
	return s
}

func (w *Watch) note(s Sighting) {
	if !w.looked && w.member && s.Down == nil {
		// The time for which a member's kubelet has run already counts, so that a run on a healthy member ends at once.
		w.upSince = time.Now().Add(-s.Uptime())
	}
	w.looked = true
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
}

// remaining is how much longer the kubelet must stay up. One restart does not lengthen the time, since Rancher's RKE1
// agent causes one.
func (w *Watch) remaining() time.Duration {
	return w.timing.SteadyKubelet*time.Duration(min(max(1, w.restarts), maxSteadyFactor)) - time.Since(w.upSince)
}

// awaitNode returns nil if the Node is as wanted, and otherwise a *Pending.
func awaitNode(object node.Object, wantReady bool) error {
	if object.Presence == node.Exists && (object.Ready || !wantReady) {
		return nil
	}
	pending := &Pending{What: "the Node " + object.Name + " to appear"}
	if object.Presence == node.Exists {
		pending.What = "the Node " + object.Name + " to be Ready"
	}
	reason, remedy := object.Advice()
	pending.Because(reason, object.Detail, remedy)
	return pending
}
