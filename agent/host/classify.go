package host

import (
	"cmp"
	"context"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// This file turns a host, its saved state and a run's target into the inquiry from which package hoststate decides.

// Case is one host, seen from one run.
type Case struct {
	Target cluster.Target
	Ledger *state.Ledger
	// Host is nil if the host has not been looked at.
	Host   *inventory.Host
	Intent hoststate.Intent
	// NodeName is the name that a new registration would use. If it is empty, the settings give it as far as they can offline.
	NodeName string
}

// Inquiry builds the classifier's input. The server is included only if it accepted our token, or the host already
// shows that it joined with this command. Otherwise its "not found" answers cannot be trusted.
func (c Case) Inquiry() hoststate.Inquiry {
	t, s := c.Target, c.Target.Settings
	local, _ := s.LocalNode(c.Ledger.RandomName())
	q := hoststate.Inquiry{
		Host: c.Host, Join: c.savedJoin(), Cleanup: SavedCleanup(c.Ledger.Cleanup()), Intent: c.Intent,
		Settle: s.SettleTime,
		Command: hoststate.Command{
			Server: s.Server, Token: s.Token, SystemAgent: t.Traits().UsesPlan, NodeName: cmp.Or(c.NodeName, local.Name), ClusterID: t.ClusterID,
		},
		Witnesses: hoststate.Witnesses{Lookup: t.Lookup(), LookupNode: cluster.NodeLookup(t.Link), OwnNode: hoststate.AskOwnCluster},
	}
	if t.Token == cluster.TokenGood {
		q.Command.TokenWorks = hoststate.Yes("")
	}
	if t.Cluster != nil {
		q.Command.ClusterName = t.Cluster.Name
	}
	if c.PlanIsOnServer() {
		q.Plan = cluster.PlanLookup(t.Link, c.Host.Connection)
	}
	if s.APIToken != "" {
		q.ClusterExists = c.clusterExists
	}
	if t.Token == cluster.TokenUnasked && !q.Recognizes() {
		q.Command.Server, q.Plan = "", nil
	}
	return q
}

// PlanIsOnServer reports whether the host has a connection file for the target's server. Rancher writes its server-url
// setting into that file whichever URL the host registered at, so the plan of our own saved join counts too.
func (c Case) PlanIsOnServer() bool {
	if c.Host == nil || c.Host.Connection == nil {
		return false
	}
	connection, join := c.Host.Connection, c.Ledger.Join()
	return network.SameServer(connection.Server, c.Target.Settings.Server) ||
		join != nil && c.Target.SameServer(join) && cluster.IsPlanOf(connection, join)
}

// WithClusterIdentified asks which cluster the command is for, on an RKE2 or K3s host that nodegate has not joined with this
// very token and cluster name. Nothing else tells such a member from a node of another cluster on the same server.
func (c Case) WithClusterIdentified(ctx context.Context) Case {
	j, s := c.Ledger.Join(), c.Target.Settings
	asSaved := j != nil && (s.Token == "" || j.TokenDigest == s.Token.Digest()) && (s.Cluster == "" || j.Cluster == s.Cluster)
	if c.Target.Traits().UsesPlan && c.Host.Connection != nil && !asSaved {
		c.Target = c.Target.GlanceAtCluster(ctx)
	}
	return c
}

func (c Case) clusterExists(ctx context.Context, cluster string) hoststate.Fact {
	api, err := c.Target.Access().API(ctx)
	if err != nil {
		return hoststate.Unsure(err.Error())
	}
	switch exists, err := api.HasCluster(ctx, cluster); {
	case err != nil:
		return hoststate.Unsure(err.Error())
	case exists:
		return hoststate.Yes("Rancher's API still has the cluster " + cluster)
	}
	return hoststate.No("Rancher's API has no cluster " + cluster)
}

func (c Case) savedJoin() *hoststate.SavedJoin {
	j := c.Ledger.Join()
	if j == nil {
		return nil
	}
	return &hoststate.SavedJoin{
		ClusterID: j.ClusterID, ClusterName: cmp.Or(j.ClusterName, j.Cluster), NodeName: j.Node.Name, Plan: j.Plan,
		SameCommand: c.Target.SameCommand(j), SameServer: c.Target.SameServer(j), Cloned: c.Ledger.Cloned(),
		Attempted: j.Attempted, Registered: j.Registered, Joined: j.Joined, Left: j.Left, Departed: j.Departed,
	}
}

// SavedCleanup returns a saved cleanup as the classifier takes it. It returns nil for nil.
func SavedCleanup(c *state.Cleanup) *hoststate.SavedCleanup {
	if c == nil {
		return nil
	}
	return &hoststate.SavedCleanup{Parts: c.Containers, Forced: c.Forced, OfClone: c.OfClone}
}
