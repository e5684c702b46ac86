// Package preflight decides what state a host is in, and whether it is fit to join.
package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/lookup"
	"github.com/nodegate/nodegate/internal/progress"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/internal/serverurl"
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

// Case is a host, and the cluster that it is asked to join.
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
	Lookup lookup.Func
	// Plan asks for the plan Secret in the host's connection file. It is nil unless that is for our server.
	Plan func(context.Context) (lookup.Answer, error)

	Force bool
	// Settle is how long an absence must last before it is believed.
	Settle  time.Duration
	Waiting progress.Func
}

// Recognizes reports whether the host itself shows that it joined with this very command.
// Such a host must get through a reboot with the server down or the token deleted.
func (c Case) Recognizes() bool {
	switch p := c.Past; {
	case p != nil && p.Cloned:
		return false
	case p != nil && p.SameCommand:
		return p.Joined || p.Left
	case c.Host == nil || c.Server == "":
		return false
	case c.SystemAgent:
		// No token is kept on such a host, so the server is as near as it gets.
		return p == nil && c.Plan != nil && c.Host.Distribution() != ""
	}
	return c.Token != "" && c.Host.Has(inventory.Kubelet) &&
		slices.ContainsFunc(c.Host.Agents, func(a inventory.Agent) bool { return a.Token == c.Token && serverurl.Same(a.Server, c.Server) })
}

// Classify changes nothing, here or on the server.
func (c Case) Classify(ctx context.Context) Verdict {
	if c.Host.RancherPod != "" {
		return Verdict{State: RancherServer, Reason: "Rancher itself runs here, in the pod " + c.Host.RancherPod}
	}
	switch p := c.Past; {
	case p == nil:
	case p.Cloned:
		if c.isCopy() {
			return Verdict{State: Clone, Reason: "its state was saved on another machine, the node " + p.NodeName}
		}
	case !p.Attempted && c.hasOtherCluster():
	case p.SameCommand || c.ClusterID != "" && c.ClusterID == p.ClusterID:
		return c.byPast(ctx)
	case c.SystemAgent && c.Server != "" && p.SameServer && !c.pastIsElsewhere():
		// A new token does not prove another cluster, and from Rancher 2.12 nothing else tells.
		if p.Left || p.Attempted && !p.Joined && c.findRecord(ctx, p.NodeName, true) != absent {
			v := c.byPast(ctx)
			v.Vouched = false
			return v
		}
	}
	return c.byEvidence(ctx)
}

func (c Case) pastIsElsewhere() bool {
	return c.Past != nil && c.Past.ClusterID != "" && c.ClusterID != "" && c.Past.ClusterID != c.ClusterID
}

// isCopy tells a clone from two hosts that must not be cleaned: one that joined by hand after it was
// cloned, and the original itself on new hardware, which would still ask for the same name.
func (c Case) isCopy() bool {
	return c.Server != "" && c.NodeName != c.Past.NodeName && len(c.Host.Others) == 0 &&
		!slices.ContainsFunc(append([]string{c.Host.DistributionNode}, c.Host.NodeNames...), func(name string) bool { return name != "" && name != c.Past.NodeName })
}

func (c Case) byPast(ctx context.Context) Verdict {
	p := c.Past
	v := Verdict{State: Joining, Reason: "an earlier run did not finish", NodeName: p.NodeName, Vouched: true}
	record := c.findRecord(ctx, p.NodeName, p.Registered && !p.Left)
	if c.SystemAgent && record == absent && c.Serving(ctx) {
		// Only its credentials are void.
		record = unanswered
	}
	v.Confirmed = record == present
	switch {
	case p.Left && (record != present || !c.Host.Active()), p.Registered && record == absent:
		v.State, v.Reason = Left, "the node "+p.NodeName+" was deleted in Rancher"
	case p.Joined:
		v.State, v.Reason = Member, "nodegate joined it as "+p.NodeName
	case record != present && !p.Registered && c.hasOtherCluster():
		v.State, v.Reason = Unknown, "nodegate had begun to join, and since then something else has set up a cluster here"
	}
	return v
}

func (c Case) hasOtherCluster() bool {
	return len(c.Host.Others) > 0 || c.Host.Has(inventory.Kubelet) || c.Host.Distribution() != "" ||
		slices.ContainsFunc(c.Host.Agents, func(a inventory.Agent) bool { return !a.Ours })
}

func (c Case) byEvidence(ctx context.Context) Verdict {
	h := c.Host
	switch {
	case len(h.Others) > 0:
		return Verdict{State: Foreign, Reason: "another Kubernetes is set up here: " + strings.Join(h.Others, ", ")}
	case h.Active() && c.Server == "":
		return Verdict{State: Foreign, Reason: "a cluster is set up here (" + c.sign() + "), and the server was not asked whether it is gone", Forceable: true}
	case h.Active() || c.Plan != nil && len(h.Units) > 0:
		return c.bySurvey(ctx)
	case len(h.Containers) > 0:
		return Verdict{State: Leftovers, Reason: "Rancher has cleaned it, and left its " + inventory.Cleaner}
	case len(h.Paths) > 0:
		return Verdict{State: Leftovers, Reason: fmt.Sprintf("an earlier cluster left files, such as %s", h.Paths[0].Name)}
	}
	return Verdict{State: Fresh, Reason: "no earlier cluster was found"}
}

// sign names one thing that makes the host active.
func (c Case) sign() string {
	if len(c.Host.Containers) > 0 {
		return "the container " + c.Host.Containers[0].Name
	}
	return c.Host.Distribution()
}
