package cluster

import (
	"cmp"
	"context"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/registration/rke1"
	"github.com/nodegate/nodegate/registration/rke2"
)

// This file holds what the target can say about a host. It takes plain facts, and never looks at the machine.

// Inform adds the command to an inquiry, with the questions that Rancher may be asked. The server is included only if it
// accepted our token, or the host already shows that it joined with this command. Otherwise its "not found" answers cannot be trusted.
func (t *Target) Inform(q *hoststate.Inquiry) {
	s, c, saved := t.Settings, &q.Command, q.Join
	c.Server, c.Token, c.SystemAgent, c.ClusterID = s.Server, s.Token, t.Traits().UsesPlan, t.ClusterID
	q.Ask.Lookup, q.Ask.LookupNode = rke1.RecordLookup(t.Link), rke1.NodeLookup(t.Link)
	if saved != nil {
		c.IsSaved, c.OnSavedServer = t.SameCommand(saved), saved.IsOn(s.Server)
	}
	if t.Token == TokenGood {
		c.TokenWorks = hoststate.Yes("")
	}
	if t.Cluster != nil {
		c.ClusterName = t.Cluster.Name
	}
	if q.Host != nil && PlanIsOn(s.Server, q.Host.Connection, saved) {
		link, connection := t.Link, q.Host.Connection
		q.Ask.Plan = func(ctx context.Context) (hoststate.Record, error) { return rke2.LookUpPlan(ctx, link, connection) }
	}
	if s.APIToken != "" {
		q.Ask.ClusterExists = t.Access().clusterExists
	}
	if t.Token == TokenUnasked && !q.Recognizes() {
		c.Server, q.Ask.Plan = "", nil
	}
}

// RecordLookup returns the function that asks a server about a token and a node name.
func RecordLookup(link *rancher.Link) hoststate.Lookup { return rke1.RecordLookup(link) }

// OfToken asks the server once for the id of a token's cluster. It is empty if the server does not tell, or knows no such token.
func OfToken(ctx context.Context, link *rancher.Link, token secret.Value) string {
	answer, _ := rke1.RecordLookup(link).Cluster(ctx, token)
	return answer.ClusterID
}

// PlanIsOn reports whether a host's connection file, which may be nil, is for that server. Rancher writes its server-url
// setting into that file whichever URL the host registered at, so the plan of our own saved join counts too.
func PlanIsOn(server string, c *inventory.Connection, saved *hoststate.SavedJoin) bool {
	return c != nil && (network.SameServer(c.Server, server) || saved != nil && saved.IsOn(server) && c.SecretName == registration.PlanName(saved.MachineID))
}

// Identify gives the server a short time to say which cluster the command is for, on an RKE2 or K3s host that nodegate has not
// joined with this very token and cluster name. Nothing else tells such a member from a node of another cluster on the same server.
// Errors are ignored, since a member must boot without the server, and they come up again if the host is to join.
func (t *Target) Identify(ctx context.Context, c *inventory.Connection, saved *hoststate.SavedJoin) {
	s := t.Settings
	asSaved := saved != nil && (s.Token == "" || saved.TokenDigest == s.Token.Digest()) && (s.Cluster == "" || saved.Cluster == s.Cluster)
	if !t.Traits().UsesPlan || c == nil || asSaved {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, Glance)
	defer cancel()
	if t.Token == TokenUnasked && t.ClusterID == "" && s.Token != "" {
		t.ClusterID = OfToken(ctx, t.Link, s.Token)
	}
	_ = t.TryDetails(ctx)
}

func (a Access) clusterExists(ctx context.Context, cluster string) hoststate.Fact {
	api, err := a.API(ctx)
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

// JoinOf returns the join to save for a node of the target. local is what the settings give on the host, and c is the
// connection file of a host that is a member already, or nil.
func JoinOf(t *Target, n node.Spec, local config.Node, c *inventory.Connection) hoststate.SavedJoin {
	s := t.Settings
	j := hoststate.SavedJoin{
		Method: t.Traits().Name, Server: s.Server, TokenDigest: s.Token.Digest(), ClusterID: t.ClusterID, Cluster: s.Cluster,
		Node: n, LocalAddress: local.Address, AddressWasLocal: network.HasAddress(cmp.Or(n.InternalAddress, local.Address)),
		Leased: KeepsEtcdSlots(s),
	}
	if c != nil && t.Traits().UsesPlan {
		j.Plan = c.SecretName
	}
	if t.Cluster != nil {
		j.ClusterID, j.ClusterName = t.Cluster.ID, t.Cluster.Name
	}
	return j
}

// IsSelf returns a function that picks a host out of the nodes of a cluster. saved may be nil.
func IsSelf(info *rancher.Cluster, n node.Spec, local config.Node, c *inventory.Connection, saved *hoststate.SavedJoin) func(rancher.Node) bool {
	self := registration.Identity{Node: n, LocalAddress: local.Address, Connection: c}
	if saved != nil {
		self.MachineID = saved.MachineID
	}
	return func(listed rancher.Node) bool { return MethodOf(info).IsSelf(listed, self) }
}
