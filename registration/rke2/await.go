package rke2

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
)

// Await returns once the plan is applied, its probes pass, the unit is active, the kubelet has stayed up and its Node exists.
// An applied plan is not enough, because the plan starts the unit without waiting for it.
func (j *join) Await(ctx context.Context) error {
	timing := retry.TimingFor(j.Settle)
	w := &wait{join: j, abandoned: retry.Patience{Limit: timing.GoneWhileJoining}, rejected: retry.Patience{Limit: timing.FinalError}}
	return j.watchPlan(ctx, func(p *node.Secret) error { return w.judge(ctx, p) })
}

// wait is what Await remembers from one reading of the plan Secret to the next.
type wait struct {
	*join
	abandoned, rejected retry.Patience
	// failedAttempt and failure are the last failed attempt at the plan and its output, so that the journal is read once for each.
	failedAttempt, failure string
}

// judge returns nil if the host has joined, a fault if it will not, and otherwise what is still awaited.
func (w *wait) judge(ctx context.Context, p *node.Secret) error {
	w.follow(p.Plan.OnHost(w.Root))
	if p.EtcdIsUp() {
		if err := w.Etcd.Release(ctx); err != nil {
			return err
		}
	}
	var unit node.Program
	if w.observer.Unit != "" {
		unit = w.observer.Program(ctx, w.observer.Unit)
	}
	pending := w.lacking(p, unit)
	switch {
	case pending == nil && !w.expectsKubelet():
		return nil
	case pending == nil:
		return w.watch.Confirm(ctx, w.observer)
	}
	if err := w.explainFailure(ctx, p, pending); err != nil {
		return err
	}
	if err := w.explainPrograms(ctx, p, unit, pending); err != nil {
		return err
	}
	return pending
}

// lacking returns the first thing that Rancher's agent or systemd has yet to report, or nil.
func (w *wait) lacking(p *node.Secret, unit node.Program) *registration.Pending {
	switch _, unhealthy := p.Probes(); {
	case p.Failed():
		return &registration.Pending{Reason: "plan-failed", What: "the plan, which has failed, to be applied"}
	case !p.Applied():
		return &registration.Pending{Reason: "plan-applying", What: "the agent to apply the plan", Remedy: "See journalctl -u rancher-system-agent."}
	case len(unhealthy) > 0:
		return &registration.Pending{Reason: "probes-failing", What: "these probes to pass: " + strings.Join(unhealthy, ", ")}
	case w.observer.Unit != "" && unit.State != "active":
		return &registration.Pending{Reason: "unit-starting", What: unit.Name + " to become active", Remedy: unit.Remedy()}
	}
	return nil
}

// explainFailure adds a failed plan's output to the wait. It returns a fault if the cluster or the agent has given its last word.
func (w *wait) explainFailure(ctx context.Context, p *node.Secret, pending *registration.Pending) error {
	var output string
	if p.Failed() {
		output = w.failureOutput(ctx, p)
	}
	// RKE2 and K3s go on running, and trying, after each of these two messages.
	evidence := output + w.observer.Journal(ctx, 50, time.Minute)
	if node.NodePassword.In(evidence) {
		return w.rejected.After(w.passwordRejected())
	}
	w.rejected.Reset()
	if obstacle, found := node.EtcdObstacle(ctx, w.Root, evidence); found {
		pending.Add(obstacle)
	} else if node.LearnerSeat.In(evidence) {
		return retry.Wait{Reason: node.LearnerSeat.Reason, Remedy: node.LearnerSeat.Remedy, What: "etcd's one seat for a joining member"}
	}
	if !p.Failed() {
		w.abandoned.Reset()
		return nil
	}
	reason, remedy := pending.Reason, "Mend the cause."
	if symptom, known := node.Recognize(output); known {
		reason, remedy = symptom.Reason, symptom.Remedy
	}
	if p.Abandoned() {
		return w.abandoned.After(fault.Check.New("plan-abandoned", "the plan failed, and the agent will not try it again: %s", output).
			Fix(remedy + " Then change the cluster so that Rancher makes a new plan, or delete the Machine and run join with --rejoin."))
	}
	// A first failure often passes, because the agent tries the plan again.
	w.abandoned.Reset()
	pending.Because(reason, strings.Join(strings.Fields(output), " "), remedy)
	return nil
}

// failureOutput returns the end of what the failed plan printed, and logs it when it is new.
func (w *wait) failureOutput(ctx context.Context, p *node.Secret) string {
	if w.failedAttempt == p.Attempt() {
		return w.failure
	}
	output := p.FailureOutput(ctx, w.Root, w.Token)
	// If nothing was found, the journal may only be behind the Secret, so the next call looks again.
	if output != "" {
		w.failedAttempt = p.Attempt()
	}
	output = cmp.Or(output, node.NoOutput)
	if output != w.failure {
		w.Log.Warnf("the plan failed: %s", output)
	}
	w.failure = output
	return output
}

func (w *wait) passwordRejected() error {
	return fault.Rejected.New(node.NodePassword.Reason, "the cluster rejects the node password, because it remembers another for the name %s", w.Node.Name).
		Fix(node.NodePassword.Remedy)
}

// explainPrograms adds to the wait whatever is down on the host, from the bottom up: the agent, the way to the server, the
// distribution, the kubelet, the control plane's pods and the probes. It returns a fault if one of them will plainly not come up.
func (w *wait) explainPrograms(ctx context.Context, p *node.Secret, unit node.Program, pending *registration.Pending) error {
	_, unhealthy := p.Probes()
	var failures []error
	if w.Root.Live() {
		agent := w.observer.Program(ctx, inventory.AgentUnit)
		failures = append(failures, w.watch.Blame(pending, "agent-down", agent))
	}
	if w.observer.Unit != "" && (!unit.Well || len(unhealthy) > 0) {
		for _, port := range w.unreachablePorts(ctx, w.observer.Plan) {
			pending.Because("server-port-blocked", port.String(), port.Remedy())
		}
	}
	// A unit that is not up yet and has logged no error is only starting.
	if unit.Well || unit.LastError != "" || unit.Restarts > 0 {
		failures = append(failures, w.watch.Blame(pending, "distribution-down", unit))
	}
	if w.observer.Plan.HasKubelet() {
		err := w.watch.Check(ctx, w.observer)
		// A Node that is merely not there yet is no cause: the wait for it comes later.
		if node, ok := errors.AsType[*registration.Pending](err); ok && len(node.Causes) > 0 && node.Reason != "node-absent" && node.Reason != "node-unseen" {
			pending.Include(node)
		}
		failures = append(failures, err)
	}
	for _, name := range unhealthy {
		if pod, found := node.StaticPodProgram(w.Root, name, w.observer.AllSecrets()); found && pod.Restarts > 0 {
			failures = append(failures, w.watch.Blame(pending, "control-plane-down", pod))
		}
	}
	// A server's unit does not become active until its control plane is up. Until then, a probe that only gets no answer says nothing new.
	if p.Applied() && (unit.Well || unit.Waits()) {
		for i, cause := range w.observer.RunProbes(ctx, p.Plan, unhealthy) {
			if !cause.Follows || i == 0 && unit.Well {
				pending.Add(cause)
			}
		}
	}
	if i := slices.IndexFunc(failures, fault.Final); i >= 0 {
		return failures[i]
	}
	return nil
}
