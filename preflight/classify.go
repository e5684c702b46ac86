// Package preflight decides what state a host is in, and whether it is fit to join.
package preflight

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// State is a host's state.
type State string

// The states. The first that fits wins.
const (
	Unknown       State = "unknown"
	RancherServer State = "rancher-server"
	Clone         State = "clone"
	Left          State = "left"
	Joining       State = "joining"
	Member        State = "member"
	Leftovers     State = "leftovers"
	Foreign       State = "foreign"
	Fresh         State = "fresh"
)

// Verdict is a state with its evidence.
type Verdict struct {
	State  State
	Reason string
	// NodeName is the name that a member, or a host that has begun to join, goes by.
	NodeName string
	// Confirmed means that the server has the record of that name.
	Confirmed bool
	// Vouched means that the host is known to be in the command's cluster, and not only to share a name with a node there.
	Vouched bool
	// Forceable means that --force may clean this foreign host.
	Forceable bool
}

// Past is what nodegate's saved state says about a host that it began to register.
type Past struct {
	ClusterID, NodeName string
	// SameCommand means that it was saved with this very command, or for the cluster of this very name.
	SameCommand, SameServer bool
	// Attempted means that a request which creates the record may have been sent.
	Attempted, Registered, Joined, Left bool
	// Cloned means that it was saved on another machine.
	Cloned bool
}

// Case is a host, and the cluster that it is asked to join. It is for importers: nodegate's own commands use
// the package internal/hoststate, which Case calls.
type Case struct {
	Host *inventory.Host
	// Past is nil if nodegate has not tried to register this host.
	Past *Past

	// Server is empty if there is no command, or the server is not to be asked.
	Server      string
	Token       secret.Value
	SystemAgent bool
	// NodeName is the name that a new registration would use, if known.
	NodeName string
	// ClusterID is empty if the server was not asked, or does not tell.
	ClusterID string
	// ClusterName is known only with an API token.
	ClusterName string
	// Serving reports whether the cluster of the host's RKE2 or K3s has its Node as Ready.
	Serving func(context.Context) bool
	// Lookup asks about RKE1 tokens and records.
	Lookup hoststate.Lookup
	// Plan asks for the plan Secret in the host's connection file. It is nil unless that is for our server.
	Plan func(context.Context) (hoststate.Record, error)

	Force bool
	// Settle is how long an absence must last before it is believed.
	Settle time.Duration
}

// Recognizes reports whether the host itself shows that it joined with this very command.
// Such a host must get through a reboot with the server down or the token deleted.
func (c Case) Recognizes() bool { return c.inquiry().Recognizes() }

// Classify decides the host's state as a join would. It changes nothing, here or on the server.
func (c Case) Classify(ctx context.Context) Verdict {
	v := hoststate.Decide(c.inquiry().Gather(ctx))
	verdict := Verdict{State: State(v.State), Reason: v.Reason, Confirmed: v.Confirmed(), Vouched: v.Vouched()}
	verdict.Forceable = v.State == hoststate.Foreign && v.Facts.OtherKubernetes.No()
	if v.State == hoststate.Member || v.State == hoststate.Joining || v.State == hoststate.Left {
		verdict.NodeName = v.NodeName()
	}
	return verdict
}

func (c Case) inquiry() hoststate.Inquiry {
	q := hoststate.Inquiry{
		Host: c.Host, Settle: c.Settle,
		Command: hoststate.Command{
			Server: c.Server, Token: c.Token, TokenWorks: hoststate.Yes(""), SystemAgent: c.SystemAgent,
			NodeName: c.NodeName, ClusterID: c.ClusterID, ClusterName: c.ClusterName,
		},
		Witnesses: hoststate.Witnesses{Lookup: c.Lookup, Plan: c.Plan, OwnNode: c.askOwnCluster},
	}
	if c.Force {
		q.Intent.Force = hoststate.ForceFlag
	}
	if p := c.Past; p != nil {
		q.Join = &hoststate.SavedJoin{
			ClusterID: p.ClusterID, NodeName: p.NodeName, SameCommand: p.SameCommand, SameServer: p.SameServer,
			Attempted: p.Attempted, Registered: p.Registered, Joined: p.Joined, Left: p.Left, Cloned: p.Cloned,
		}
	}
	return q
}

// askOwnCluster believes a yes from Serving. Its no may only mean that nobody answered, so the cluster is then asked.
func (c Case) askOwnCluster(ctx context.Context, host *inventory.Host) hoststate.Fact {
	if c.Serving != nil && c.Serving(ctx) {
		return hoststate.Yes("its own cluster still reports it Ready")
	}
	return hoststate.AskOwnCluster(ctx, host)
}
