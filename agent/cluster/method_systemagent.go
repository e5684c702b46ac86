package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/joincmd"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/registration/rke1"
	"github.com/nodegate/nodegate/registration/rke2"
)

// systemAgentMethod joins RKE2 and K3s clusters.
type systemAgentMethod struct{}

// Traits leaves SendsDefaultAddress unset. On this method the distribution picks the node's address by itself, and one that
// is sent would be added to it as an external address.
func (systemAgentMethod) Traits() Traits { return Traits{Name: joincmd.SystemAgent, UsesPlan: true} }

// ProveToken tries the lookup of nodes first, because it names the cluster. Where that is not served, a token can only be confirmed.
func (systemAgentMethod) ProveToken(ctx context.Context, server *rancher.Server, token secret.Value) (Proof, error) {
	id, err := clusterOfToken(ctx, server, token)
	if id != "" || errors.Is(err, ErrTokenRefused) {
		return Proof{ClusterID: id}, err
	}
	return Proof{Doubted: !rke2.TokenIsGood(ctx, server, token)}, nil
}

func (systemAgentMethod) CheckServer(s *config.Settings, server *rancher.Server) error {
	return rke2.CheckInstaller(s.Root, server.Installer)
}

// NameFree looks for a namesake, because Rancher itself accepts a second Machine of the same name, and the cluster then stays
// updating until one of the two is deleted. With an API token it sees Machines too, and without one only Nodes.
func (m systemAgentMethod) NameFree(ctx context.Context, q NameQuery) (known bool, err error) {
	if q.Cluster == nil {
		return nodeNameFree(ctx, q)
	}
	holders, err := rancher.Client{Server: q.Server, Token: q.Settings.APIToken}.Namesakes(ctx, q.Cluster, q.Name)
	if fault.Final(err) {
		return nodeNameFree(ctx, q)
	}
	if err != nil {
		return false, err
	}
	// A command that gives a cattle-id gets that id's Machine back, and makes no second one.
	self := Identity{MachineID: q.Settings.Env["CATTLE_ID"]}
	holders = holders.Where(func(n rancher.Node) bool { return !m.IsSelf(n, self) })
	// Only the Machines of hosts that registered themselves are judged. Rancher names and replaces those of a machine pool on its own.
	holders = holders.Where(func(n rancher.Node) bool { return n.Machine == "" || strings.HasPrefix(n.Machine, "custom-") })
	if staying := holders.Where(func(n rancher.Node) bool { return !n.Removing() }); len(staying) > 0 {
		return true, fault.Refused.New("name-taken", "cannot join as %s: %w (%s, which is %s), and a second would keep the cluster updating",
			q.Name, registration.ErrNameTaken, staying[0].Key(), staying[0].State).
			Fix(removeNamesake(staying[0].Key()))
	}
	if len(holders) > 0 {
		return true, retry.Wait{
			Reason: "namesake-leaving", What: "Rancher to finish removing the earlier node named " + q.Name,
			Remedy: "Choose another name with --node-name, or find out why the removal is stuck with: nodegate doctor",
		}
	}
	return true, nil
}

func removeNamesake(name string) string {
	return "Choose another name with --node-name. If the earlier host is gone for good, first run: nodegate remove " + name
}

// nodeNameFree asks with the join token whether the cluster has a Node of that name. A Node that was just deleted is listed
// for a moment longer, so the name counts as taken only once that has lasted.
func nodeNameFree(ctx context.Context, q NameQuery) (known bool, err error) {
	if q.Server == nil || q.Settings.Env["CATTLE_ID"] != "" {
		// The Node may be that of the very Machine which the command's cattle-id gets back.
		return false, nil
	}
	defer retry.Say(ctx, "", "")
	taken, err := retry.Stable(ctx, q.Patience, q.Patience/3, func() (bool, error) {
		answer, err := rke1.LookupByTunnel(ctx, q.Server, q.Settings.Token, q.Name)
		if known = err == nil && !answer.Refused; answer.Exists {
			retry.Say(ctx, "namesake-leaving", "the earlier node named "+q.Name+" to go")
		}
		return answer.Exists, err
	})
	if !taken {
		// Rancher's own command does not ask, so a server that does not answer this is no reason to stop.
		return known && err == nil, nil
	}
	return true, fault.Refused.New("name-taken", "cannot join as %s: %w, and a second would keep the cluster updating", q.Name, registration.ErrNameTaken).
		Fix(removeNamesake(q.Name))
}

func (systemAgentMethod) Identify(s *config.Settings, join state.Join) state.Join {
	join.MachineID = cmp.Or(s.Env["CATTLE_ID"], rke2.NewID())
	join.Plan = rke2.PlanName(join.MachineID)
	return join
}

