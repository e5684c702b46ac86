package rke1

import (
	"context"
	"errors"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// join is one host's join.
type join struct {
	registration.Options
	agent agent
	etcd  etcdMember
	watch *registration.Watch
	// Register sets server and tunnel.
	server *rancher.Server
	tunnel *tunnel
	// writeTook is how long the server took to answer the handshake.
	writeTook time.Duration
	// stopWatch ends the watch on provisioning, which runs from HandOver to the end of Await.
	stopWatch func()
}

// NewJoiner prepares one host's join.
func (Method) NewJoiner(o registration.Options) registration.Joiner {
	return &join{Options: o, agent: agent{o}, etcd: etcdMember{o}, watch: registration.NewWatch(retry.TimingFor(o.Settle)), stopWatch: func() {}}
}

// Queue takes the etcd turn, since on RKE1 it is the registration that adds a member.
func (j *join) Queue(ctx context.Context) error {
	if !j.Node.Has(role.Etcd) || j.Registered {
		return nil
	}
	ordered, err := j.Etcd.Take(ctx, j.ClusterID)
	if err == nil && !ordered {
		j.Log.Warn("etcd joins are not ordered without a lease store, or an API token and a running cluster: add etcd nodes one at a time")
	}
	if err != nil || !j.Resumed {
		return err
	}
	// On a resumed join, pin the etcd slot now. It is normally pinned just before the create request,
	// and that request is skipped if the node already exists in Rancher.
	return j.Etcd.Pin(ctx)
}

// Register creates the record, holds a tunnel open for it and stores Docker's info. It can be repeated.
func (j *join) Register(ctx context.Context, a registration.Attempt) error {
	j.server = j.Link.Verified()
	// Start the agent first, so that the record gets a tunnel even if nodegate dies just after creating it.
	if err := j.agent.start(ctx); err != nil {
		return err
	}
	sending := a.Sending
	a.Sending = func() error {
		if err := j.Etcd.Pin(ctx); err != nil {
			return err
		}
		return sending()
	}
	if err := j.handshake(ctx, a); err != nil {
		return err
	}
	return j.storeDockerInfo(ctx)
}

// MadeNoRecord asks the server, and believes that there is no record once it has said so for the settle time.
func (j *join) MadeNoRecord(ctx context.Context, _ error) bool {
	// After a stop signal the process must end quickly, so the question stays open for the next run.
	if errors.Is(ctx.Err(), context.Canceled) {
		return false
	}
	timing := retry.TimingFor(j.Settle)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timing.SideQuestion)
	defer cancel()
	absent, _ := retry.Stable(ctx, timing.Absence, timing.Resurvey, func() (bool, error) {
		answer, err := RecordLookup(j.Link)(ctx, j.Token, j.Node.Name)
		return !answer.Exists && !answer.Refused, err
	})
	return absent
}

// Withdraw removes the agent of a join that has no record. Left running, it would
// open a tunnel in the name of whichever host registers that name.
func (j *join) Withdraw(ctx context.Context) error {
	if j.Docker == nil {
		return nil
	}
	return j.agent.remove(ctx)
}

// HandOver waits until the stock agent has a tunnel of its own.
func (j *join) HandOver(ctx context.Context) error {
	j.stopWatch = j.etcd.watchProvisioning(ctx, &j.tunnel.usage)
	return j.agent.awaitTunnel(ctx)
}

// Await returns once the node is up, and its etcd member if the host holds the turn.
func (j *join) Await(ctx context.Context) error {
	defer j.stopWatch()
	if err := j.awaitNode(ctx); err != nil {
		return err
	}
	return j.etcd.await(ctx)
}

// Close ends our tunnel, and gives back an etcd turn that is not pinned. The agent's tunnel stays.
func (j *join) Close(ctx context.Context) {
	j.stopWatch()
	j.Etcd.Drop(ctx)
	if j.tunnel != nil {
		j.tunnel.stop()
		<-j.tunnel.done
		j.tunnel = nil
	}
}
