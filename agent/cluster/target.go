package cluster

import (
	"cmp"
	"context"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Target is the handle on the cluster that a run is aimed at, and holds what is known of it so far. It learns as it asks the
// server, and stays usable after an error, so that a caller who can do without the server goes on with it.
type Target struct {
	// Settings are the run's, with what was looked up in Rancher's API added. They are never written.
	Settings *config.Settings
	// Method is nil while no join command is known and none was assumed.
	Method registration.Method
	Link   *rancher.Link
	Token  TokenState
	// ClusterID is empty until the server has told it, and Cluster is nil until an API token has found it.
	ClusterID string
	Cluster   *rancher.Cluster

	// assumed is set if Method does not come from a join command.
	assumed bool
	run     *status.Reporter
}

// Aim returns the target that the settings give by themselves. It sends nothing.
func Aim(s *config.Settings, run *status.Reporter) (*Target, error) {
	t := &Target{run: run}
	if err := cmp.Or(ValidateStore(s.Lease), t.use(s)); err != nil {
		return nil, err
	}
	run.Identify("", t.ClusterLabel())
	return t, nil
}

// Close closes the idle connections to the server.
func (t *Target) Close() { t.Link.Close() }

// use makes the target go by these settings. It gets a new link, which verifies the server afresh by the rules of their method.
func (t *Target) use(s *config.Settings) (err error) {
	if s.Method != "" {
		if t.Method, err = MethodByName(s.Method); err != nil {
			return err
		}
	}
	if t.Link != nil {
		t.Link.Close()
	}
	t.Settings, t.Link = s, LinkFor(s)
	return nil
}

// LinkFor returns a link that verifies the server as the settings' join command would.
func LinkFor(s *config.Settings) *rancher.Link {
	trust := rancher.Trust{URL: s.Server, CAChecksum: s.CAChecksum, CAFile: s.CAFile, Env: s.AgentEnv()}
	if m, err := MethodByName(s.Method); err == nil {
		trust.Installer = m.Traits().UsesPlan
	}
	return rancher.NewLink(trust)
}

// Assume gives the target a method, unless it has one. It is for commands that go on without a join command.
func (t *Target) Assume(m registration.Method) {
	if t.Method == nil {
		s := t.Settings.Clone()
		s.Method, t.assumed = m.Traits().Name, true
		// The name is that of a method, so this cannot fail.
		_ = t.use(s)
	}
}

// Traits returns the method's traits. They are all unset while the method is not known.
func (t *Target) Traits() registration.Traits {
	if t.Method == nil {
		return registration.Traits{}
	}
	return t.Method.Traits()
}

// Timing returns the durations that follow from the settle time.
func (t *Target) Timing() retry.Timing { return t.Settings.Timing() }

// HasCommand reports whether a join command was given or has been looked up.
// One that waits for a credential does not count, since it names no cluster.
func (t *Target) HasCommand() bool {
	return t.Method != nil && !t.assumed && t.Settings.MissingCredential == nil
}

// NamesCluster reports whether the settings point at a cluster, with a join command or with its name.
func (t *Target) NamesCluster() bool { return t.HasCommand() || t.Settings.Cluster != "" }

// ClusterLabel returns the best name that is known for the cluster, for logs and reports. It may be empty.
func (t *Target) ClusterLabel() string {
	if t.Cluster != nil {
		return t.Cluster.Name
	}
	return cmp.Or(t.Settings.Cluster, t.ClusterID)
}

// SameCommand reports whether a saved join was made with the target's join command, or for the cluster of the same name.
func (t *Target) SameCommand(j *hoststate.SavedJoin) bool {
	if !t.NamesCluster() {
		// With no command at all, the saved join is the only one in question.
		return true
	}
	// A cluster that was made again under its old name has another id.
	s := t.Settings
	byName := s.Cluster != "" && s.Cluster == j.Cluster && (t.ClusterID == "" || j.ClusterID == "" || t.ClusterID == j.ClusterID)
	return j.IsOn(s.Server) && (byName || j.TokenDigest == s.Token.Digest())
}

// Reachable reports whether the server answers as Rancher does now.
func (t *Target) Reachable(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, Glance)
	defer cancel()
	link := LinkFor(t.Settings)
	defer link.Close()
	_, err := link.Server(ctx)
	return err == nil
}

// Node resolves the name, the addresses and the labels that a new registration would use. random fills {random}.
func (t *Target) Node(ctx context.Context, random string) (node.Spec, error) {
	s := t.Settings
	n, err := s.Node(ctx, random)
	if err != nil {
		return node.Spec{}, err
	}
	if !t.Traits().SendsDefaultAddress && !s.AddressChosen() {
		n.Address = ""
	}
	return node.Spec{Name: n.Name, Address: n.Address, InternalAddress: n.InternalAddress, Roles: s.Roles, Labels: n.Labels, Taints: s.Taints}, nil
}
