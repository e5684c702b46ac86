package agent

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/cleanup"
)

func (r *run) forced() bool { return r.Settings.Cleanup == config.CleanupForce }

// clean is the phase of a join.
func (r *run) clean(ctx context.Context) (err error) {
	// Once the host may have registered, what is on it is the new cluster's.
	if r.verdict.State == preflight.Joining || r.verdict.State == preflight.Fresh {
		return nil
	}
	matters := r.cleanupMatters()
	switch never := r.Settings.Cleanup == config.CleanupNever; {
	case never && matters:
		return fault.New(fault.Refused, "an earlier cluster's services or certificates are here, and cleanup is set to never").
			Fix("Remove them yourself, or set cleanup to auto.")
	case never:
		return nil
	case r.tokenDoubted && matters && !r.forced():
		return fault.New(fault.Rejected, "the server did not confirm the token, so the earlier cluster's data is left in place").
			Fix("Copy the current join command from Rancher. If you are sure of it, run join with --force.")
	}
	if r.keepsNodePassword() {
		r.host.Keep = []string{inventory.NodePassword}
		r.host.Paths = slices.DeleteFunc(r.host.Paths, func(p inventory.Path) bool { return p.Name == inventory.NodePassword })
	}
	if r.result.Cleanup, err = cleanup.Plan(ctx, r.host); err != nil || r.DryRun {
		return err
	}
	// The cleanup forgets the slot, and a new cluster of the old one's name would wait for it.
	if r.verdict.State == preflight.Leftovers {
		if err := r.releaseEtcdSlot(ctx); err != nil {
			r.Log.Warn(err)
		}
	}
	if err := r.runCleanup(ctx, nil); err != nil {
		return err
	}
	// The checks that the leftovers were in the way of.
	if err := r.takeInventory(ctx); err != nil {
		return err
	}
	return r.check(ctx)
}

func (r *run) cleanupMatters() bool {
	return r.host.Active() || slices.ContainsFunc(r.host.Paths, func(p inventory.Path) bool { return p.Identity })
}

// keepsNodePassword is true if the host may be coming back to its cluster under its name, where a new password would be rejected.
// No read-only request tells the cluster, but any other one on this server accepts the old password too.
func (r *run) keepsNodePassword() bool {
	local, _ := r.Settings.LocalNode(r.randomName())
	return r.onSystemAgent() && !r.cloned() && r.planIsOnOurServer() && cmp.Or(r.host.DistributionNode, local.Name) == r.node.Name
}

// runCleanup saves the decision before acting on it. tombstone is the join that stays on record, if any.
func (r *run) runCleanup(ctx context.Context, tombstone *state.Join) error {
	decision := &state.Cleanup{
		Containers: decidingParts(r.host), Hints: r.host.Hints,
		Quarantine: path.Join(state.Quarantines, time.Now().UTC().Format("20060102-150405.000")),
		Forced:     r.forced() && r.verdict.State != preflight.Leftovers,
	}
	if earlier := r.state.Cleanup; earlier != nil {
		decision.Quarantine, decision.Forced = earlier.Quarantine, decision.Forced || earlier.Forced && r.cleanupUnfinished()
	}
	quarantine, err := r.Settings.Root.Path(decision.Quarantine)
	if err != nil {
		return err
	}
	err = r.commit(func(s *state.State) {
		s.ID, s.Machine, s.Join, s.Cleanup = r.next.ID, state.ThisMachine(r.Settings.Root), tombstone, decision
		// Whatever the last join achieved is about to be undone.
		s.Run = state.Run{}
	})
	if err != nil {
		return err
	}
	job := cleanup.Job{Host: r.host, Docker: r.docker, Quarantine: quarantine, Log: r.Log, Waiting: r.waiting}
	if err := job.Run(ctx); err != nil {
		return err
	}
	if r.Settings.Root.Exists(decision.Quarantine) {
		r.result.Quarantine = quarantine
	}
	return r.commit(func(s *state.State) { s.Cleanup = nil })
}

