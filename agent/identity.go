package agent

import (
	"cmp"

	"github.com/nodegate/nodegate/agent/internal/method"
	"github.com/nodegate/nodegate/agent/internal/target"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/netinfo"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// newJoin returns the join to save for a node that is about to be registered with the target.
func (s *session) newJoin(t target.Target, node registration.Node) state.Join {
	settings := t.Settings
	local, _ := settings.LocalNode(s.ledger.RandomName())
	return state.Join{
		Method: t.Traits().Name, Server: settings.Server, TokenDigest: settings.Token.Digest(), ClusterID: t.ClusterID, Cluster: settings.Cluster,
		Node: node, LocalAddress: local.Address, AddressWasLocal: netinfo.Has(cmp.Or(node.InternalAddress, local.Address)),
		Leased: settings.Lease.Enabled(),
	}
}

// memberJoin returns the join to save for a member that the server has confirmed.
func (s *session) memberJoin(t target.Target, host *inventory.Host, node registration.Node) state.Join {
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
func (s *session) isSelf(t target.Target, host *inventory.Host, node registration.Node, join *state.Join) func(rancherapi.Node) bool {
	local, _ := t.Settings.LocalNode(s.ledger.RandomName())
	self := method.Self{Node: node, LocalAddress: local.Address, Connection: host.Connection}
	if join != nil {
		self.MachineID = join.MachineID
	}
	return func(n rancherapi.Node) bool { return method.Of(t.Cluster).IsSelf(n, self) }
}
