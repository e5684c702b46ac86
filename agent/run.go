package agent

import (
	"context"
	"errors"
	"os"

	"github.com/docker/docker/client"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/engine"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hoststate"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// run is what one command has learnt so far.
type run struct {
	Options
	*tracker
	docker *client.Client
	joiner method
	result Result

	// next is the identity to join with. It differs from the saved one on a clone.
	next *state.State
	node registration.Node

	// server is set once it has been verified, and accepted once it has taken the token.
	server   *registration.Server
	accepted bool
	// tokenDoubted means that no read-only request could show the token to be good.
	tokenDoubted bool
	clusterID    string
	// cluster is known only with an API token.
	cluster *rancherapi.Cluster

	host     *inventory.Host
	decision hoststate.Decision
	// resumed means that an earlier run may have created the record.
	resumed bool
}

func needRoot(o Options) error {
	if o.Settings.Root.Live() && os.Geteuid() != 0 {
		return fault.New(fault.Usage, "this command needs root").Fix("Run it with sudo.")
	}
	return nil
}

// begin refuses bad input before it so much as makes the state directory.
func begin(ctx context.Context, o Options) (r *run, err error) {
	s := o.Settings
	r = &run{Options: o, result: Result{DryRun: o.DryRun}}
	if err := errors.Join(preflight.ValidateIgnored(s.IgnoreChecks), validateLease(s)); err != nil {
		return nil, err
	}
	if r.docker, err = engine.Find(s.Root, s.DockerHost); err != nil {
		return nil, err
	}
	if r.tracker, err = openTracker(ctx, o); err != nil {
		return nil, err
	}
	r.next = r.state
	if r.cloned() && !r.looksLikeOriginal() {
		r.next = state.New(s.Root)
	}
	return r, nil
}

func (r *run) cloned() bool { return r.state.Machine.Differs(state.ThisMachine(r.Settings.Root)) }

// looksLikeOriginal keeps a {random} name from making a copy of a host whose hardware was changed.
func (r *run) looksLikeOriginal() bool {
	now, err := r.Settings.LocalNode(r.randomName())
	was := r.state.Join
	return err == nil && now.Name == was.Node.Name && now.Address == was.LocalAddress
}

func (r *run) close() {
	if r.joiner != nil {
		r.joiner.Close()
	}
	r.tracker.close()
	r.forgetServer()
	if r.docker != nil {
		_ = r.docker.Close()
	}
}

func (r *run) forgetServer() {
	if r.server != nil {
		r.server.Transport.CloseIdleConnections()
	}
	r.server = nil
}

// beginAside starts a command other than join, which has the same deadline but leaves the join's status alone.
func beginAside(ctx context.Context, o Options) (*run, context.Context, func(), error) {
	if err := needRoot(o); err != nil {
		return nil, nil, nil, err
	}
	r, err := begin(ctx, o)
	if err != nil {
		return nil, nil, nil, err
	}
	r.aside = true
	ctx, cancel := context.WithTimeout(ctx, o.Settings.Timeout)
	return r, ctx, func() { cancel(); r.close() }, nil
}
