package method

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/nodeplan"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/role"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancherapi"
	"github.com/nodegate/nodegate/registration/systemagent"
)

// systemAgentMethod joins RKE2 and K3s clusters.
type systemAgentMethod struct{}

// Traits leaves SendsDefaultAddress unset. On this method an address is the node's external one, and the distribution
// picks its own unless one was asked for.
func (systemAgentMethod) Traits() Traits { return Traits{Name: config.SystemAgent, UsesPlan: true} }

// ProveToken tries the RKE1 endpoint first, because it names the cluster. Rancher 2.12 has none, and can only confirm a token.
func (systemAgentMethod) ProveToken(ctx context.Context, server *registration.Server, token secret.Value) (Proof, error) {
	id, err := clusterOfToken(ctx, server, token)
	if id != "" || errors.Is(err, ErrTokenRefused) {
		return Proof{ClusterID: id}, err
	}
	return Proof{Doubted: !systemagent.TokenIsGood(ctx, server, token)}, nil
}

func (systemAgentMethod) CheckServer(s *config.Settings, server *registration.Server) error {
	return systemagent.CheckInstaller(s.Root, server.Installer)
}

// NameFree can tell only with an API token that may list the cluster's nodes. Rancher itself accepts a second Machine of the
// same name, and the cluster then stays updating until one of the two is deleted.
func (m systemAgentMethod) NameFree(ctx context.Context, q NameQuery) (known bool, err error) {
	if q.Cluster == nil {
		return false, nil
	}
	holders, err := rancherapi.Client{Server: q.Server, Token: q.Settings.APIToken}.Namesakes(ctx, q.Cluster, q.Name)
	if fault.Final(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	// A command that gives a cattle-id gets that id's Machine back, and makes no second one.
	self := Self{MachineID: q.Settings.Env["CATTLE_ID"]}
	holders = holders.Where(func(n rancherapi.Node) bool { return !m.IsSelf(n, self) })
	// Only the Machines of hosts that registered themselves are judged. Rancher names and replaces those of a machine pool on its own.
	holders = holders.Where(func(n rancherapi.Node) bool { return n.Machine == "" || strings.HasPrefix(n.Machine, "custom-") })
	if staying := holders.Where(func(n rancherapi.Node) bool { return !n.Removing() }); len(staying) > 0 {
		return true, fault.Refused.New("name-taken", "cannot join as %s: %w (%s, which is %s), and a second would keep the cluster updating",
			q.Name, registration.ErrNameTaken, cmp.Or(staying[0].Machine, staying[0].ID), staying[0].State).
			Fix("Choose another name with --node-name, or delete the old Machine in Rancher and wait until it is gone.")
	}
	if len(holders) > 0 {
		return true, retry.Wait{
			Reason: "namesake-leaving", What: "Rancher to finish removing the earlier node named " + q.Name,
			Remedy: "Choose another name with --node-name, or find out why the removal is stuck with: nodegate doctor",
		}
	}
	return true, nil
}

func (systemAgentMethod) Identify(s *config.Settings, join state.Join) state.Join {
	join.MachineID = cmp.Or(s.Env["CATTLE_ID"], systemagent.NewID())
	join.Plan = systemagent.PlanName(join.MachineID)
	return join
}

func (systemAgentMethod) IsSelf(n rancherapi.Node, self Self) bool {
	if self.MachineID != "" {
		return n.Machine == systemagent.MachineOf(systemagent.PlanName(self.MachineID))
	}
	return self.Connection != nil && n.Machine == systemagent.MachineOf(self.Connection.SecretName)
}

// EtcdSlot goes by the cluster's name, since that is all that a plan tells a host with no API token.
func (systemAgentMethod) EtcdSlot(cluster *rancherapi.Cluster) string { return cluster.Name }

func (systemAgentMethod) NewJoiner(d Deps) Joiner {
	j, s := &systemAgentJoiner{deps: d}, d.Settings
	o := systemagent.Options{
		Root: s.Root, Trust: d.Link.Trust(), Token: s.Token, Settle: s.SettleTime, Log: d.Log, KubeletHealthURL: s.KubeletHealthURL,
		Prepare: j.checkPlan, Admit: j.admitAgent, EtcdUp: d.Slots.ReleaseEtcd, Explain: d.explain(), Unnamed: !s.NameChosen(),
	}
	if d.Cluster != nil {
		o.Cluster = d.Cluster.Name
	}
	j.join = systemagent.New(o)
	return j
}

type systemAgentJoiner struct {
	deps Deps
	join *systemagent.Join
	// HandOver sets prefetch, and checkPlan sets plan.
	prefetch Prefetch
	plan     *nodeplan.Plan
}

// Queue returns at once. A new cluster makes no plan until every role has registered, so an etcd host that waited
// for its turn here would deadlock it. The turn is taken in admitAgent.
func (*systemAgentJoiner) Queue(context.Context) error { return nil }

func (j *systemAgentJoiner) Register(ctx context.Context, a registration.Attempt) error {
	return j.join.Register(ctx, a)
}

func (j *systemAgentJoiner) MadeNoRecord(_ context.Context, err error) bool {
	return errors.Is(err, systemagent.ErrTokenRefused) && !j.deps.Resumed
}

func (j *systemAgentJoiner) Withdraw(ctx context.Context) error { return j.join.Withdraw(ctx) }
func (j *systemAgentJoiner) Await(ctx context.Context) error    { return j.join.Await(ctx) }

// HandOver pulls images for as long as the host has to wait, for its plan and then for its turn.
func (j *systemAgentJoiner) HandOver(ctx context.Context) error {
	j.prefetch = j.deps.Prefetch(ctx, j.join.KubernetesVersion)
	defer j.prefetch.Stop()
	return j.join.HandOver(ctx)
}

func (j *systemAgentJoiner) checkPlan(ctx context.Context, plan *nodeplan.Plan) error {
	j.plan = plan
	return j.deps.CheckPlan(ctx, plan)
}

func (j *systemAgentJoiner) AwaitReady(ctx context.Context) error {
	return j.join.AwaitReady(ctx, j.deps.Link.Verified(), j.deps.Node.Name)
}

func (j *systemAgentJoiner) Outcome(ctx context.Context) registration.Outcome {
	return j.join.Outcome(ctx, j.deps.Link.Verified(), j.deps.Node.Name)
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
	return nil
}

// takeTurn returns once an etcd host may add its member. Any other host has no turn to wait for.
func (j *systemAgentJoiner) takeTurn(ctx context.Context, cluster string) error {
	d := j.deps
	// From Rancher 2.12 only the plan names the host's cluster, which a later run may have to ask Rancher's API about.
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
	turn, err := d.Slots.TakeEtcdTurn(ctx, d.Node.Name, cluster, d.EtcdReady)
	if err != nil {
		return err
	}
	defer turn.DropUnpinned(ctx)
	return turn.Pin(ctx)
}
