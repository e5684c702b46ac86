package agent

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/registration"
)

var dockerPace = retry.Policy{First: 100 * time.Millisecond, Max: 2 * time.Second, Within: 2 * time.Minute}

func (r *run) newCase() preflight.Case {
	s := r.Settings
	c := preflight.Case{
		Host: r.host, Server: s.Server, Token: s.Token, NodeName: r.node.Name, ClusterID: r.clusterID, Lookup: r.lookup,
		Force: s.Cleanup == config.CleanupForce, Settle: s.SettleTime, Waiting: r.waiting,
	}
	if j := r.state.Join; j != nil {
		c.Past = &preflight.Past{
			Server: j.Server, TokenDigest: j.TokenDigest, ClusterID: j.ClusterID, NodeName: j.Node.Name,
			Attempted: j.Attempted, Registered: j.Registered, Joined: j.Joined, Left: j.Left, Cloned: r.cloned(),
		}
	}
	return c
}

// takeInventory waits for Docker, since a host whose containers cannot be seen may be anything.
func (r *run) takeInventory(ctx context.Context) error {
	var hints inventory.Hints
	if r.state.Cleanup != nil {
		hints = r.state.Cleanup.Hints
	}
	err := dockerPace.Do(ctx, func() (err error) {
		attempt, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		if r.host, err = inventory.Take(attempt, r.Settings.Root, r.docker, hints); err != nil {
			r.waitingOn("Docker", err)
		}
		return err
	})
	if err != nil {
		r.found(preflight.Verdict{State: preflight.Unknown, Reason: "Docker does not answer"})
		return fault.New(fault.Refused, "the host's state is unknown, because Docker is installed but does not answer: %w", err).
			Fix("Start Docker, then run nodegate again.")
	}
	return nil
}

func (r *run) classify(ctx context.Context) error {
	if err := r.takeInventory(ctx); err != nil {
		return err
	}
	if r.host.RancherContainer != "" {
		r.Log.Warnf("a Rancher server runs here, in the container %s. It and its data are kept, but the cluster's ingress will want ports 80 and 443", r.host.RancherContainer)
	}
	// The name tells a clone from its original. An error comes up again if the name is needed.
	if r.clusterID != "" && (r.state.Join == nil || r.cloned()) && r.resolveNode(ctx) != nil {
		r.node = registration.Node{}
	}
	if r.cleanupUnfinished() {
		r.found(preflight.Verdict{State: preflight.Leftovers, Reason: "an earlier run began to clean it"})
		return nil
	}
	v := r.newCase().Classify(ctx)
	if v.State == preflight.Left && r.Rejoin {
		if err := r.reachCluster(ctx, nil); err != nil {
			return err
		}
		c := r.newCase()
		c.Past = nil
		v = c.Classify(ctx)
	}
	r.found(v)
	return nil
}

func (r *run) found(v preflight.Verdict) {
	r.verdict, r.result.HostState, r.result.Reason = v, v.State, r.redact(v.Reason)
	r.setHostState(v.State)
	r.Log.Infof("host state: %s (%s)", v.State, v.Reason)
}

// cleanupUnfinished reports whether an earlier decision to clean still covers all that is here.
// That cleanup may have removed the very tokens that justified it.
func (r *run) cleanupUnfinished() bool {
	saved := r.state.Cleanup
	return saved != nil && len(r.host.Others) == 0 && r.host.RancherPod == "" &&
		!slices.ContainsFunc(decidingContainers(r.host), func(id string) bool { return !slices.Contains(saved.Containers, id) })
}

// decidingContainers leaves out pods, which a kubelet replaces at will.
func decidingContainers(host *inventory.Host) []string {
	ids := []string{}
	for _, c := range host.Containers {
		if !strings.HasPrefix(c.Name, "k8s_") {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

// admit decides whether a host that is not a member may go on, and under which identity.
func (r *run) admit(ctx context.Context) error {
	if err := r.refusal(); err != nil {
		return err
	}
	if err := r.reachCluster(ctx, nil); err != nil {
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
	v, force := r.verdict, r.Settings.Cleanup == config.CleanupForce
	refused := fault.New(fault.Refused, "the host's state is %s: %s", v.State, v.Reason)
	switch v.State {
	case preflight.Unknown:
		return refused.Fix("nodegate changes nothing while it is unsure. Look at \"docker ps -a\" and at the node list in Rancher.")
	case preflight.RancherServer:
		return refused.Fix("Use another host.")
	case preflight.Left:
		if err := r.commit(func(s *state.State) { s.Join.Left = true }); err != nil {
			r.Log.Warn(err)
		}
		return refused.Fix("It stays out of this cluster. To bring it back, run join with --rejoin.")
	case preflight.Foreign:
		if len(r.host.Others) > 0 {
			return refused.Fix("Uninstall that first; nodegate does not remove it, even with --force.")
		}
		if !force || !v.Forceable {
			return refused.Fix("Delete this node, or its cluster, in Rancher first. If the cluster is truly gone, run join with --force.")
		}
	case preflight.Clone:
		if !force && r.host.HasEtcdData() {
			return fault.New(fault.Refused, "the host's state is clone: %s, and it has etcd data, so it may be a restored backup", v.Reason).
				Fix("If it is a copy whose data nobody needs, run join with --force, which moves the data into a quarantine.")
		}
	case preflight.Joining, preflight.Member, preflight.Leftovers, preflight.Fresh:
	}
	return nil
}

// reportMember only looks.
func (r *run) reportMember(ctx context.Context) {
	r.result.NodeName = r.verdict.NodeName
	known := registration.Node{Name: r.verdict.NodeName}
	if j := r.state.Join; j != nil && j.Node.Name == known.Name {
		known = j.Node
	}
	r.result.Address = known.Address
	r.warnOfDrift(known)

	registered := registration.Yes("")
	if !r.verdict.Confirmed {
		registered = registration.Unknown("the server did not answer, or no longer accepts the token")
	}
	r.result.Outcome = r.outcome(ctx, registered)
	if kubelet := r.result.Outcome.KubeletHealthy; !kubelet.Holds() {
		r.Log.Warnf("this member is left as it is, although %s", kubelet.Detail)
	}
	r.succeed(r.result.Outcome)
}

// warnOfDrift compares the settings with what the host registered as. Rancher ignores later changes.
func (r *run) warnOfDrift(known registration.Node) {
	now, err := r.Settings.LocalNode(r.randomName())
	if err != nil {
		r.Log.Warnf("the settings no longer fit this host: %v", err)
		return
	}
	for _, field := range []struct{ what, was, is string }{
		{"name", strings.ToLower(known.Name), now.Name},
		{"address", known.Address, now.Address},
		{"internal address", known.InternalAddress, now.InternalAddress},
		{"roles", strings.Join(known.Roles, ","), strings.Join(r.Settings.Roles, ",")},
	} {
		if field.was != "" && field.is != "" && field.was != field.is {
			r.Log.Warnf("the node registered with the %s %s, and the settings now give %s; the node keeps the first", field.what, field.was, field.is)
		}
	}
}
