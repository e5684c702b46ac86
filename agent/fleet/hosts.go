package fleet

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Hosts is the reports of one cluster's hosts, as a command that runs on another machine sees them.
// Without a lease store there are none.
type Hosts struct{ Cluster *cluster.Cluster }

// all returns the reports in the configured store, or else those inside the cluster.
func (h Hosts) all(ctx context.Context) ([]Stored, error) {
	c := h.Cluster
	if c.Settings.Lease.Enabled() {
		store, err := openStore(ctx, c.Access)
		if err != nil {
			return nil, err
		}
		return store.List(ctx)
	}
	api, err := c.API(ctx)
	if err != nil {
		return nil, err
	}
	// Most clusters have no store, so one that does not answer is not worth a warning.
	reports, _ := readInside(ctx, api, c.Info, c.Settings.Lease.Namespace)
	return reports, nil
}

// of returns the reports of the hosts that registered as any of the nodes.
func (h Hosts) of(ctx context.Context, nodes ...rancher.Node) ([]Stored, error) {
	isRKE1, wanted := h.Cluster.Info.RKE != nil, map[string]bool{}
	for _, n := range nodes {
		if isRKE1 && n.Key() != "" {
			wanted[strings.ToLower(n.Name())] = true
		} else if machine := cmp.Or(n.Machine, n.FormerMachine()); machine != "" {
			wanted[machine] = true
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	all, err := h.all(ctx)
	return slices.DeleteFunc(all, func(r Stored) bool {
		isWanted := wanted[r.Machine]
		if isRKE1 {
			isWanted = r.ClusterID == h.Cluster.Info.ID && wanted[strings.ToLower(r.NodeName)]
		}
		return r.State.isRehearsal() || !r.Registered || !isWanted
	}), err
}

// queueReasons are the waits of an RKE2 or K3s host that has not started Rancher's agent, and so cannot be an etcd member.
var queueReasons = []fault.Reason{"plan-awaited", "etcd-slot", "cluster-lock", "etcd-not-ready"}

// IsQueued reports whether a node's host has lately said that it is still waiting for its turn to join.
func (h Hosts) IsQueued(ctx context.Context, node rancher.Node) bool {
	// A store that cannot be read shows nothing, and the node then counts as one that may be a member.
	found, _ := h.of(ctx, node)
	if len(found) != 1 || h.Cluster.Info.RKE != nil {
		return false
	}
	r := found[0]
	return r.State == Waiting && r.Phase == "handover" && slices.Contains(queueReasons, r.Reason) && time.Since(r.Written) < silence
}
