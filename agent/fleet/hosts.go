package fleet

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Hosts is the reports of one cluster's hosts, as a command that runs on another machine sees them.
// Without a lease store there are none.
type Hosts struct{ Cluster *cluster.Cluster }

// of returns the reports of the hosts that registered as any of the nodes.
func (h Hosts) of(ctx context.Context, nodes ...rancher.Node) (store Store, found []Stored, err error) {
	nodes = rancher.Nodes(nodes).Where(func(n rancher.Node) bool { return n.Key() != "" })
	if !h.Cluster.Settings.Lease.Enabled() || len(nodes) == 0 {
		return store, nil, nil
	}
	if store, err = openStore(ctx, h.Cluster.Access); err != nil {
		return store, nil, err
	}
	all, err := store.List(ctx)
	return store, slices.DeleteFunc(all, func(r Stored) bool {
		return r.State.isRehearsal() || !r.Registered || !slices.ContainsFunc(nodes, func(node rancher.Node) bool {
			if h.Cluster.Info.RKE == nil {
				return r.Machine != "" && r.Machine == node.Machine
			}
			return r.ClusterID == h.Cluster.Info.ID && strings.EqualFold(r.NodeName, node.Name())
		})
	}), err
}

// queueReasons are the waits of an RKE2 or K3s host that has not started Rancher's agent, and so cannot be an etcd member.
var queueReasons = []fault.Reason{"plan-awaited", "etcd-slot", "cluster-lock", "etcd-not-ready"}

// IsQueued reports whether a node's host has lately said that it is still waiting for its turn to join.
func (h Hosts) IsQueued(ctx context.Context, node rancher.Node) bool {
	// A store that cannot be read shows nothing, and the node then counts as one that may be a member.
	_, found, _ := h.of(ctx, node)
	if len(found) != 1 || h.Cluster.Info.RKE != nil {
		return false
	}
	r := found[0]
	return r.State == Waiting && r.Phase == "handover" && slices.Contains(queueReasons, r.Reason) && time.Since(r.Written) < silence
}

// MarkLeft says in the report of each removed node's host that it has left, since that host may be dead. A failure is only logged.
func (h Hosts) MarkLeft(ctx context.Context, nodes ...rancher.Node) {
	store, found, err := h.of(ctx, nodes...)
	for i := 0; i < len(found) && err == nil; i++ {
		r := found[i].Report
		markLeft(&r)
		r.Time = time.Now().UTC()
		err = store.Write(ctx, r)
	}
	if err != nil {
		h.Cluster.Log.WithField(status.ReasonField, string(reasonNotSent)).
			Warnf("could not mark the report of %s as left: %v", rancher.Nodes(nodes).Names(), err)
	}
}
