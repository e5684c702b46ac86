package agent

import (
	"context"
	"errors"
	"time"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/engine"
	"github.com/nodegate/nodegate/internal/hoststate"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/registration"
)

// validate verifies the server and the token, unless the host shows by itself that it has joined with this command.
func (r *run) validate(ctx context.Context) error {
	s, known := r.Settings, false
	// Asked again on each try, because Docker may be starting too.
	recognized := func() bool {
		if known = r.inquiry(hoststate.Join).Recognizes(); known {
			return true
		}
		quick, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		r.host, _ = inventory.Take(quick, s.Root, r.docker, inventory.Hints{})
		// With only a cluster's name, the method is not known yet.
		known = r.inquiry(hoststate.Join).Recognizes() || s.Method == "" && r.state.Join == nil && r.planIsOnOurServer() && r.host.Distribution() != ""
		return known
	}
	if err := r.reachCluster(ctx, recognized); err != nil {
		return err
	}
	if known {
		r.glanceAtCommand(ctx)
		return r.reachCluster(ctx, func() bool { return r.inquiry(hoststate.Join).Recognizes() })
	}
	return r.awaitPackages(ctx)
}

// glanceAtCommand gives a member that is configured by cluster name one short try at the server.
func (r *run) glanceAtCommand(ctx context.Context) {
	s := r.Settings
	if s.Method != "" {
		return
	}
	quick, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if err := r.lookUpCommand(quick); err != nil {
		r.Log.Warnf("the join command could not be looked up: %v", err)
		if s.Method = config.SystemAgent; r.state.Join != nil {
			s.Method = r.state.Join.Method
		}
		r.forgetServer()
	}
}

var busyPace = retry.Policy{First: 200 * time.Millisecond, Max: 2 * time.Second, Within: 10 * time.Minute}

// awaitPackages lets first-boot package work end, since it may restart Docker or install it.
func (r *run) awaitPackages(ctx context.Context) (err error) {
	if r.DryRun {
		return nil
	}
	// If it outlasts the wait, a check warns of it.
	_ = busyPace.Do(ctx, func() error {
		if work := preflight.PackageWork(r.Settings.Root); work != "" {
			r.waiting(work)
			return errors.New(work)
		}
		return nil
	})
	if r.docker == nil {
		r.docker, err = engine.Find(r.Settings.Root, r.Settings.DockerHost)
	}
	return errors.Join(err, ctx.Err())
}

func (r *run) randomName() string { return r.next.ID[:8] }

func (r *run) resolveNode(ctx context.Context) error {
	if r.node.Name != "" {
		return nil
	}
	s := r.Settings
	n, err := s.Node(ctx, r.randomName())
	if err != nil {
		return err
	}
	r.node = registration.Node{Name: n.Name, Address: n.Address, InternalAddress: n.InternalAddress, Roles: s.Roles, Labels: n.Labels, Taints: s.Taints}
	// On this method an address is the node's external one, and the distribution picks its own unless one was asked for.
	if r.onSystemAgent() && !s.AddressChosen() {
		r.node.Address = ""
	}
	return nil
}

func (r *run) checkNameFree(ctx context.Context) error {
	err := r.askServer(ctx, func() error { return r.nameTaken(ctx) })
	if errors.Is(err, registration.ErrNameTaken) && r.decision.Action == hoststate.Resume && !r.DryRun {
		// An earlier run was cut off after starting the agent.
		return errors.Join(err, r.withdraw(ctx))
	}
	return err
}
