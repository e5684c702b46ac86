package agent

import (
	"cmp"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// newJoin returns the join to save for a node that is about to be registered with the target.
func (s *session) newJoin(t cluster.Target, node registration.Node) state.Join {
	settings := t.Settings
	local, _ := settings.LocalNode(s.ledger.RandomName())
	return state.Join{
		Method: t.Traits().Name, Server: settings.Server, TokenDigest: settings.Token.Digest(), ClusterID: t.ClusterID, Cluster: settings.Cluster,
		Node: node, LocalAddress: local.Address, AddressWasLocal: network.HasAddress(cmp.Or(node.InternalAddress, local.Address)),
		Leased: settings.Lease.Enabled(),
	}
}

// memberJoin returns the join to save for a member that the server has confirmed.
func (s *session) memberJoin(t cluster.Target, host *inventory.Host, node registration.Node) state.Join {
	join := s.newJoin(t, node)
	if host.Connection != nil && t.Traits().UsesPlan {
		join.Plan = host.Connection.SecretName
	}
	if t.Cluster != nil {
		join.ClusterID, join.ClusterName = t.Cluster.ID, t.Cluster.Name
	}
	return join
}

// isSelf returns a function that picks this host out of the list of nodes of the target's cluster. join may be nil.
func (s *session) isSelf(t cluster.Target, host *inventory.Host, node registration.Node, join *state.Join) func(rancher.Node) bool {
	local, _ := t.Settings.LocalNode(s.ledger.RandomName())
	self := cluster.Identity{Node: node, LocalAddress: local.Address, Connection: host.Connection}
	if join != nil {
		self.MachineID = join.MachineID
	}
	return func(n rancher.Node) bool { return cluster.MethodOf(t.Cluster).IsSelf(n, self) }
}
