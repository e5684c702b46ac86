package agent

import (
	"context"
	"errors"
	"time"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/lookup"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/serverurl"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/registration/systemagent"
)

var dockerPace = retry.Policy{First: 100 * time.Millisecond, Max: 2 * time.Second, Within: 2 * time.Minute}

// newCase leaves the server out unless it has accepted the token, or the host needs no answer from it.
func (r *run) newCase() preflight.Case {
	s := r.Settings
	c := preflight.Case{
		Host: r.host, Server: s.Server, Token: s.Token, SystemAgent: r.onSystemAgent(), NodeName: r.node.Name, ClusterID: r.clusterID,
		Serving: func(ctx context.Context) bool { return systemagent.Serving(ctx, r.host) },
		Lookup:  r.lookup, Force: r.forced(), Settle: s.SettleTime, Waiting: r.waiting,
	}
	if j := r.state.Join; j != nil {
		c.Past = &preflight.Past{
			ClusterID: j.ClusterID, NodeName: j.Node.Name, SameCommand: r.sameCommand(j), SameServer: r.sameServer(j),
			Attempted: j.Attempted, Registered: j.Registered, Joined: j.Joined, Left: j.Left, Cloned: r.cloned(),
		}
	}
	if r.cluster != nil {
		c.ClusterName = r.cluster.Name
	}
	if r.planIsOnOurServer() {
		c.Plan = func(ctx context.Context) (lookup.Answer, error) {
			if err := r.connect(ctx); err != nil {
				return lookup.Answer{}, err
			}
			return systemagent.Lookup(ctx, r.server, r.host.Connection)
		}
	}
	if !r.accepted && !c.Recognizes() {
		c.Server, c.Plan = "", nil
	}
	return c
}

func (r *run) sameServer(j *state.Join) bool { return serverurl.Same(j.Server, r.Settings.Server) }

func (r *run) sameCommand(j *state.Join) bool {
	s := r.Settings
	if s.Method == "" && s.Cluster == "" {
		// With no command at all, the saved join is the only one in question.
		return true
	}
	// A cluster that was made again under its name has another id.
	byName := s.Cluster != "" && s.Cluster == j.Cluster && (r.clusterID == "" || r.clusterID == j.ClusterID)
	return r.sameServer(j) && (byName || j.TokenDigest == s.Token.Digest())
}

// planIsOnOurServer allows for Rancher writing its server-url into the connection, whichever URL we registered at.
func (r *run) planIsOnOurServer() bool {
	if r.host == nil || r.host.Connection == nil {
		return false
	}
	c, j := r.host.Connection, r.state.Join
	return serverurl.Same(c.Server, r.Settings.Server) ||
		j != nil && r.sameServer(j) && c.SecretName == systemagent.PlanName(j.MachineID)
}

func (r *run) hints() inventory.Hints {
	if r.state.Cleanup != nil {
		return r.state.Cleanup.Hints
	}
	return inventory.Hints{}
}

// takeInventory waits for Docker, since a host whose containers cannot be seen may be anything.
func (r *run) takeInventory(ctx context.Context) error {
	answeredBefore, started := r.host != nil, time.Now()
	err := dockerPace.Do(ctx, func() (err error) {
		attempt, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		if r.host, err = inventory.Take(attempt, r.Settings.Root, r.docker, r.hints()); err != nil {
			r.waitingOn("Docker", err)
		}
		return err
	})
	// Earlier waits used up the time. That says nothing of the host, and a refusal would keep the unit from trying again.
	if err != nil && ctx.Err() != nil && (answeredBefore || time.Since(started) < time.Second) {
		return fault.New(fault.Timeout, "time ran out while asking Docker: %w", err).Fix("Run nodegate again, with a longer --timeout if need be.")
	}
	if err != nil {
		r.found(preflight.Verdict{State: preflight.Unknown, Reason: "Docker does not answer"})
		return fault.New(fault.Refused, "the host's state is unknown, because Docker is installed but does not answer: %w", err).
			Fix("Start Docker, then run nodegate again.")
	}
	return nil
}

// awaitInventory also lets Rancher's own cleaner finish, which would wipe a new join too.
func (r *run) awaitInventory(ctx context.Context) error {
	err := busyPace.Do(ctx, func() error {
		if err := r.takeInventory(ctx); err != nil || r.DryRun || !preflight.RancherIsCleaning(r.host) {
			return err
		}
		r.waiting("Rancher's cattle-node-cleanup to finish")
		return errors.New("cattle-node-cleanup is still running")
	})
	if err != nil && !fault.Known(err) {
		return fault.New(fault.Timeout, "%w", err).Fix("If it is stuck, stop it with: docker stop cattle-node-cleanup")
	}
	return err
}

