package agent

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hoststate"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/lookup"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/serverurl"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/registration/systemagent"
)

var dockerPace = retry.Policy{First: 100 * time.Millisecond, Max: 2 * time.Second, Within: 2 * time.Minute}

func (r *run) intent(verb hoststate.Verb) hoststate.Intent {
	in := hoststate.Intent{Verb: verb, NeverClean: r.Settings.Cleanup == config.CleanupNever, Rejoin: r.Rejoin, Image: !r.Settings.Root.Live()}
	if r.Force {
		in.Force = hoststate.ForceFlag
	} else if r.Settings.Cleanup == config.CleanupForce {
		in.Force = hoststate.ForceKey
	}
	return in
}

// inquiry builds the classifier's input. The server is included only if it accepted our token, or the host already
// shows that it joined with this command. Otherwise its "not found" answers cannot be trusted.
func (r *run) inquiry(verb hoststate.Verb) hoststate.Inquiry {
	s := r.Settings
	local, _ := s.LocalNode(r.randomName())
	q := hoststate.Inquiry{
		Host: r.host, Join: r.savedJoin(), Cleanup: savedCleanup(r.state.Cleanup), Intent: r.intent(verb), Settle: s.SettleTime, Waiting: r.waiting,
		Command: hoststate.Command{
			Server: s.Server, Token: s.Token, SystemAgent: r.onSystemAgent(), NodeName: cmp.Or(r.node.Name, local.Name), ClusterID: r.clusterID,
		},
		Witnesses: hoststate.Witnesses{Lookup: r.lookup, OwnNode: hoststate.AskOwnCluster},
	}
	if r.accepted && !r.tokenDoubted {
		q.Command.TokenWorks = hoststate.Yes("")
	}
	if r.cluster != nil {
		q.Command.ClusterName = r.cluster.Name
	}
	if r.planIsOnOurServer() {
		connection := r.host.Connection
		q.Plan = func(ctx context.Context) (lookup.Answer, error) {
			if err := r.connect(ctx); err != nil {
				return lookup.Answer{}, err
			}
			return systemagent.Lookup(ctx, r.server, connection)
		}
	}
	if s.APIToken != "" {
		q.ClusterExists = r.clusterExists
	}
	if !r.accepted && !q.Recognizes() {
		q.Command.Server, q.Plan = "", nil
	}
	return q
}

func (r *run) clusterExists(ctx context.Context, cluster string) hoststate.Fact {
	if err := r.connect(ctx); err != nil {
		return hoststate.Unsure(err.Error())
	}
	switch exists, err := r.api().HasCluster(ctx, cluster); {
	case err != nil:
		return hoststate.Unsure(err.Error())
	case exists:
		return hoststate.Yes("Rancher's API still has the cluster " + cluster)
	}
	return hoststate.No("Rancher's API has no cluster " + cluster)
}

func (r *run) savedJoin() *hoststate.SavedJoin {
	j := r.state.Join
	if j == nil {
		return nil
	}
	saved := &hoststate.SavedJoin{
		ClusterID: j.ClusterID, ClusterName: cmp.Or(j.ClusterName, j.Cluster), NodeName: j.Node.Name, Plan: j.Plan,
		SameCommand: r.sameCommand(j), SameServer: r.sameServer(j), Cloned: r.cloned(),
		Attempted: j.Attempted, Registered: j.Registered, Joined: j.Joined, Left: j.Left, Departed: j.Departed,
	}
	return saved
}

func savedCleanup(c *state.Cleanup) *hoststate.SavedCleanup {
	if c == nil {
		return nil
	}
	return &hoststate.SavedCleanup{Parts: c.Containers, Forced: c.Forced, OfClone: c.OfClone}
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
		r.found(hoststate.Inquiry{}.Decide(ctx))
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
	if err != nil && !fault.Final(err) {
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
	// Resolve the node name now: a clone is recognised by asking for a different name from the saved one.
	// The error is ignored here because admit resolves the name again and reports it.
	if r.accepted && (r.state.Join == nil || r.cloned()) {
		_ = r.resolveNode(ctx)
	}
	r.identifyCommandsCluster(ctx)
	d := r.inquiry(hoststate.Join).Decide(ctx)
	// A restarting server denies every token, so a cleanup waits for the server to confirm ours, and is then decided again.
	if d.NeedsToken || d.Action == hoststate.Wipe && !r.accepted {
		if err := r.confirmToken(ctx); err != nil {
			return err
		}
		if !r.tokenDoubted || d.Action == hoststate.Wipe {
			d = r.inquiry(hoststate.Join).Decide(ctx)
		}
	}
	r.found(d)
	return nil
}

// identifyCommandsCluster gives the server a short time to say which cluster the command is for, on an RKE2 or K3s
// host that a person joined. That tells a member from another cluster's node. Errors are ignored, since a member
// must boot without the server, and they come up again if the host is to join.
func (r *run) identifyCommandsCluster(ctx context.Context) {
	if !r.onSystemAgent() || r.host.Connection == nil || r.state.Join != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if !r.accepted && r.clusterID == "" && r.Settings.Token != "" {
		answer, _ := lookup.Func(r.lookup).Cluster(ctx, r.Settings.Token)
		r.clusterID = answer.ClusterID
	}
	if r.Settings.APIToken != "" && r.connect(ctx) == nil {
		_ = r.findCluster(ctx)
	}
}

func (r *run) found(d hoststate.Decision) {
	v := d.Verdict
	r.decision, r.result.HostState, r.result.Reason = d, preflight.State(v.State), r.redact(v.Reason)
	r.result.Evidence = v.Facts.Evidence()
	for i := range r.result.Evidence {
		r.result.Evidence[i].Source = r.redact(r.result.Evidence[i].Source)
	}
	r.setHostState(r.result.HostState)
	r.Log.Infof("host state: %s (%s)", v.State, v.Reason)
}

// refusal returns the decision's refusal, if any. A dry run prints no result then, so it logs the evidence.
func (r *run) refusal() error {
	if r.decision.Refusal != nil && r.DryRun {
		for _, e := range r.result.Evidence {
			r.Log.Infof("evidence: %s", e)
		}
	}
	return r.decision.Refusal
}

// admit decides whether a host that is not a member may go on, and under which identity.
func (r *run) admit(ctx context.Context) error {
	if r.decision.HasLeft && !r.state.Join.Left {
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
	if r.resumed = r.decision.Action == hoststate.Resume && r.state.Join.Attempted; r.resumed {
		r.node = r.state.Join.Node
		r.warnOfDrift(r.node)
		return nil
	}
	if err := r.resolveNode(ctx); err != nil {
		return err
	}
	return r.checkNameFree(ctx)
}
