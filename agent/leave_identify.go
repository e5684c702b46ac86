package agent

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/agent/internal/target"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hoststate"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/serverurl"
	"github.com/nodegate/nodegate/registration"
)

// member is this host as a node of a cluster that Rancher's API has described.
type member struct {
	target   target.Target
	host     *inventory.Host
	node     registration.Node
	evidence []hoststate.Evidence
}

// identifyMember finds out which node of which cluster this host is. Afterwards the ledger has a join for that node.
func (s *session) identifyMember(ctx context.Context) (member, error) {
	host, err := s.survey.Inventory(ctx)
	if err != nil {
		return member{}, err
	}
	if s.ledger.Cloned() {
		return member{}, fault.Refused.New("leave-on-clone", "this host is a clone, or has new hardware, so its saved join may be another host's").
			Fix("Delete the node in Rancher yourself.")
	}
	join := s.ledger.Join()
	if join != nil && join.Attempted && s.target.SameServer(join) && cmp.Or(join.ClusterID, s.target.Settings.Cluster) != "" {
		return s.identifyBySavedJoin(ctx, host, join)
	}
	return s.identifyByServer(ctx, host)
}

// identifyByServer asks the server about a host that a person joined, or whose saved join names no cluster.
func (s *session) identifyByServer(ctx context.Context, host *inventory.Host) (member, error) {
	t, err := s.target.AwaitToken(ctx)
	if err != nil {
		return member{}, err
	}
	if t, err = t.AwaitCluster(ctx); err != nil {
		return member{}, err
	}
	q := s.caseFor(hoststate.Leave, t, host).Inquiry()
	q.Join = nil
	j := s.announce(q.Decide(ctx))
	if j.Action != hoststate.Remove {
		return member{}, s.refusal(j)
	}
	m := member{target: t, host: host, node: registration.Node{Name: j.Verdict.NodeName()}, evidence: j.evidence}
	if err := m.refuseOtherName(); err != nil {
		return member{}, err
	}
	return m, s.ledger.ConfirmMember(s.memberJoin(t, host, m.node))
}

// identifyBySavedJoin goes by the saved join. That needs no join token, which may have expired.
func (s *session) identifyBySavedJoin(ctx context.Context, host *inventory.Host, join *state.Join) (m member, err error) {
	m = member{target: s.target.WithClusterID(join.ClusterID), host: host, node: join.Node}
	if err := m.refuseOtherName(); err != nil {
		return m, err
	}
	j := s.announce(s.savedJoinInquiry(m.target, host).Decide(ctx))
	if j.Action == hoststate.Refuse {
		return m, s.refusal(j)
	}
	m.evidence = j.evidence
	if m.target, err = m.target.AwaitCluster(ctx); err != nil {
		return m, err
	}
	return m, m.refuseOtherCluster(ctx, join)
}

// savedJoinInquiry judges the host by its saved join alone, and leaves the join command and its server out.
func (s *session) savedJoinInquiry(t target.Target, host *inventory.Host) hoststate.Inquiry {
	q := s.caseFor(hoststate.Leave, t, host).Inquiry()
	q.Join.SameCommand, q.Command.Server, q.Plan = true, "", nil
	return q
}

// refuseOtherName keeps an operator who names a dead node from removing the live one that they are logged in to.
func (m member) refuseOtherName() error {
	named := m.target.Settings.FixedNodeName()
	if named == "" || strings.EqualFold(named, m.node.Name) || strings.EqualFold(named, hoststate.CertifiedName(m.host)) {
		return nil
	}
	return fault.Refused.New("leave-names-other-node",
		"leave removes only the host that it runs on, which is %s, and the node name is set to %s", m.node.Name, named).
		Fix("To remove that node from here, run: nodegate remove " + named + ". To remove this host, give --node-name " + m.node.Name + ".")
}

// refuseOtherCluster refuses if the settings, or the agents that run on the host, belong to another cluster than the saved join.
// A token that the server does not know names no cluster, and so refuses nothing.
func (m member) refuseOtherCluster(ctx context.Context, join *state.Join) error {
	t, cluster := m.target, m.target.Cluster
	named := t.Settings.Cluster
	if named == "" && t.Settings.Token != "" && !t.SameCommand(join) {
		answer, _ := t.Lookup().Cluster(ctx, t.Settings.Token)
		named = answer.ClusterID
	}
	if !slices.Contains([]string{"", cluster.ID, cluster.Name}, named) {
		return fault.Refused.New("leave-names-other-cluster", "this host joined the cluster %s, and the settings name %s", cluster.Name, named).
			Fix("Give the settings of its own cluster.")
	}
	// A person may since have joined the host to another RKE1 cluster, whose node the cleanup would destroy.
	for _, agent := range m.host.Agents {
		if !agent.System || agent.Token == "" || !serverurl.Same(agent.Server, t.Settings.Server) {
			continue
		}
		if answer, _ := t.Lookup().Cluster(ctx, agent.Token); answer.ClusterID != "" && answer.ClusterID != cluster.ID {
			return fault.Refused.New("leave-names-other-cluster",
				"nodegate joined this host to the cluster %s, and it now runs in %s", cluster.Name, answer.ClusterID).
				Fix("Run join with that cluster's command, which changes nothing on a member, and then leave.")
		}
	}
	return nil
}
