package host

import (
	"context"
	"path"
	"time"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// This file carries out a cleanup that was decided on, for join, clean, seal and leave alike.
// It saves the decision before it acts, and gathers the proof again before each stage, because proof goes stale.

// Order is a cleanup that may go ahead.
type Order struct {
	// Inquiry is the one that Decision came from. Its Host is the inventory that Plan was made from.
	Inquiry  hoststate.Inquiry
	Decision hoststate.Decision
	// Plan is what was shown or logged. No more than this is done.
	Plan []cleanup.Step
	// ReleaseEtcd frees the Leases that the host has pinned. It is nil for a command that reaches none.
	ReleaseEtcd func(context.Context) error
}

// Wipe carries out an order. It returns the path of the quarantine, or "" if nothing had to be kept.
// RebootDue then says whether the host is fit for another cluster.
func (h *Host) Wipe(ctx context.Context, o Order) (quarantine string, err error) {
	q, host := o.Inquiry, o.Inquiry.Host
	now, err := inventory.Take(ctx, host.Root, h.Docker, host.Hints)
	if err != nil {
		return "", fault.Timeout.New("cleanup-proof-missing", "looking at the host again: %w", err).Fix("Check Docker, then run nodegate again.")
	}
	if err := recheck(ctx, q, now); err != nil {
		return "", err
	}
	begun := h.record(o)
	if quarantine, err = host.Root.Path(begun.Quarantine); err != nil {
		return "", err
	}
	h.settleEtcdSlot(ctx, o)
	if err := h.Ledger.BeginCleanup(begun, o.Decision.HasLeft); err != nil {
		return "", err
	}
	q.Cleanup = &begun
	job := cleanup.Job{
		Host: host, Docker: h.Docker, Quarantine: quarantine, Log: h.Log,
		// The list must not be nil, which would approve everything.
		Approved:  o.Plan,
		Reconfirm: func(ctx context.Context, host *inventory.Host) error { return recheck(ctx, q, host) },
	}
	if err := job.Run(ctx); err != nil {
		return "", err
	}
	if !host.Root.Exists(begun.Quarantine) {
		quarantine = ""
	}
	reboot, err := rebootFor(ctx, host)
	if err != nil {
		return "", err
	}
	return quarantine, h.Ledger.Commit(state.EndCleanup(reboot))
}

// record returns the cleanup to save. One that carries on an earlier run's uses the same quarantine.
func (h *Host) record(o Order) hoststate.SavedCleanup {
	v, host := o.Decision.Verdict, o.Inquiry.Host
	begun := hoststate.SavedCleanup{
		Containers: hoststate.ClusterParts(host), Hints: host.Hints,
		Quarantine: path.Join(state.Quarantines, time.Now().UTC().Format("20060102-150405.000")),
		Forced:     v.RestsOnForce(), OfClone: v.State == hoststate.Clone,
	}
	if earlier := h.Ledger.Cleanup(); earlier != nil {
		begun.Quarantine, begun.Forced = earlier.Quarantine, begun.Forced || earlier.Forced && o.Inquiry.CleanupCovers()
	}
	return begun
}

// recheck gathers the proof again, on a fresh look at the host, and fails unless it still permits the cleanup.
func recheck(ctx context.Context, q hoststate.Inquiry, host *inventory.Host) error {
	if q.Host.Connection == nil || host.Connection == nil || *q.Host.Connection != *host.Connection {
		// The plan that was asked for says nothing about another connection file.
		q.Ask.Plan = nil
	}
	q.Host = host
	switch d := q.Recheck(ctx); {
	case d.Action == hoststate.Wipe, d.Verdict.State == hoststate.Fresh:
		return nil
	case d.Verdict.State == hoststate.Unknown:
		return fault.Timeout.New("cleanup-proof-missing", "the cleanup stopped, because its proof could not be gathered again: %s", d.Verdict.Reason).
			Fix("Run nodegate again when the server answers.")
	default:
		return fault.Refused.New("host-changed", "the cleanup stopped, because the host's state is now %s: %s", d.Verdict.State, d.Verdict.Reason).
			Fix("Run nodegate again to see where the host stands.")
	}
}

// settleEtcdSlot deals with the old cluster's etcd slot before the cleanup erases our record of it. It releases the slot
// if the node is proved gone, since a new cluster of the same name would wait for it for ever. After a forced cleanup
// the cluster may still count on a half-added member, so the slot stays held and the operator is told.
func (h *Host) settleEtcdSlot(ctx context.Context, o Order) {
	if !o.Decision.Verdict.RestsOnForce() && o.ReleaseEtcd != nil {
		if err := o.ReleaseEtcd(ctx); err != nil {
			h.Log.Warn(err)
		}
	}
	if join := h.Ledger.Join(); join != nil && join.EtcdSlot != "" && !h.Ledger.Cloned() {
		h.Log.Warnf("this host may still hold the etcd slot of the cluster %s, which other etcd hosts wait for. "+
			"Once its node is deleted in Rancher, run: nodegate lease release %s", join.EtcdSlot, join.Node.Name)
	}
}
