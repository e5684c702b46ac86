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
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/registration/rke1"
)

// rke1Method joins RKE1 clusters, through Rancher's agent container.
type rke1Method struct{}

func (rke1Method) Traits() Traits {
	return Traits{Name: joincmd.RKE1, NeedsDocker: true, SendsDefaultAddress: true}
}

func (rke1Method) ProveToken(ctx context.Context, server *rancher.Server, token secret.Value) (Proof, error) {
	id, err := clusterOfToken(ctx, server, token)
	if err == nil && id == "" {
		err = errors.New("the server's answer names no cluster")
	}
	return Proof{ClusterID: id}, err
}

func (rke1Method) CheckServer(*config.Settings, *rancher.Server) error { return nil }

func (rke1Method) NameFree(ctx context.Context, q NameQuery) (known bool, err error) {
	answer, err := rke1.Lookup(ctx, q.Server, q.Settings.Token, q.Name)
	if answer.Exists {
		err = rke1.ConfirmTaken(ctx, q.Server, q.Settings.Token, q.Name, q.Settings.SettleTime)
	}
	return true, err
}

func (rke1Method) Identify(_ *config.Settings, join state.Join) state.Join { return join }

// IsSelf goes by the name and the address. For a host that a person joined no address is saved, so any that it has now counts.
func (rke1Method) IsSelf(n rancher.Node, self Identity) bool {
	if !strings.EqualFold(cmp.Or(n.RequestedHostname, n.NodeName), self.Node.Name) {
		return false
	}
	if self.Node.Address != "" {
		return self.Node.Address == n.CustomConfig.Address
	}
	return slices.ContainsFunc([]string{n.CustomConfig.Address, n.CustomConfig.InternalAddress}, func(address string) bool {
		return address != "" && (address == self.LocalAddress || network.HasAddress(address))
	})
}

func (rke1Method) NewJoiner(d Deps) Joiner {
	s := d.Settings
	return &rke1Joiner{deps: d, timing: retry.TimingFor(s.SettleTime), stopWatch: func() {}, join: rke1.New(rke1.Options{
		Root: s.Root, Docker: d.Docker, Trust: d.Link.Trust(), Token: s.Token, AgentImage: s.AgentImage, DockerOptions: s.DockerOptions,
		KubeletHealthURL: s.KubeletHealthURL, Settle: s.SettleTime, Log: d.Log, Explain: d.explain(),
	})}
}

type rke1Joiner struct {
	deps   Deps
	timing retry.Timing
	join   *rke1.Join
	turn   EtcdTurn
	// stopWatch ends watchProvisioning, which runs from HandOver to the end of Await.
	stopWatch func()
}

// Queue takes the etcd turn, since on RKE1 it is the registration that adds a member.
func (j *rke1Joiner) Queue(ctx context.Context) (err error) {
	d := j.deps
	if !slices.Contains(d.Node.Roles, role.Etcd) || d.Resumed && d.Ledger.Join().Registered {
		return nil
	}
	j.turn, err = d.takeEtcdTurn(ctx, d.ClusterID)
	if err == nil && j.turn.Locks() == (Locks{}) {
		d.Log.Warn("etcd joins are not ordered without a lease store, or an API token and a running cluster: add etcd nodes one at a time")
	}
	if err != nil || !d.Resumed {
		return err
	}
	// On a resumed join, pin the etcd slot now. It is normally pinned just before the create request,
	// and that request is skipped if the node already exists in Rancher.
	return j.turn.Pin(ctx)
}

func (j *rke1Joiner) Register(ctx context.Context, a registration.Attempt) error {
	sending := a.Sending
	a.Sending = func() error {
		if err := j.turn.Pin(ctx); err != nil {
			return err
		}
		return sending()
	}
	return j.join.Register(ctx, a)
}

// MadeNoRecord asks the server, and believes that there is no record once it has said so for the settle time.
func (j *rke1Joiner) MadeNoRecord(ctx context.Context, _ error) bool {
	// After a stop signal the process must end quickly, so the question stays open for the next run.
	if errors.Is(ctx.Err(), context.Canceled) {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), j.timing.SideQuestion)
	defer cancel()
	absent, _ := retry.Stable(ctx, j.timing.Absence, j.timing.Resurvey, func() (bool, error) {
		answer, err := RecordLookup(j.deps.Link)(ctx, j.deps.Settings.Token, j.deps.Node.Name)
		return !answer.Exists && !answer.Refused, err
	})
	return absent
}

func (j *rke1Joiner) Withdraw(ctx context.Context) error { return j.join.Withdraw(ctx) }

func (j *rke1Joiner) HandOver(ctx context.Context) error {
	j.stopWatch = j.watchProvisioning(ctx)
	return j.join.HandOver(ctx)
}

func (j *rke1Joiner) Await(ctx context.Context) error {
	defer j.stopWatch()
	if err := j.join.Await(ctx); err != nil {
		return err
	}
	return j.awaitEtcdMember(ctx)
}

func (j *rke1Joiner) Observe(ctx context.Context, wantReady bool) registration.Sight {
	return j.join.Observe(ctx, j.deps.Node.Name, wantReady)
}

// Linger waits for our tunnel to go idle, since closing it would cut the calls that Rancher is making through it.
func (j *rke1Joiner) Linger(ctx context.Context) { j.join.Drain(ctx) }

func (j *rke1Joiner) Close(ctx context.Context) {
	j.stopWatch()
	j.turn.Drop(ctx)
	j.turn = EtcdTurn{}
	j.join.Close()
}