func (systemAgentMethod) IsSelf(n rancher.Node, self Identity) bool {
	if self.MachineID != "" {
		return n.Machine == rke2.MachineOf(rke2.PlanName(self.MachineID))
	}
	return self.Connection != nil && n.Machine == rke2.MachineOf(self.Connection.SecretName)
}

func (systemAgentMethod) NewJoiner(d Deps) Joiner {
	j, s := &systemAgentJoiner{deps: d}, d.Settings
	o := rke2.Options{
		Root: s.Root, Trust: d.Link.Trust(), Token: s.Token, Settle: s.SettleTime, Log: d.Log, KubeletHealthURL: s.KubeletHealthURL,
		Prepare: j.checkPlan, Admit: j.admitAgent, EtcdUp: d.Slots.ReleaseEtcd, Explain: d.explain(), Unnamed: !s.NameChosen(),
	}
	if d.Cluster != nil {
		o.Cluster = d.Cluster.Name
	}
	j.join = rke2.New(o)
	return j
}

type systemAgentJoiner struct {
	deps Deps
	join *rke2.Join
	// HandOver sets prefetch, and checkPlan sets plan.
	prefetch Prefetch
	plan     *node.Plan
}

// Queue returns at once. A new cluster makes no plan until every role has registered, so an etcd host that waited
// for its turn here would deadlock it. The turn is taken in admitAgent.
func (*systemAgentJoiner) Queue(context.Context) error { return nil }

func (j *systemAgentJoiner) Register(ctx context.Context, a registration.Attempt) error {
	return j.join.Register(ctx, a)
}

func (j *systemAgentJoiner) MadeNoRecord(_ context.Context, err error) bool {
	return errors.Is(err, rke2.ErrTokenRefused) && !j.deps.Resumed
}

func (j *systemAgentJoiner) Withdraw(ctx context.Context) error { return j.join.Withdraw(ctx) }
func (j *systemAgentJoiner) Await(ctx context.Context) error    { return j.join.Await(ctx) }

// HandOver pulls images for as long as the host has to wait, for its plan and then for its turn.
func (j *systemAgentJoiner) HandOver(ctx context.Context) error {
	j.prefetch = j.deps.Prefetch(ctx, j.join.KubernetesVersion)
	defer j.prefetch.Stop()
	return j.join.HandOver(ctx)
}

func (j *systemAgentJoiner) checkPlan(ctx context.Context, plan *node.Plan) error {
	j.plan = plan
	return j.deps.CheckPlan(ctx, plan)
}

func (j *systemAgentJoiner) Observe(ctx context.Context, wantReady bool) registration.Sight {
	return j.join.Observe(ctx, j.deps.Link.Verified(), j.deps.Node.Name, wantReady)
}

// Linger returns at once, since the server never depends on this process.
func (*systemAgentJoiner) Linger(context.Context) {}
func (*systemAgentJoiner) Close(context.Context)  {}

// admitAgent is called once the host has a plan, and returns once the system agent may apply it.
func (j *systemAgentJoiner) admitAgent(ctx context.Context, cluster string) error {
	if err := j.takeTurn(ctx, cluster); err != nil {
		return err
	}
	j.prefetch.FollowPlan(j.plan)
	return j.ensureAddress()
}

// ensureAddress gives the node the address that was asked for, where Rancher has left it out of the plan.
func (j *systemAgentJoiner) ensureAddress() error {
	node := j.deps.Node
	all, err := network.Addresses()
	if err != nil {
		return err
	}
	// The distribution takes one address of the default route's card. It adds an IPv6 one only in a dual-stack cluster.
	var own []string
	if i := slices.IndexFunc(all, func(a network.Address) bool { return a.Default }); i >= 0 {
		own = append(own, all[i].Addr.String())
	}
	file, err := j.plan.EnsureAddress(j.deps.Settings.Root, node.Address, own, slices.Contains(node.Roles, role.ControlPlane))
	if file != "" && err == nil {
		j.deps.Log.Infof("Rancher's plan lacks the address %s, so %s makes it the node's external address", node.Address, file)
	}
	return err
}

// takeTurn returns once an etcd host may add its member. Any other host has no turn to wait for.
func (j *systemAgentJoiner) takeTurn(ctx context.Context, cluster string) error {
	d := j.deps
	// Without an API token only the plan tells the cluster's name, which status shows and a later leave goes by.
	if err := d.Ledger.SetClusterName(cluster); err != nil {
		return err
	}
	if !slices.Contains(d.Node.Roles, role.Etcd) {
		return nil
	}
	if cluster == "" && d.Slots.Enabled() {
		return fault.Rejected.New("plan-names-no-cluster", "the plan Secret names no cluster, so there is no etcd slot to take").
			Fix("Please report this, with the Rancher version.")
	}
	turn, err := d.takeEtcdTurn(ctx, cluster)
	if err != nil {
		return err
	}
	defer turn.Drop(ctx)
	return turn.Pin(ctx)
}
