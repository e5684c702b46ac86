package agent

import (
	"context"
	"path"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/preflight/images"
)

func (r *run) check(ctx context.Context) error {
	s := r.Settings
	subject := preflight.Subject{
		Root: s.Root, Docker: r.docker, Host: r.host, Roles: r.node.Roles, NodeName: r.node.Name,
		KubeletHealthURL: s.KubeletHealthURL, Skew: r.server.Skew, SkewKnown: r.server.SkewKnown,
		Occupied: len(r.host.Containers) > 0, Ignore: s.IgnoreChecks,
	}
	results := subject.Check(ctx)
	for _, result := range results {
		if result.Status == preflight.Warn {
			r.warnOnce("check " + result.ID + ": " + result.Observed + ". " + result.Remedy)
		}
	}
	if err := preflight.Failure(results); err != nil {
		return err
	}
	if r.docker == nil {
		return fault.New(fault.Check, "there is no Docker engine, and no waiver can stand in for one").Fix("Install Docker.")
	}
	return nil
}

func (r *run) clean(ctx context.Context) (err error) {
	// Once the host may have registered, what is on it is the new cluster's.
	if r.verdict.State == preflight.Joining || r.verdict.State == preflight.Fresh {
		return nil
	}
	if r.Settings.Cleanup == config.CleanupNever {
		if len(r.host.Containers) > 0 || slices.ContainsFunc(r.host.Paths, func(p inventory.Path) bool { return p.Identity }) {
			return fault.New(fault.Refused, "an earlier cluster's containers or certificates are here, and cleanup is set to never").
				Fix("Remove them yourself, or set cleanup to auto.")
		}
		return nil
	}
	if r.result.Cleanup, err = cleanup.Plan(r.host); err != nil || r.DryRun {
		return err
	}

	decision := &state.Cleanup{
		Containers: decidingContainers(r.host), Hints: r.host.Hints,
		Quarantine: path.Join(state.Dir, "quarantine", time.Now().UTC().Format("20060102-150405.000")),
	}
	if r.state.Cleanup != nil {
		decision.Quarantine = r.state.Cleanup.Quarantine
	}
	quarantine, err := r.Settings.Root.Path(decision.Quarantine)
	if err != nil {
		return err
	}
	err = r.commit(func(s *state.State) { s.ID, s.Machine, s.Join, s.Cleanup = r.next.ID, r.next.Machine, nil, decision })
	if err != nil {
		return err
	}
	job := cleanup.Job{Host: r.host, Docker: r.docker, Quarantine: quarantine, Log: r.Log, Waiting: r.waiting}
	if err := job.Run(ctx); err != nil {
		return err
	}
	if r.Settings.Root.Exists(decision.Quarantine) {
		r.result.Quarantine = quarantine
	}
	if err := r.commit(func(s *state.State) { s.Cleanup = nil }); err != nil {
		return err
	}
	// The checks that the leftovers were in the way of.
	if err := r.takeInventory(ctx); err != nil {
		return err
	}
	return r.check(ctx)
}

func (r *run) stageImages(ctx context.Context) (err error) {
	s := r.Settings
	e := images.Engine{Root: s.Root, Docker: r.docker, Logins: map[string]images.Login{}, Log: r.Log, Waiting: r.waiting}
	for registry, login := range s.Logins {
		e.Logins[registry] = images.Login(login)
	}
	stage := e.Ensure
	if r.DryRun {
		stage = e.Missing
	}
	r.result.Pulled, err = stage(ctx, append([]string{s.AgentImage}, s.Images...))
	return err
}
