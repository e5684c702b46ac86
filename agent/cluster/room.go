package cluster

import (
	"context"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file judges whether a cluster has room for a host that has not registered yet.

// CanTake refuses unless the cluster shows that it would set up a new host with these roles now.
func (c *Cluster) CanTake(ctx context.Context, roles []string) error {
	// A cluster with no nodes takes a host that has every role, so an empty list is believed only once it has lasted.
	s, err := c.settled(ctx, true, func(s Snapshot) string {
		if len(s.Nodes) == 0 {
			return "any node"
		}
		return ""
	})
	if err != nil {
		return err
	}
	if err := c.Ask(ctx, func(api rancher.Client) error { return api.Setup(c.Info).CheckJoinable(ctx) }); err != nil {
		return err
	}
	if why := s.whyNoRoom(roles); why != "" {
		return fault.Check.New("cluster-cannot-take-host", "the cluster %s would not set this host up: %s", c.Info.Name, why).
			Fix("Bring that cluster up first. To start a new cluster with this host, give it all three roles.")
	}
	return nil
}

// whyNoRoom says why Rancher would give no plan to a new host with these roles, or returns nothing.
// Rancher starts once every role has registered, and sets up etcd, the control plane and workers in that order.
func (s Snapshot) whyNoRoom(roles []string) string {
	staying := s.Nodes.Where(func(n rancher.Node) bool { return !n.Removing() })
	lacking := slices.DeleteFunc(role.All(), func(name string) bool { return slices.Contains(roles, name) || len(staying.With(name)) > 0 })
	switch {
	case slices.Contains([]string{"removing", "paused", "error", "unavailable"}, s.Cluster.State):
		return strings.TrimSuffix("it is "+s.Cluster.State+": "+s.Cluster.TransitioningMessage, ": ")
	case len(lacking) > 0:
		return "no host has registered as " + strings.Join(lacking, " or ")
	case !s.provisioned() && len(staying.RolesAwaited()) == 0 && len(staying) > 0:
		return strings.TrimSuffix("it has every role, and has not come up yet: "+s.Cluster.TransitioningMessage, ": ")
	case !s.provisioned():
		return ""
	case s.Stale != nil:
		return "its API does not answer (" + s.Stale.Error() + ")"
	case !s.serving():
		return "none of its control-plane nodes is up"
	}
	for _, n := range staying.Where(rancher.Node.Server) {
		if waiting := s.waitingFor(n); waiting != "" {
			return "Rancher is held up by " + n.Name() + " (" + waiting + ")"
		}
	}
	if err := s.etcdTakesMember(func(rancher.Node) bool { return false }); err != nil && slices.Contains(roles, role.Etcd) {
		return "it would be " + err.Error()
	}
	return ""
}
