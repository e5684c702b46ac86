package agent

import (
	"cmp"
	"context"
	"path"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hoststate"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/cleanup"
)

// clean is the phase of a join.
func (r *run) clean(ctx context.Context) (err error) {
	if r.decision.NeedsToken {
		r.Log.Warn("an earlier cluster's files are left in place, because the server did not confirm the token; they do not stand in the way")
	}
	if r.decision.Action != hoststate.Wipe {
		return nil
	}
	if r.keepsNodePassword() {
		r.host.Keep = []string{inventory.NodePassword}
		r.host.Paths = slices.DeleteFunc(r.host.Paths, func(p inventory.Path) bool { return p.Name == inventory.NodePassword })
	}
	if r.result.Cleanup, err = cleanup.Plan(ctx, r.host); err != nil || r.DryRun {
		return err
	}
	if err := r.runCleanup(ctx, r.inquiry(hoststate.Join), r.result.Cleanup); err != nil {
		return err
	}
	// Run the checks again. Some, such as ports, were skipped while the old cluster was running.
	if err := r.takeInventory(ctx); err != nil {
		return err
	}
	return r.check(ctx)
}

// keepsNodePassword is true if the host may be coming back to its cluster under its name, where a new password would be rejected.
// No read-only request tells the cluster, but any other one on this server accepts the old password too.
func (r *run) keepsNodePassword() bool {
	local, _ := r.Settings.LocalNode(r.randomName())
	return r.onSystemAgent() && !r.cloned() && r.decision.Verdict.State != hoststate.Clone && r.planIsOnOurServer() &&
		cmp.Or(r.host.DistributionNode, local.Name) == r.node.Name
}

// recheck gathers the proof again, on a fresh look at the host, and fails unless it still permits the cleanup.
func recheck(ctx context.Context, q hoststate.Inquiry, host *inventory.Host) error {
	if q.Host.Connection == nil || host.Connection == nil || *q.Host.Connection != *host.Connection {
		// The plan that was asked for says nothing about another connection file.
		q.Plan = nil
	}
	q.Host = host
	switch d := q.Recheck(ctx); {
	case d.Action == hoststate.Wipe, d.Verdict.State == hoststate.Fresh:
		return nil
	case d.Verdict.State == hoststate.Unknown:
		return fault.New(fault.Timeout, "the cleanup stopped, because its proof could not be gathered again: %s", d.Verdict.Reason).
			Fix("Run nodegate again when the server answers.")
	default:
		return fault.New(fault.Refused, "the cleanup stopped, because the host's state is now %s: %s", d.Verdict.State, d.Verdict.Reason).
			Fix("Run nodegate again to see where the host stands.")
	}
}

// runCleanup carries out a plan, and no more. It gathers the proof again first, and before each stage.
func (r *run) runCleanup(ctx context.Context, q hoststate.Inquiry, plan []cleanup.Step) error {
	now, err := inventory.Take(ctx, r.Settings.Root, r.docker, r.host.Hints)
	if err != nil {
		return fault.New(fault.Timeout, "looking at the host again: %w", err).Fix("Check Docker, then run nodegate again.")
	}
	if err := recheck(ctx, q, now); err != nil {
		return err
	}
	v := r.decision.Verdict
	begun := &state.Cleanup{
		Containers: hoststate.ClusterParts(r.host), Hints: r.host.Hints,
		Quarantine: path.Join(state.Quarantines, time.Now().UTC().Format("20060102-150405.000")),
		Forced:     v.RestsOnForce(), OfClone: v.State == hoststate.Clone,
	}
	if earlier := r.state.Cleanup; earlier != nil {
		begun.Quarantine, begun.Forced = earlier.Quarantine, begun.Forced || earlier.Forced && q.CleanupCovers()
	}
	quarantine, err := r.Settings.Root.Path(begun.Quarantine)
	if err != nil {
		return err
	}
	r.settleEtcdSlot(ctx)
	err = r.commit(func(s *state.State) {
		if r.decision.HasLeft {
			// The join stays on record, so that a reboot does not bring the host back.
			s.Join.Left = true
		} else {
			s.Join = nil
		}
		s.ID, s.Machine, s.Cleanup = r.next.ID, state.ThisMachine(r.Settings.Root), begun
		// Whatever the last join achieved is about to be undone.
		s.Run = state.Run{}
	})
	if err != nil {
		return err
	}
	q.Cleanup = savedCleanup(begun)
	job := cleanup.Job{
		Host: r.host, Docker: r.docker, Quarantine: quarantine, Log: r.Log, Waiting: r.waiting,
		Approved:  append([]cleanup.Step{}, plan...),
		Reconfirm: func(ctx context.Context, host *inventory.Host) error { return recheck(ctx, q, host) },
	}
	if err := job.Run(ctx); err != nil {
		return err
	}
	if r.Settings.Root.Exists(begun.Quarantine) {
		r.result.Quarantine = quarantine
	}
	return r.commit(func(s *state.State) { s.Cleanup = nil })
}

