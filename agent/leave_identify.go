//go:build linux

package agent

import (
	"cmp"
	"context"
	"strings"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
)

// member is this host as a node of a cluster that Rancher's API has described.
type member struct {
	options Options
	host    *host.Host
	target  *cluster.Target

	// identify sets the rest.
	cluster *cluster.Cluster
	found   *inventory.Host
	// join is the saved join. For a host that a person joined it is a new one, which is saved only once the leave begins.
	join     hoststate.SavedJoin
	isSaved  bool
	evidence []hoststate.Evidence
}

// identify finds out which node of which cluster this host is.
func (m *member) identify(ctx context.Context) (err error) {
	if m.found, err = m.host.Inventory(ctx); err != nil {
		return err
	}
	if m.host.Ledger.Cloned() {
		return fault.Refused.New("leave-on-clone", "this host is a clone, or has new hardware, so its saved join may be another host's").Fix(notThatNode)
	}
	j, t := m.host.Ledger.Join(), m.target
	if j != nil && j.Attempted && j.IsOn(t.Settings.Server) && (j.ClusterRef() != "" || (!j.Joined || j.Left) && t.NamesCluster()) {
		return m.identifyBySavedJoin(ctx, j)
	}
	return m.identifyByServer(ctx)
}

// open opens the cluster, and aims the target at it.
func (m *member) open(ctx context.Context, ref cluster.Ref) (err error) {
	if m.cluster, err = cluster.Open(ctx, m.target.Access(), ref); err == nil {
		m.target.Cluster, m.target.ClusterID = m.cluster.Info, m.cluster.Info.ID
	}
	return err
}

// identifyByServer asks the server about a host that a person joined, or whose saved join names no cluster.
func (m *member) identifyByServer(ctx context.Context) error {
	t := m.target
	if err := t.AwaitToken(ctx); err != nil {
		return err
	}
	if err := m.open(ctx, t.Ref(nil)); err != nil {
		return err
	}
	q := m.host.Inquiry(hoststate.Leave, m.found, t)
	q.Join = nil
	d := q.Decide(ctx)
	finding, refusal := m.host.Announce(d)
	if d.Action != hoststate.Remove {
		return cmp.Or(refusal, fault.Unseen(false, "this host is a node of that cluster"))
	}
	m.join = cluster.JoinOf(t, node.Spec{Name: d.Verdict.NodeName()}, m.host.Local(t.Settings), m.found.Connection)
	m.evidence = finding.Evidence
	if saved := m.host.Ledger.Join(); saved != nil {
		m.join.Leased = m.join.Leased || saved.Leased
	}
	return m.refuseOtherName()
}

// identifyBySavedJoin goes by the saved join. That needs no join token, which may have expired.
func (m *member) identifyBySavedJoin(ctx context.Context, saved *hoststate.SavedJoin) error {
	m.join, m.isSaved = *saved, true
	if err := m.refuseOtherName(); err != nil {
		return err
	}
	finding, refusal := m.host.Announce(m.savedJoinInquiry(m.found).Decide(ctx))
	if refusal != nil {
		return refusal
	}
	m.evidence = finding.Evidence
	t := m.target
	ref := t.Ref(nil)
	ref.Saved, ref.Own = saved, true
	if ref.Named == "" && t.Settings.Token != "" && !t.SameCommand(saved) {
		// A token that the server does not know names no cluster, and so refuses nothing.
		ref.Named = cluster.OfToken(ctx, t.Link, t.Settings.Token)
	}
	if err := m.open(ctx, ref); err != nil {
		return err
	}
	return m.refuseOtherAgents(ctx)
}

// savedJoinInquiry judges the host by its saved join alone, and leaves the join command and its server out.
func (m *member) savedJoinInquiry(found *inventory.Host) hoststate.Inquiry {
	q := m.host.Inquiry(hoststate.Leave, found, m.target)
	q.Command.IsSaved, q.Command.Server, q.Ask.Plan = true, "", nil
	return q
}

// refuseOtherName keeps an operator who names a dead node from removing the live one that they are logged in to.
func (m *member) refuseOtherName() error {
	named := m.target.Settings.FixedNodeName()
	if named == "" || strings.EqualFold(named, m.join.Node.Name) || strings.EqualFold(named, hoststate.CertifiedName(m.found)) {
		return nil
	}
	return fault.Refused.New("leave-names-other-node",
		"leave removes only the host that it runs on, which is %s, and the node name is set to %s", m.join.Node.Name, named).
		Fix("To remove that node from here, run: nodegate remove " + named + ". To remove this host, give --node-name " + m.join.Node.Name + ".")
}

// refuseOtherAgents refuses if a person has since joined the host to another RKE1 cluster, whose node the cleanup would destroy.
func (m *member) refuseOtherAgents(ctx context.Context) error {
	t := m.target
	for _, agent := range m.found.Agents {
		if !agent.System || agent.Token == "" || !network.SameServer(agent.Server, t.Settings.Server) {
			continue
		}
		if id := cluster.OfToken(ctx, t.Link, agent.Token); id != "" && id != t.Cluster.ID {
			return fault.Refused.New("leave-names-other-cluster",
				"nodegate joined this host to the cluster %s, and it now runs in %s", t.Cluster.Name, id).
				Fix("Run join with that cluster's command, which changes nothing on a member, and then leave.")
		}
	}
	return nil
}
