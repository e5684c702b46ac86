package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// cameUp reports whether Kubernetes has been started on this host, whatever Rancher says of it.
func (r *run) cameUp() bool {
	return r.host.Has(inventory.Kubelet) || r.host.Distribution() != "" || r.host.HasEtcdData()
}

// mayLeave refuses a departure that the rest of the cluster would not survive.
func (r *run) mayLeave(me rancherapi.Node, others rancherapi.Nodes) error {
	switch {
	case me.Pending() && !r.cameUp():
		return nil
	case me.Pending() && me.Etcd && r.host.HasEtcdData():
		return fault.New(fault.Refused, "this host may be an etcd member, and Rancher, which has it as %s, would not take that member out", me.State).
			Fix("Let the join finish. Or remove the member with etcdctl, delete the node in Rancher, and run: nodegate clean --force")
	case takesSlot(me) && r.state.Join.Leased && !r.Settings.Lease.Enabled() && !r.ForceLeave:
		return fault.New(fault.Refused, "this host joined with a lease, and none is configured now").
			Fix("A systemd credential is seen only by the unit, so give it as NODEGATE_LEASE_TOKEN_FILE. To leave unordered, use --force.")
	}
	// A node that is being drained may be leaving too.
	staying := others.Where(func(n rancherapi.Node) bool { return n.Healthy() && !strings.HasPrefix(n.State, "drain") })
	for _, role := range allRoles {
		if me.Has(role) && len(staying.With(role)) == 0 {
			return fault.New(fault.Refused, "no other healthy node has the role %s", role).Fix("Add one first, or delete the whole cluster in Rancher.")
		}
	}
	rest := others.With("etcd").Where(func(n rancherapi.Node) bool { return !n.Pending() })
	sick := rest.Where(func(n rancherapi.Node) bool { return !n.Healthy() })
	switch {
	case !me.Etcd:
	case len(rest)-len(sick) <= len(rest)/2:
		return fault.New(fault.Refused, "the other %d etcd nodes would lack quorum, since these are not healthy: %s", len(rest), sick.Names()).Fix("Mend or remove those first.")
	case len(rest) == 1 && !r.ForceLeave:
		return fault.New(fault.Refused, "etcd has two members, and any fault while one of them leaves loses the cluster").Fix("Take a snapshot, then use --force.")
	}
	return nil
}

// takesSlot includes the control plane, whose last two nodes are not drained and so would not see each other go.
func takesSlot(n rancherapi.Node) bool { return n.Etcd || n.ControlPlane }

// removeNode drains the node and deletes it.
func (r *run) removeNode(ctx context.Context, me rancherapi.Node) error {
	if takesSlot(me) {
		// The names that a join uses.
		name := r.cluster.Name
		if r.cluster.RKE != nil {
			name = r.cluster.ID
		}
		slot, err := r.takeEtcdSlot(ctx, name, r.turnToLeave)
		if err != nil {
			return err
		}
		defer r.dropUnpinned(ctx, slot)
		if err := r.pin(ctx, slot, name); err != nil {
			return err
		}
	}
	if err := r.beginLeaving(); err != nil {
		return err
	}
	gone, err := r.drain(ctx)
	if gone {
		return nil
	}
	if err == nil {
		r.Log.Infof("deleting the node %s in Rancher", me.Name())
		tries := 0
		err = r.askServer(ctx, func() error {
			tries++
			return r.api().Delete(ctx, r.cluster, me)
		})
		if err == nil {
			return r.commit(func(s *state.State) { s.Join.Deleted = true })
		}
		// Unless the only request was refused, one may have been carried out.
		if tries > 1 || fault.KindOf(err) != fault.Rejected {
			return err
		}
	}
	r.Log.Warn("the node stays in the cluster, and may be cordoned; run leave again, or uncordon it in Rancher")
	return r.stay(ctx, err)
}

// stay ends a leave that has removed nothing, so that other etcd hosts need not wait. A half-joined host keeps its slot.
func (r *run) stay(ctx context.Context, why error) error {
	if why = r.timedOut(ctx, why); r.state.Join.Leaving {
		why = errors.Join(why, r.commit(func(s *state.State) { s.Join.Leaving, s.Join.Departed = false, nil }))
	}
	if !r.state.Join.Joined {
		return why
	}
	return errors.Join(why, r.releaseEtcdSlot(ctx))
}

// turnToLeave judges the cluster afresh, since the host before this one may have changed it.
func (r *run) turnToLeave(ctx context.Context) error {
	me, others, err := r.findSelfSettled(ctx)
	if err != nil || me == nil || me.Removing() {
		return err
	}
	return r.mayGoNow(*me, others)
}

func (r *run) mayGoNow(me rancherapi.Node, others rancherapi.Nodes) error {
	busy := others.InTheWay().Where(func(n rancherapi.Node) bool { return n.Removing() || n.Pending() })
	if len(busy) > 0 && me.Etcd && !me.Pending() {
		return r.notYet("these etcd nodes to finish joining or leaving: " + busy.Names())
	}
	return r.mayLeave(me, others)
}

