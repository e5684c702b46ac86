package agent

import (
	"context"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/lookup"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rke1"
)

// method is one way of joining. Every call can be repeated.
type method interface {
	// Lookup asks about a token and a name, and writes nothing.
	Lookup(ctx context.Context, server *registration.Server, token secret.Value, name string) (lookup.Answer, error)
	// Register returns once the server has all that it needs from this host.
	Register(context.Context, registration.Attempt) error
	// HandOver returns once Rancher's own agent is at work.
	HandOver(context.Context) error
	// Await returns once the node has joined.
	Await(context.Context) error
	Outcome(ctx context.Context, nodeName string) registration.Outcome
	// Drain returns once the server no longer needs this process.
	Drain(context.Context)
	Close()
}

func (r *run) newMethod() (method, error) {
	s := r.Settings
	if s.Method != config.RKE1 {
		return nil, fault.New(fault.Usage, "this is an RKE2 or K3s command, and this nodegate joins only RKE1 clusters").
			Fix("Run the command itself on this host.")
	}
	return rke1.New(rke1.Options{
		Root: s.Root, Docker: r.docker, Trust: trustOf(s), Token: s.Token,
		AgentImage: s.AgentImage, DockerOptions: s.DockerOptions,
		KubeletHealthURL: s.KubeletHealthURL, Settle: s.SettleTime,
		Log: r.Log, Waiting: func(what string) { r.waiting(what) },
	}), nil
}

func trustOf(s *config.Settings) registration.Trust {
	return registration.Trust{URL: s.Server, CAChecksum: s.CAChecksum, CAFile: s.CAFile, Env: s.AgentEnv()}
}
