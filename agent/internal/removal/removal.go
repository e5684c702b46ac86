// Package removal takes a node out of its cluster through Rancher's API, in the safe order: check that the cluster can
// spare it, take the etcd slot, drain, delete, and wait until the cluster is healthy without it. It does not touch the host.
package removal

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/internal/ledger"
	"github.com/nodegate/nodegate/agent/internal/method"
	"github.com/nodegate/nodegate/agent/internal/slots"
	"github.com/nodegate/nodegate/agent/internal/target"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// maxDrain bounds the time that Rancher is given for a drain.
const maxDrain = time.Hour

// Removal is one node's way out of its cluster. After a crash, a new one with the same ledger carries on.
type Removal struct {
	// Target must have its Cluster.
	Target target.Target
	Ledger *ledger.Ledger
	Slots  slots.Client
	Log    logrus.FieldLogger
	Rules  Rules
	// DryRun keeps Admit from changing the lease store.
	DryRun bool

	// IsNode picks the node out of Rancher's list.
	IsNode func(rancherapi.Node) bool
	// Identity is the node's hoststate.NodeIdentity. It is saved, so that this removal never justifies cleaning another node.
	Identity []string
	// AlreadyDown names the other nodes that were down before this removal began. The cluster's recovery does not wait for them.
	AlreadyDown []string
	// SlotHeld means that the etcd slot is pinned for this node already, under another holder.
	SlotHeld bool
}

// Admit returns the node if it may be removed, or nil if Rancher is removing it already or an earlier run has deleted it.
func (r Removal) Admit(ctx context.Context) (*rancherapi.Node, error) {
	join := r.Ledger.Join()
	if join.Left {
		return nil, nil
	}
	node, others, err := r.settledNodes(ctx)
	switch {
	case err != nil:
		return nil, err
	case node == nil && !join.Leaving:
		return nil, fault.Refused.New("node-not-listed", "the cluster %s does not list this host, %s", r.Target.Cluster.Name, join.Node.Name).
			Fix("If it was deleted, use: nodegate clean. If it registered with an address that is not its own, give that as --address.")
	case node == nil:
		return nil, nil
	case node.Removing():
		if err := r.Ledger.BeginLeaving(r.Identity); err != nil {
			return nil, err
		}
		return nil, r.Ledger.MarkDeleted()
	}
	if err := cmp.Or(rancherapi.Client{}.MayDelete(r.Target.Cluster, *node), r.Rules.MayLeave(*node, others)); err != nil {
		return nil, r.abort(ctx, err)
	}
	return node, nil
}

// Remove takes the etcd slot if the node needs it, then drains the node and deletes it.
// The slot stays held, until the caller has seen the cluster recover.
func (r Removal) Remove(ctx context.Context, node rancherapi.Node) error {
	if takesSlot(node) && !r.SlotHeld {
		cluster := r.Target.Cluster
		turn, err := r.Slots.TakeEtcdTurn(ctx, r.Ledger.Join().Node.Name, method.Of(cluster).EtcdSlot(cluster), r.readyToLeave)
		if err != nil {
			return err
		}
		defer turn.DropUnpinned(ctx)
		if err := turn.Pin(ctx); err != nil {
			return err
		}
	}
	if err := r.Ledger.BeginLeaving(r.Identity); err != nil {
		return err
	}
	gone, err := r.drain(ctx)
	if gone {
		return nil
	}
	if err != nil {
		return r.abortAfterDrain(ctx, err)
	}
	return r.delete(ctx, node)
}

func (r Removal) delete(ctx context.Context, node rancherapi.Node) error {
	r.Log.Infof("deleting the node %s in Rancher", node.Name())
	tries := 0
	err := r.Target.AskAPI(ctx, func(api rancherapi.Client) error {
		tries++
		return api.Delete(ctx, r.Target.Cluster, node)
	})
	if err == nil {
		return r.Ledger.MarkDeleted()
	}
	// Abort only if we sent one request and Rancher rejected it. In any other case the node may have been deleted,
	// so the etcd slot and the Leaving mark stay.
	if tries == 1 && fault.KindOf(err) == fault.Rejected {
		return r.abortAfterDrain(ctx, err)
	}
	return err
}

func (r Removal) abortAfterDrain(ctx context.Context, cause error) error {
	r.Log.Warn("the node stays in the cluster, and may be cordoned; run the command again, or uncordon it in Rancher")
	return r.abort(ctx, cause)
}

// abort ends a removal that has removed nothing, and frees the etcd slot so that other etcd hosts need not wait.
// A host that has not finished joining keeps its slot, since its member may be half added.
func (r Removal) abort(ctx context.Context, cause error) error {
	errs, join := []error{cause}, r.Ledger.Join()
	if join.Leaving {
		errs = append(errs, r.Ledger.AbortLeaving())
	}
	if join.Joined && !r.DryRun {
		errs = append(errs, r.Slots.ReleaseEtcd(ctx))
	}
	return errors.Join(errs...)
}

// readyToLeave judges the cluster afresh, since the host that had the etcd slot before this one may have changed it.
func (r Removal) readyToLeave(ctx context.Context) error {
	node, others, err := r.settledNodes(ctx)
	if err != nil || node == nil || node.Removing() {
		return err
	}
	return r.Rules.mayLeaveNow(*node, others)
}

const reasonDraining fault.Reason = "draining"

// drain returns once a single answer from Rancher shows both that the node needs no more draining and that the
// cluster can spare it. gone is set if somebody else has deleted the node meanwhile.
func (r Removal) drain(ctx context.Context) (gone bool, err error) {
	// An earlier drain's error can show for a moment, and so can a node that is not Ready. Neither is believed until it lasts.
	timing, asked := r.Target.Timing(), false
	failed, down := retry.Patience{Limit: timing.Absence}, retry.Patience{Limit: timing.Absence}
	wait := retry.Wait{Reason: reasonDraining, What: "the node to be drained", Remedy: "Run the command again, with a longer --timeout if need be."}
	err = timing.Polling().Until(ctx, nil, wait, func() error {
		node, others, err := r.settledNodes(ctx)
		if err != nil || node == nil || node.Removing() {
			gone = err == nil
			return err
		}
		// Rancher offers a drain only for workers, and only while they are up.
		if node.Worker && !node.Healthy() && !node.Pending() && !down.Lasted() {
			return retry.Wait{Reason: reasonDraining, What: "the node, which is " + node.State + ", to come back so that it can be drained"}
		}
		if node.State == "drained" || !node.Healthy() || !node.Worker {
			return r.Rules.mayLeaveNow(*node, others)
		}
		down.Reset()
		if !asked && node.State != "draining" {
			if err := r.requestDrain(ctx, *node); err != nil {
				return err
			}
			asked = true
		}
		if node.Transitioning == "error" {
			return failed.After(fault.Check.New("drain-failed", "the drain failed: %s", node.TransitioningMessage).Fix("Move or delete the pods that it names."))
		}
		failed.Reset()
		return retry.Wait{Reason: reasonDraining, What: strings.TrimSuffix(wait.What+": "+node.TransitioningMessage, ": ")}
	})
	return gone, err
}

func (r Removal) requestDrain(ctx context.Context, node rancherapi.Node) error {
	api, err := r.Target.API(ctx)
	if err != nil {
		return err
	}
	deadline, _ := ctx.Deadline()
	return api.Drain(ctx, node, min(time.Until(deadline), maxDrain))
}