// cleanupUnfinished reports whether an earlier decision to clean still covers all that is here.
// That cleanup may have removed the very tokens that justified it.
func (r *run) cleanupUnfinished() bool {
	saved := r.state.Cleanup
	// Cleanup stops RKE2 and K3s before it moves their connection, so one that runs without it is a new one.
	if r.host.Distribution() != "" && r.host.Connection == nil && !r.forced() {
		return false
	}
	return saved != nil && (!saved.Forced || r.forced()) && len(r.host.Others) == 0 && r.host.RancherPod == "" &&
		!slices.ContainsFunc(decidingParts(r.host), func(id string) bool { return !slices.Contains(saved.Containers, id) })
}

// decidingParts identifies the cluster that is on a host. It leaves out pods, which a kubelet replaces at will.
func decidingParts(host *inventory.Host) []string {
	ids := []string{}
	for _, c := range host.Containers {
		if !strings.HasPrefix(c.Name, "k8s_") {
			ids = append(ids, c.ID)
		}
	}
	if host.Connection != nil {
		ids = append(ids, host.Connection.SecretName)
	}
	return ids
}

// Cleaned is what Clean found and did, or would do.
type Cleaned struct {
	HostState  preflight.State `json:"hostState"`
	Reason     string          `json:"reason"`
	DryRun     bool            `json:"dryRun"`
	Changed    bool            `json:"changed"`
	Cleanup    []cleanup.Step  `json:"cleanup"`
	Quarantine string          `json:"quarantine,omitempty"`
}

// Clean runs the cleanup alone, once confirm has accepted the plan. It needs no join command,
// but only a server can show that a running cluster is gone.
func Clean(ctx context.Context, o Options, confirm func([]cleanup.Step) error) (*Cleaned, error) {
	r, ctx, done, err := beginAside(ctx, o)
	if err != nil {
		return nil, err
	}
	defer done()
	tombstone, err := r.admitToClean(ctx)
	if err != nil {
		return nil, r.timedOut(ctx, err)
	}
	// With --force, a link such as cni0 needs no other sign of a cluster.
	r.host.Cluster = r.host.Cluster || r.forced()
	steps, err := cleanup.Plan(ctx, r.host)
	if err != nil {
		return nil, err
	}
	result := &Cleaned{HostState: r.verdict.State, Reason: r.result.Reason, DryRun: o.DryRun, Changed: cleanup.Changes(steps), Cleanup: append([]cleanup.Step{}, steps...)}
	if o.DryRun || !result.Changed && r.state.Cleanup == nil && r.state.Join == tombstone {
		return result, nil
	}
	if result.Changed {
		if err := confirm(steps); err != nil {
			return nil, err
		}
	}
	if err := r.runCleanup(ctx, tombstone); err != nil {
		return nil, r.timedOut(ctx, err)
	}
	result.Quarantine = r.result.Quarantine
	return result, nil
}

func (r *run) admitToClean(ctx context.Context) (tombstone *state.Join, err error) {
	if err := r.awaitInventory(ctx); err != nil {
		return nil, err
	}
	s := r.Settings
	// --force must work with the server down, and files alone need no server.
	if (r.host.Active() || r.state.Join != nil) && (s.Method != "" || s.Cluster != "") && !r.forced() {
		quick, cancel := context.WithTimeout(ctx, 2*s.SettleTime)
		defer cancel()
		if err := r.reachCluster(quick, nil); err != nil {
			r.Log.Warnf("the server cannot say whose host this is: %v", err)
		}
	}
	v := r.judge(ctx)
	if v.State == preflight.Left {
		// A reboot must still not bring it back.
		tombstone = r.state.Join
		tombstone.Left = true
		v = r.judgeWithoutPast(ctx)
	}
	r.found(v)
	if (v.State == preflight.Member || v.State == preflight.Joining) && !r.forced() {
		return nil, fault.New(fault.Refused, "the host's state is %s: %s", v.State, v.Reason).
			Fix("Delete the node in Rancher first. To clean it regardless, use --force.")
	}
	if len(r.host.Others) > 0 {
		r.verdict = r.judgeWithoutPast(ctx)
	}
	return tombstone, r.refusal()
}
