package registration

import (
	"cmp"
	"context"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
)

// This file decides when a join has succeeded, for both join methods: the kubelet has stayed healthy without a
// restart, and its Node exists. A health check alone shows neither, since a kubelet that dies a second after each start
// passes one, and so does a kubelet that never reaches its API server.

// A kubelet that was seen to restart n times must stay up n times as long, up to this factor.
const maxSteadyFactor = 6

// AskTimeout is how long a join gives the API server to answer. One that is starting, or far away, can take seconds.
const AskTimeout = 5 * time.Second

// Watch follows one node through a join.
type Watch struct {
	timing retry.Timing
	// member is set if the first look was at a node that had joined already, whose kubelet is then not merely starting.
	member bool

	// looked is set after the first look, and run is the last run of the kubelet that was seen healthy.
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

// Check looks once. It returns nil if the node is up, a fault if the kubelet will plainly not come up, and
// otherwise a *Pending. Calling it while other things are awaited lets that time count towards the kubelet's.
func (w *Watch) Check(ctx context.Context, o node.Observer) error {
	return w.judge(ctx, o, w.look(ctx, o), o.Node)
}

func (w *Watch) judge(ctx context.Context, o node.Observer, k node.Kubelet, ask func(context.Context) node.Object) error {
	if k.Down == nil && w.remaining() <= 0 {
		delete(w.failing, node.KubeletName)
		return awaitNode(ask(ctx), false)
	}
	pending := &Pending{Reason: "kubelet-starting", What: "the kubelet to stay up", Remedy: "See " + k.LogHint + "."}
	program, exited := o.Explain(ctx, k)
	if exited {
		if err := w.Blame(pending, "kubelet-crashing", program); err != nil {
			return err
		}
		return pending
	}
	if k.Down != nil {
		pending.What = "the kubelet to become healthy"
		if w.member {
			pending.Reason = "kubelet-down"
		}
		// K3s does not start its kubelet until the API server answers, so the cause may lie there.
		if object := ask(ctx); object.Presence == node.NoAnswer && !object.NameUnknown {
			reason, remedy := object.Advice()
			pending.Add(node.Cause{Reason: reason, Seen: object.Detail, Remedy: remedy, Follows: true})
		} else if program.LastError != "" {
			pending.Add(node.Cause{Reason: "kubelet-starting", Seen: "it last said: " + program.LastError, Follows: true})
		}
	}
	return pending
}

// Confirm is Check for a join that waits for nothing else.
func (w *Watch) Confirm(ctx context.Context, o node.Observer) error {
	return w.judge(ctx, o, w.steady(ctx, o), o.Node)
}

// Observe is Confirm for a host that has joined, and also returns what was seen.
func (w *Watch) Observe(ctx context.Context, o node.Observer, wantReady bool) Sight {
	w.member = w.member || !w.looked
	k := w.steady(ctx, o)
	object := o.Node(ctx)
	seen := sightOf(k, object)
	if seen.Lacks = w.judge(ctx, o, k, func(context.Context) node.Object { return object }); seen.Lacks == nil {
		seen.Lacks = awaitNode(object, wantReady)
	}
	return seen
}

// steady returns the latest look. While the kubelet is healthy and only has to stay so, it keeps looking, so that the
// join ends on time and not at the caller's next poll.
func (w *Watch) steady(ctx context.Context, o node.Observer) node.Kubelet {
	k := w.look(ctx, o)
	// After a restart, the caller should show why, so Check is reached at once.
	for k.Down == nil && w.restarts == 0 && w.remaining() > 0 {
		retry.Say(ctx, "kubelet-starting", "the kubelet to stay up")
		if retry.Sleep(ctx, min(w.remaining(), w.timing.SteadyKubelet/5)) != nil {
			break
		}
		k = w.look(ctx, o)
	}
	return k
}

// look looks at the kubelet, and notes its restarts and how long it has been up.
func (w *Watch) look(ctx context.Context, o node.Observer) node.Kubelet {
	k := o.Kubelet(ctx)
	if !w.looked && w.member && k.Down == nil {
		// The time for which a member's kubelet has run already counts, so that a run on a healthy member ends at once.
		w.upSince = time.Now().Add(-o.Uptime())
	}
	w.looked = true
	if k.Down != nil {
		w.upSince = time.Time{}
		return k
	}
	restarted := k.Run != "" && w.run != "" && k.Run != w.run
	if restarted {
		w.restarts++
	}
	if restarted || w.upSince.IsZero() {
		w.upSince = time.Now()
	}
	w.run = cmp.Or(k.Run, w.run)
	return k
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
	pending.Add(node.Cause{Reason: reason, Seen: object.Detail, Remedy: remedy, Follows: object.Presence != node.Refused})
	return pending
}

// sightOf describes the host by its kubelet and its Node.
func sightOf(k node.Kubelet, object node.Object) Sight {
	seen := Sight{Outcome: outcomeOf(k, object), Addresses: object.Addresses, InUse: object.InternalIPs, RolesByLabel: true}
	if object.Presence == node.Exists {
		seen.Name = object.Name
	}
	seen.Roles = role.Labelled(object.Labels, "node-role.kubernetes.io/", "")
	return seen
}

func outcomeOf(k node.Kubelet, object node.Object) (o Outcome) {
	o.KubeletHealthy = Yes("")
	if k.Down != nil {
		o.KubeletHealthy = No(k.Down.Error())
	}
	switch {
	case object.Presence == node.Exists && object.Ready:
		o.NodeExists, o.NodeReady = Yes(object.Name), Yes("")
	case object.Presence == node.Exists:
		o.NodeExists, o.NodeReady = Yes(object.Name), No(object.Detail)
	case object.Presence == node.Gone:
		o.NodeExists, o.NodeReady = No(object.Detail), No("there is no Node")
	case object.CannotAsk():
		o.NodeExists = Unknown("the Node cannot be asked for: " + object.Detail)
		o.NodeReady = Unknown("the Node cannot be asked for")
	default:
		o.NodeExists, o.NodeReady = Unknown(object.Detail), Unknown("the Node could not be read")
	}
	return o
}