// settleEtcdSlot deals with the old cluster's etcd slot before the cleanup erases our record of it. It releases the slot
// if the node is proved gone, since a new cluster of the same name would wait for it for ever. After a forced cleanup
// the cluster may still count on a half-added member, so the slot stays held and the operator is told.
func (r *run) settleEtcdSlot(ctx context.Context) {
	if !r.decision.Verdict.RestsOnForce() {
		if err := r.releaseEtcdSlot(ctx); err != nil {
			r.Log.Warn(err)
		}
	}
	if j := r.state.Join; j != nil && j.EtcdSlot != "" && !r.cloned() {
		r.Log.Warnf("this host may still hold the etcd slot of the cluster %s, which other etcd hosts wait for. "+
			"Once its node is deleted in Rancher, run: nodegate lease release %s", j.EtcdSlot, j.Node.Name)
	}
}

// Cleaned is what Clean found and did, or would do.
type Cleaned struct {
	HostState  preflight.State      `json:"hostState"`
	Reason     string               `json:"reason"`
	Evidence   []hoststate.Evidence `json:"evidence,omitempty"`
	DryRun     bool                 `json:"dryRun"`
	Changed    bool                 `json:"changed"`
	Cleanup    []cleanup.Step       `json:"cleanup"`
	Quarantine string               `json:"quarantine,omitempty"`
}

// Clean runs the cleanup alone, once confirm has accepted the plan. It needs no join command,
// but only a server can show that a running cluster is gone.
func Clean(ctx context.Context, o Options, confirm func([]cleanup.Step) error) (*Cleaned, error) {
	r, ctx, done, err := beginAside(ctx, o)
	if err != nil {
		return nil, err
	}
	defer done()
	q, err := r.admitToClean(ctx)
	if err != nil {
		return nil, r.timedOut(ctx, err)
	}
	// With force, a link such as cni0 needs no other sign of a cluster.
	r.host.Cluster = r.host.Cluster || q.Intent.Force != hoststate.NoForce
	steps, err := cleanup.Plan(ctx, r.host)
	if err != nil {
		return nil, err
	}
	result := &Cleaned{
		HostState: r.result.HostState, Reason: r.result.Reason, Evidence: r.result.Evidence,
		DryRun: o.DryRun, Changed: cleanup.Changes(steps), Cleanup: append([]cleanup.Step{}, steps...),
	}
	stateIsRight := r.state.Cleanup == nil && (r.state.Join == nil || r.decision.HasLeft && r.state.Join.Left)
	if o.DryRun || !result.Changed && stateIsRight {
		return result, nil
	}
	if result.Changed {
		if err := confirm(steps); err != nil {
			return nil, err
		}
	}
	if err := r.runCleanup(ctx, q, steps); err != nil {
		return nil, r.timedOut(ctx, err)
	}
	result.Quarantine = r.result.Quarantine
	return result, nil
}

func (r *run) admitToClean(ctx context.Context) (q hoststate.Inquiry, err error) {
	if err := r.awaitInventory(ctx); err != nil {
		return q, err
	}
	s := r.Settings
	// --force must work with the server down, and files alone need no server.
	if (r.host.Active() || r.host.Connection != nil || r.state.Join != nil) && (s.Method != "" || s.Cluster != "") && !r.Force {
		quick, cancel := context.WithTimeout(ctx, 2*s.SettleTime)
		defer cancel()
		if err := r.reachCluster(quick, nil); err != nil {
			r.Log.Warnf("the server cannot say whose host this is: %v", err)
		}
		r.identifyCommandsCluster(ctx)
	}
	q = r.inquiry(hoststate.Clean)
	r.found(q.Decide(ctx))
	return q, r.refusal()
}