func (r *run) classify(ctx context.Context) error {
	if err := r.awaitInventory(ctx); err != nil {
		return err
	}
	if r.host.RancherContainer != "" {
		r.Log.Warnf("a Rancher server runs here, in the container %s. It and its data are kept, but the cluster's ingress will want ports 80 and 443", r.host.RancherContainer)
	}
	// The name tells a clone from its original. An error comes up again if the name is needed.
	if r.accepted && (r.state.Join == nil || r.cloned()) {
		_ = r.resolveNode(ctx)
	}
	if r.onSystemAgent() && r.host.Connection != nil && r.state.Join == nil && r.Settings.APIToken != "" && r.connect(ctx) == nil {
		// The cluster's name tells its member from another's. An error comes up again if the host is to join.
		_ = r.findCluster(ctx)
	}
	v := r.judge(ctx)
	// Only the server can tell our own join's kubelet from another's, and a refusal must not rest on one lost answer.
	if v.State == preflight.Unknown && r.accepted && r.state.Join != nil && !r.state.Join.Registered {
		r.accepted = false
		if err := r.reachCluster(ctx, nil); err != nil {
			return err
		}
		v = r.judge(ctx)
	}
	if v.State == preflight.Left && r.Rejoin {
		if err := r.reachCluster(ctx, nil); err != nil {
			return err
		}
		v = r.judgeWithoutPast(ctx)
	}
	r.found(v)
	return nil
}

// reconsider keeps a cleanup from resting on what a server said while it could not confirm our own token.
func (r *run) reconsider(ctx context.Context) error {
	cleans := r.verdict.State == preflight.Leftovers || r.verdict.State == preflight.Clone
	if r.accepted && !r.tokenDoubted || !cleans || !r.cleanupMatters() {
		return nil
	}
	if err := r.confirmToken(ctx); err != nil || r.tokenDoubted {
		return err
	}
	return r.classify(ctx)
}

func (r *run) judge(ctx context.Context) preflight.Verdict {
	c := r.newCase()
	if c.NodeName == "" {
		local, _ := r.Settings.LocalNode(r.randomName())
		c.NodeName = local.Name
	}
	// A host that left its cluster stays out of it, also if its cleanup was cut off.
	if r.cleanupUnfinished() && (c.Past == nil || !c.Past.Left || c.Classify(ctx).State != preflight.Left) {
		return halfCleaned
	}
	return c.Classify(ctx)
}

var halfCleaned = preflight.Verdict{State: preflight.Leftovers, Reason: "an earlier run began to clean it"}

func (r *run) judgeWithoutPast(ctx context.Context) preflight.Verdict {
	if r.cleanupUnfinished() {
		return halfCleaned
	}
	c := r.newCase()
	if c.Past = nil; !r.accepted {
		c.Server, c.Plan = "", nil
	}
	return c.Classify(ctx)
}

func (r *run) found(v preflight.Verdict) {
	r.verdict, r.result.HostState, r.result.Reason = v, v.State, r.redact(v.Reason)
	r.setHostState(v.State)
	r.Log.Infof("host state: %s (%s)", v.State, v.Reason)
}

// admit decides whether a host that is not a member may go on, and under which identity.
func (r *run) admit(ctx context.Context) error {
	if r.verdict.State == preflight.Left && !r.state.Join.Left {
		if err := r.commit(func(s *state.State) { s.Join.Left = true }); err != nil {
			r.Log.Warn(err)
		}
	}
	if err := r.refusal(); err != nil {
		return err
	}
	if err := r.reachCluster(ctx, nil); err != nil {
		return err
	}
	if err := r.askServer(ctx, func() error { return r.findCluster(ctx) }); err != nil {
		return err
	}
	if err := systemagent.CheckInstaller(r.Settings.Root, r.server.Installer); err != nil && !r.DryRun {
		return err
	}
	if r.resumed = r.verdict.State == preflight.Joining && r.state.Join.Attempted; r.resumed {
		r.node = r.state.Join.Node
		r.warnOfDrift(r.node)
		return nil
	}
	if err := r.resolveNode(ctx); err != nil {
		return err
	}
	return r.checkNameFree(ctx)
}

func (r *run) refusal() error {
	v, force := r.verdict, r.forced()
	refused := fault.New(fault.Refused, "the host's state is %s: %s", v.State, v.Reason)
	switch v.State {
	case preflight.Unknown:
		return refused.Fix("nodegate changes nothing while it is unsure. Look at \"docker ps -a\" and at the node list in Rancher.")
	case preflight.RancherServer:
		return refused.Fix("Use another host.")
	case preflight.Left:
		return refused.Fix("It stays out of this cluster. To bring it back, run join with --rejoin.")
	case preflight.Foreign:
		if len(r.host.Others) > 0 {
			return refused.Fix("Uninstall that first; nodegate does not remove it, even with --force.")
		}
		if !force || !v.Forceable {
			return refused.Fix("Delete this node, or its cluster, in Rancher first. If the cluster is truly gone, use --force.")
		}
	case preflight.Clone:
		if !force && r.host.HasEtcdData() {
			return fault.New(fault.Refused, "the host's state is clone: %s, and it has etcd data, so it may be a restored backup", v.Reason).
				Fix("If it is a copy whose data nobody needs, use --force, which moves the data into a quarantine.")
		}
	case preflight.Joining, preflight.Member, preflight.Leftovers, preflight.Fresh:
	}
	return nil
}
