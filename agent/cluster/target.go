package cluster

import (
	"cmp"
	"context"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file works out what a run is aimed at: the server, the join method, the token and the cluster.
//
// A Target is a value. Each method that learns something returns a new one and leaves the old one as it was.
// Such a method returns a usable Target even with an error, so that a caller who can do without the server goes on with it.

// Target is what is known so far about the cluster that a run is aimed at.
type Target struct {
	// Settings are the run's, with what was looked up in Rancher's API added. They are never written.
	Settings *config.Settings
	// Method is nil while no join command is known and none was assumed.
	Method Method
	Link   *rancher.Link
	Token  TokenState
	// ClusterID is empty until the server has told it, and Cluster is nil until an API token has found it.
	ClusterID string
	Cluster   *rancher.Cluster

	// assumed is set if Method does not come from a join command.
	assumed bool
	owner   *Resolver
}

// Resolver makes a run's first Target, and owns the connections of all that follow from it.
type Resolver struct {
	Status *status.Reporter
	links  []*rancher.Link
}

// Start returns the target that the settings give by themselves. It sends nothing.
func (r *Resolver) Start(s *config.Settings) (Target, error) {
	return Target{owner: r}.withSettings(s)
}

// Close closes the idle connections to the server.
func (r *Resolver) Close() {
	for _, l := range r.links {
		l.Close()
	}
}

// withSettings returns the target for other settings. It gets a new link, since each method has its own rules of trust.
func (t Target) withSettings(s *config.Settings) (Target, error) {
	next := t
	next.Settings, next.Method = s, nil
	if s.Method != "" {
		var err error
		if next.Method, err = MethodByName(s.Method); err != nil {
			return t, err
		}
	}
	return next.reconnected(), nil
}

// reconnected returns the target with a link that will verify the server afresh.
func (t Target) reconnected() Target {
	if t.Link != nil {
		t.Link.Close()
	}
	t.Link = LinkFor(t.Settings)
	t.owner.links = append(t.owner.links, t.Link)
	return t
}

// LinkFor returns a link that verifies the server as the settings' join command would.
func LinkFor(s *config.Settings) *rancher.Link {
	trust := rancher.Trust{URL: s.Server, CAChecksum: s.CAChecksum, CAFile: s.CAFile, Env: s.AgentEnv()}
	if m, err := MethodByName(s.Method); err == nil {
		trust.Installer = m.Traits().UsesPlan
	}
	return rancher.NewLink(trust)
}

// Assuming returns the target with the given method, unless it has one. It is for commands that go on without a join command.
func (t Target) Assuming(m Method) Target {
	if t.Method != nil {
		return t
	}
	t.Settings, t.Method, t.assumed = t.Settings.Clone(), m, true
	t.Settings.Method = m.Traits().Name
	return t.reconnected()
}

// Traits returns the method's traits. They are all unset while the method is not known.
func (t Target) Traits() Traits {
	if t.Method == nil {
		return Traits{}
	}
	return t.Method.Traits()
}

// Timing returns the durations that follow from the settle time.
func (t Target) Timing() retry.Timing { return retry.TimingFor(t.Settings.SettleTime) }

// HasCommand reports whether a join command was given or has been looked up.
// One that waits for a credential does not count, since it names no cluster.
func (t Target) HasCommand() bool {
	return t.Method != nil && !t.assumed && t.Settings.MissingCredential == nil
}

// NamesCluster reports whether the settings point at a cluster, with a join command or with its name.
func (t Target) NamesCluster() bool { return t.HasCommand() || t.Settings.Cluster != "" }

// ClusterLabel returns the best name that is known for the cluster, for logs and reports. It may be empty.
func (t Target) ClusterLabel() string {
	if t.Cluster != nil {
		return t.Cluster.Name
	}
	return cmp.Or(t.Settings.Cluster, t.ClusterID)
}

// SameServer reports whether a saved join was made with the target's server.
func (t Target) SameServer(j *state.Join) bool {
	return network.SameServer(j.Server, t.Settings.Server)
}

// SameCommand reports whether a saved join was made with the target's join command, or for the cluster of the same name.
func (t Target) SameCommand(j *state.Join) bool {
	if !t.NamesCluster() {
		// With no command at all, the saved join is the only one in question.
		return true
	}
	// A cluster that was made again under its old name has another id.
	s := t.Settings
	byName := s.Cluster != "" && s.Cluster == j.Cluster && (t.ClusterID == "" || j.ClusterID == "" || t.ClusterID == j.ClusterID)
	return t.SameServer(j) && (byName || j.TokenDigest == s.Token.Digest())
}

// Reachable reports whether the server answers as Rancher does now. A server that nodegate does not trust counts as
// reachable, since that is no outage.
func (t Target) Reachable(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, Glance)
	defer cancel()
	_, err := t.reconnected().Link.Server(ctx)
	return err == nil || fault.Final(err)
}

// Lookup returns the function that asks the server about a token and a node name.
func (t Target) Lookup() hoststate.Lookup { return RecordLookup(t.Link) }

// Node resolves the name, the addresses and the labels that a new registration would use. random fills {random}.
func (t Target) Node(ctx context.Context, random string) (registration.Node, error) {
	s := t.Settings
	n, err := s.Node(ctx, random)
	if err != nil {
		return registration.Node{}, err
	}
	if !t.Traits().SendsDefaultAddress && !s.AddressChosen() {
		n.Address = ""
	}
	return registration.Node{Name: n.Name, Address: n.Address, InternalAddress: n.InternalAddress, Roles: s.Roles, Labels: n.Labels, Taints: s.Taints}, nil
}
