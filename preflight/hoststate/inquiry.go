package hoststate

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// Inquiry is a host, the command that is run on it, and the parties that can be asked about it.
type Inquiry struct {
	// Host is nil if the host could not be inspected.
	Host *inventory.Host
	// Join and Cleanup come from the state file. Each is nil if none is saved.
	Join    *SavedJoin
	Cleanup *SavedCleanup
	// Cloned means that they were saved on another machine.
	Cloned  bool
	Command Command
	Intent  Intent
	Ask     Witnesses

	// Settle is how long a denial must last before it is believed.
	Settle time.Duration

	// rechecking is set once a decision to clean has been taken, and is only being confirmed.
	rechecking bool
}

// Command is the cluster that the host is asked to join, as far as it is known.
type Command struct {
	// Server is empty if there is no command, or its server is not to be asked.
	Server      string
	Token       secret.Value
	TokenWorks  Fact
	SystemAgent bool
	// NodeName is the name that a new registration would use.
	NodeName string
	// ClusterID is empty if the server does not tell, and ClusterName is known only with an API token.
	ClusterID, ClusterName string
	// IsSaved means that the saved join was made with this very command, or for the cluster of this very name.
	// OnSavedServer means that it was made with this server.
	IsSaved, OnSavedServer bool
}

// Witnesses each ask one question, once, and change nothing.
type Witnesses struct {
	// Lookup asks Rancher about a token and a node name.
	Lookup Lookup
	// LookupNode asks the same in the one way that shows a node of an RKE2 or K3s cluster on every server.
	LookupNode Lookup
	// Plan asks for the plan Secret in the host's connection file. It is nil unless that file is for the command's server.
	Plan func(context.Context) (Record, error)
	// OwnNode asks the host's own cluster. AskOwnCluster is the usual one.
	OwnNode func(context.Context, *inventory.Host) Fact
	// ClusterExists asks Rancher's API for a cluster, by id or name. It is nil without an API token.
	ClusterExists func(ctx context.Context, cluster string) Fact
}

// ClusterParts identifies all that a cluster has set up on a host. It leaves out pods, which a kubelet replaces at will.
func ClusterParts(host *inventory.Host) []string {
	return identify(host, func(c inventory.Container) bool { return !strings.HasPrefix(c.Name, "k8s_") })
}

// NodeIdentity identifies the node that a host is: by its kubelet's container on RKE1, and otherwise by its plan.
// Unlike ClusterParts, it stays the same while Rancher takes the node out of its cluster.
func NodeIdentity(host *inventory.Host) []string {
	return identify(host, func(c inventory.Container) bool { return c.Kind == inventory.Kubelet })
}

func identify(host *inventory.Host, counts func(inventory.Container) bool) []string {
	ids := []string{}
	for _, c := range host.Containers {
		if counts(c) {
			ids = append(ids, c.ID)
		}
	}
	if host.Connection != nil {
		ids = append(ids, host.Connection.SecretName)
	}
	return ids
}

func subset(some, all []string) bool {
	return !slices.ContainsFunc(some, func(id string) bool { return !slices.Contains(all, id) })
}

// CleanupCovers reports whether the saved cleanup was decided for all that is on the host now.
// A forced one counts only for a run that has the flag again.
func (q Inquiry) CleanupCovers() bool {
	c := q.Cleanup
	return c != nil && (!c.Forced || c.OfClone || q.Intent.Force == ForceFlag || q.rechecking) && subset(ClusterParts(q.Host), c.Containers)
}

// currentJoin returns the saved join, or nil if somebody has since joined the host to RKE2 or K3s as another Machine.
func (q Inquiry) currentJoin() *SavedJoin {
	j := q.Join
	if j != nil && j.Registered && j.Plan != "" && q.Host != nil && q.Host.Connection != nil && q.Host.Connection.SecretName != j.Plan {
		return nil
	}
	return j
}

// Recognizes reports whether the host itself shows that it joined with this very command.
// Such a host must get through a reboot with the server down or the token deleted.
func (q Inquiry) Recognizes() bool {
	if j := q.currentJoin(); j != nil && (q.Cloned || q.Command.IsSaved) {
		return !q.Cloned && (j.Joined || j.Left)
	}
	return q.joinedByHand()
}

// joinedByHand reports whether a person ran this command here, as far as the host alone can show.
func (q Inquiry) joinedByHand() bool {
	h, c := q.Host, q.Command
	switch {
	case h == nil || c.Server == "":
		return false
	case c.SystemAgent:
		// An RKE2 or K3s host does not keep the join token, so the most that it shows is an agent of the same server.
		return q.currentJoin() == nil && q.Ask.Plan != nil && h.Distribution() != ""
	}
	return c.Token != "" && h.Has(inventory.Kubelet) &&
		slices.ContainsFunc(h.Agents, func(a inventory.Agent) bool { return a.Token == c.Token && network.SameServer(a.Server, c.Server) })
}

// saved says how the saved join relates to the command.
func (q Inquiry) saved() Saved {
	j, c := q.currentJoin(), q.Command
	if j == nil {
		return Saved{}
	}
	s := Saved{SavedJoin: *j}
	decides := !q.Cloned && !q.rechecking
	switch bothKnown := j.ClusterID != "" && c.ClusterID != ""; {
	case decides && (q.Command.IsSaved || bothKnown && j.ClusterID == c.ClusterID):
		s.Relation = SameCluster
	case bothKnown && j.ClusterID != c.ClusterID:
		s.Relation = OtherCluster
	case decides && c.SystemAgent && c.Server != "" && q.Command.OnSavedServer:
		s.Relation = SameServer
	}
	return s
}
