package agent

import (
	"context"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rke1"
	"github.com/nodegate/nodegate/registration/systemagent"
)

// method is one way of joining. Every call can be repeated.
type method interface {
	// Register returns once the server has all that it needs from this host.
	Register(context.Context, registration.Attempt) error
	// Withdraw undoes a Register that made no record.
	Withdraw(context.Context) error
	// HandOver returns once Rancher's own agent is at work.
	HandOver(context.Context) error
	// Await returns once the node has joined.
	Await(context.Context) error
	Outcome(ctx context.Context, server *registration.Server, nodeName string) registration.Outcome
	// Drain returns once the server no longer needs this process.
	Drain(context.Context)
	Close()
}

func (r *run) onSystemAgent() bool { return r.Settings.Method == config.SystemAgent }

// method is made on first use, because the command may have been looked up and Docker may just have been installed.
func (r *run) method() method {
	s := r.Settings
	switch {
	case r.joiner != nil:
	case r.onSystemAgent():
		o := systemagent.Options{
			Root: s.Root, Trust: trustOf(s), Token: s.Token, Settle: s.SettleTime, Log: r.Log, Waiting: r.waiting,
			Admit: r.etcdGate, EtcdUp: r.releaseEtcdSlot,
			Planned: func(image string) { r.folders().WarnIfStale(image) },
		}
		if r.cluster != nil {
			o.Cluster = r.cluster.Name
			o.Explain = func(ctx context.Context) string { return r.api().Reason(ctx, r.cluster) }
		}
		r.joiner = systemagent.New(o)
	default:
		r.joiner = rke1.New(rke1.Options{
			Root: s.Root, Docker: r.docker, Trust: trustOf(s), Token: s.Token,
			AgentImage: s.AgentImage, DockerOptions: s.DockerOptions,
			KubeletHealthURL: s.KubeletHealthURL, Settle: s.SettleTime, Log: r.Log, Waiting: r.waiting,
		})
	}
	return r.joiner
}

func trustOf(s *config.Settings) registration.Trust {
	return registration.Trust{URL: s.Server, CAChecksum: s.CAChecksum, CAFile: s.CAFile, Env: s.AgentEnv(), Installer: s.Method == config.SystemAgent}
}