// drain returns once one and the same answer from Rancher shows that the node needs no more draining, and that the
// cluster can spare it. gone is set if somebody else has deleted the node meanwhile.
func (r *run) drain(ctx context.Context) (gone bool, err error) {
	// An earlier drain's error can show for a moment, and so can a node that is not Ready.
	asked, failed, down := false, retry.Patience{Limit: r.Settings.SettleTime}, retry.Patience{Limit: r.Settings.SettleTime}
	err = r.pollPace().Do(ctx, func() error {
		me, others, err := r.findSelfSettled(ctx)
		if err != nil || me == nil || me.Removing() {
			gone = err == nil
			return err
		}
		// Rancher offers a drain only for workers, and only while they are up.
		if me.Worker && !me.Healthy() && !me.Pending() && !down.Lasted() {
			return r.notYet("the node, which is " + me.State + ", to come back so that it can be drained")
		}
		if me.State == "drained" || !me.Healthy() || !me.Worker {
			return r.mayGoNow(*me, others)
		}
		down.Reset()
		if !asked && me.State != "draining" {
			deadline, _ := ctx.Deadline()
			if err := r.api().Drain(ctx, *me, min(time.Until(deadline), time.Hour)); err != nil {
				r.waitingOn("the server", err)
				return err
			}
			asked = true
		}
		if me.Transitioning == "error" {
			return failed.After(fault.New(fault.Check, "the drain failed: %s", me.TransitioningMessage).Fix("Move or delete the pods that it names."))
		}
		failed.Reset()
		return r.notYet(strings.TrimSuffix("the node to be drained: "+me.TransitioningMessage, ": "))
	})
	return gone, err
}

// findSelfSettled is findSelf for leave, which must not act on a list that is empty or short for a moment, as it is
// with a cold cache. It waits while the list is blank, and believes that this host is missing only once that has lasted.
func (r *run) findSelfSettled(ctx context.Context) (me *rancherapi.Node, others rancherapi.Nodes, err error) {
	missing := retry.Patience{Limit: r.Settings.SettleTime}
	err = r.pollPace().Do(ctx, func() error {
		if me, others, err = r.findSelf(ctx); err != nil {
			return err
		}
		switch {
		case r.isBlank(me, others):
			missing.Reset()
			return r.notYet("Rancher to list the cluster's nodes")
		case (me == nil || me.Departing) && !missing.Lasted():
			return r.notYet("Rancher to confirm that it no longer lists this host")
		}
		return nil
	})
	return me, others, err
}

// isBlank reports whether one of Rancher's lists came back empty. That is an answer only for the last node of a cluster
// that never came up, once Rancher has accepted its deletion.
func (r *run) isBlank(me *rancherapi.Node, others rancherapi.Nodes) bool {
	all := others
	if me != nil {
		all = append(rancherapi.Nodes{*me}, others...)
	}
	if len(all) == 0 {
		return !r.state.Join.Deleted || r.cameUp()
	}
	hasRecord := func(n rancherapi.Node) bool { return n.ID != "" && !n.Departing }
	if r.cluster.RKE != nil {
		return !slices.ContainsFunc(all, hasRecord)
	}
	hasMachine := func(n rancherapi.Node) bool { return n.Machine != "" }
	allPending := len(all.Where(func(n rancherapi.Node) bool { return n.Pending() || n.Removing() })) == len(all)
	return !slices.ContainsFunc(all, hasMachine) || !slices.ContainsFunc(all, hasRecord) && !allPending
}

// awaitClusterWithoutUs wants the cluster healthy for a while, since it stays "active" for a moment before Rancher starts on it.
func (r *run) awaitClusterWithoutUs(ctx context.Context) error {
	var healthySince time.Time
	return r.pollPace().Do(ctx, func() error {
		if err := r.recovered(ctx); err != nil {
			healthySince = time.Time{}
			return err
		}
		if healthySince.IsZero() {
			healthySince = time.Now()
		}
		if time.Since(healthySince) < r.Settings.SettleTime {
			return r.notYet("the cluster to stay healthy")
		}
		return nil
	})
}

func (r *run) recovered(ctx context.Context) error {
	me, others, err := r.findSelf(ctx)
	if err != nil {
		return err
	}
	cluster, err := r.api().Find(ctx, r.cluster.ID)
	// Machines that wait for our slot keep the cluster from being active.
	onlyQueued := r.cluster.RKE == nil && len(others.With("etcd").Where(rancherapi.Node.Pending)) > 0 && len(others.InTheWay()) == 0
	switch {
	case err != nil:
		r.waitingOn("the server", err)
		return err
	case r.isBlank(me, others):
		return r.notYet("Rancher to list the cluster's nodes")
	case me != nil:
		return r.notYet("Rancher to remove the node")
	case !r.cameUp():
		// The cluster may never have been healthy.
		return nil
	case cluster.State != "active" && !onlyQueued:
		return r.notYet(fmt.Sprintf("the cluster to be healthy again (it is %s)", cluster.State))
	}
	return nil
}
