package agent

import (
	"context"
	"strings"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/registration"
)

// member is this host as a node of a cluster that Rancher's API has described.
type member struct {
	target  cluster.Target
	cluster *cluster.Cluster
	host    *inventory.Host
	// join is the saved join. For a host that a person joined it is a new one, which is saved only once the leave begins.
	join     state.Join
	isSaved  bool
	evidence []hoststate.Evidence
}

// identifyMember finds out which node of which cluster this host is.
func (s *session) identifyMember(ctx context.Context) (member, error) {
	host, err := s.survey.Inventory(ctx)
	if err != nil {
		return member{}, err
	}
	if s.ledger.Cloned() {
		return member{}, fault.Refused.New("leave-on-clone", "this host is a clone, or has new hardware, so its saved join may be another host's").
			Fix(notThatNode)
	}
	join := s.ledger.Join()
	if join != nil && join.Attempted && s.target.SameServer(join) && (cluster.SavedName(join) != "" || (!join.Joined || join.Left) && s.target.NamesCluster()) {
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
	c, err := cluster.Open(ctx, t.Access(), t.Ref(nil))
	if err != nil {
		return member{}, err
	}
	t = t.In(c)
	q := s.caseFor(hoststate.Leave, t, host).Inquiry()
	q.Join = nil
	j := s.announce(q.Decide(ctx))
	if j.Action != hoststate.Remove {
		return member{}, s.refusal(s.target, j)
	}
	m := member{target: t, cluster: c, host: host, join: s.memberJoin(t, host, registration.Node{Name: j.Verdict.NodeName()}), evidence: j.evidence}
	if saved := s.ledger.Join(); saved != nil {
		m.join.Leased = m.join.Leased || saved.Leased
	}
	return m, m.refuseOtherName()
}

// identifyBySavedJoin goes by the saved join. That needs no join token, which may have expired.
func (s *session) identifyBySavedJoin(ctx context.Context, host *inventory.Host, join *state.Join) (m member, err error) {
	m = member{target: s.target, host: host, join: *join, isSaved: true}
	if err := m.refuseOtherName(); err != nil {
		return m, err
	}
	j := s.announce(s.savedJoinInquiry(m.target, host).Decide(ctx))
	if j.Action == hoststate.Refuse {
		return m, s.refusal(s.target, j)
	}
	m.evidence = j.evidence
	ref := s.target.Ref(nil)
	ref.Saved, ref.Own = join, true
	if t := s.target; ref.Named == "" && t.Settings.Token != "" && !t.SameCommand(join) {
		// A token that the server does not know names no cluster, and so refuses nothing.
		answer, _ := t.Lookup().Cluster(ctx, t.Settings.Token)
		ref.Named = answer.ClusterID
	}
	if m.cluster, err = cluster.Open(ctx, s.target.Access(), ref); err != nil {
		return m, err
	}
	m.target = s.target.In(m.cluster)
	return m, m.refuseOtherAgents(ctx)
}

// savedJoinInquiry judges the host by its saved join alone, and leaves the join command and its server out.
func (s *session) savedJoinInquiry(t cluster.Target, host *inventory.Host) hoststate.Inquiry {
	q := s.caseFor(hoststate.Leave, t, host).Inquiry()
	q.Join.SameCommand, q.Command.Server, q.Plan = true, "", nil
	return q
}

// refuseOtherName keeps an operator who names a dead node from removing the live one that they are logged in to.
func (m member) refuseOtherName() error {
	named := m.target.Settings.FixedNodeName()
	if named == "" || strings.EqualFold(named, m.join.Node.Name) || strings.EqualFold(named, hoststate.CertifiedName(m.host)) {
		return nil
	}
	return fault.Refused.New("leave-names-other-node",
		"leave removes only the host that it runs on, which is %s, and the node name is set to %s", m.join.Node.Name, named).
		Fix("To remove that node from here, run: nodegate remove " + named + ". To remove this host, give --node-name " + m.join.Node.Name + ".")
}

// refuseOtherAgents refuses if a person has since joined the host to another RKE1 cluster, whose node the cleanup would destroy.
func (m member) refuseOtherAgents(ctx context.Context) error {
	t := m.target
	for _, agent := range m.host.Agents {
		if !agent.System || agent.Token == "" || !network.SameServer(agent.Server, t.Settings.Server) {
			continue
		}
		if answer, _ := t.Lookup().Cluster(ctx, agent.Token); answer.ClusterID != "" && answer.ClusterID != t.Cluster.ID {
			return fault.Refused.New("leave-names-other-cluster",
				"nodegate joined this host to the cluster %s, and it now runs in %s", t.Cluster.Name, answer.ClusterID).
				Fix("Run join with that cluster's command, which changes nothing on a member, and then leave.")
		}
	}
	return nil
}
