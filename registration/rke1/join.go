package rke1

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Options is the host's side of a join.
type Options struct {
	Root   hostfs.Root
	Docker *docker.Client
	Trust  rancher.Trust
	Token  secret.Value

	AgentImage    string
	DockerOptions []docker.RunOption

	KubeletHealthURL string
	// Settle is how long an absence must last before it is believed.
	Settle time.Duration
	// Explain returns Rancher's own reason why the cluster is not done, or nothing. It may be nil.
	Explain func(context.Context) string

	Log logrus.FieldLogger
}

// Join is one host's join.
type Join struct {
	Options
	server *rancher.Server
	node   registration.Node
	tunnel *tunnel
	watch  *registration.Watch
	// writeTook is how long the server took to answer our last write.
	writeTook time.Duration
}

// New returns a Join. It touches neither the host nor the server.
func New(o Options) *Join {
	return &Join{Options: o, watch: registration.NewWatch(retry.TimingFor(o.Settle))}
}

// Register creates the record, holds a tunnel open for it and stores Docker's info. It can be repeated.
func (j *Join) Register(ctx context.Context, a registration.Attempt) error {
	j.server, j.node = a.Server, a.Node
	// Start the agent first, so that the record gets a tunnel even if nodegate dies just after creating it.
	if err := j.startAgent(ctx); err != nil {
		return err
	}
	if err := j.handshake(ctx, a); err != nil {
		return err
	}
	return j.storeDockerInfo(ctx)
}

// Withdraw removes the agent of a join that has no record. Left running, it would
// open a tunnel in the name of whichever host registers that name.
func (j *Join) Withdraw(ctx context.Context) error {
	if j.Docker == nil {
		return nil
	}
	return j.removeAgent(ctx)
}
