// Package fleet builds one table of every host from the hosts' own reports and from Rancher's nodes and Machines.
// Either source is enough. Reports add the hosts that Rancher has never heard of, and the reason why a host waits or failed.
package fleet

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

// State is the verdict on one host.
type State string

// The states. All but Leaving, Unhealthy and Stale are also states of a report.
const (
	Joined    State = "joined"
	Left      State = "left"
	Leaving   State = "leaving"
	Joining   State = "joining"
	Waiting   State = "waiting"
	Stale     State = "stale"
	Stopped   State = "stopped"
	Unhealthy State = "unhealthy"
	Failed    State = "failed"
)

// states is the order of the table. The worst come last, so that they are what stays on the screen.
var states = []State{Joined, Left, Leaving, Joining, Waiting, Stale, Stopped, Unhealthy, Failed}

// Host is one row of the table.
type Host struct {
	NodeName  string   `json:"nodeName"`
	Cluster   string   `json:"cluster"`
	ClusterID string   `json:"clusterId,omitempty"`
	Roles     []string `json:"roles,omitempty"`
	Address   string   `json:"address,omitempty"`

	State        State        `json:"state"`
	Phase        string       `json:"phase,omitempty"`
	Reason       fault.Reason `json:"reason,omitempty"`
	FailedChecks []string     `json:"failedChecks,omitempty"`
	Message      string       `json:"message,omitempty"`
	Remedy       string       `json:"remedy,omitempty"`
	// Retrying means that the host has failed, and that systemd will run its join again.
	Retrying bool   `json:"retrying,omitempty"`
	Attempts int    `json:"attempts,omitempty"`
	Version  string `json:"version,omitempty"`

	// Reported is when the host last reported, and is zero if it never has. Stale means that the report is no longer believed.
	Reported time.Time `json:"reported,omitzero"`
	Stale    bool      `json:"stale"`
	// RancherState and RancherMessage are empty if Rancher does not list the host, or was not asked.
	RancherState   string `json:"rancherState,omitempty"`
	RancherMessage string `json:"rancherMessage,omitempty"`
}

// Cause is the shortest useful reason for the host's state: the checks that failed if any did, and otherwise the reason id.
func (h Host) Cause() string { return cmp.Or(strings.Join(h.FailedChecks, "+"), string(h.Reason)) }

// Well reports whether the host needs no attention.
func (h Host) Well() bool { return h.State == Joined || h.State == Left }

// HasJoined reports whether the host is a node that is up.
func (h Host) HasJoined() bool { return h.State == Joined }

// FailedForGood reports whether the host has failed and will not try again by itself.
func (h Host) FailedForGood() bool { return h.State == Failed && !h.Retrying }

// Command is what is known of a join command that Rancher has confirmed. ClusterID is empty if Rancher does not tell it.
type Command struct{ ClusterID, TokenFingerprint string }

// Filter selects hosts. A host must fit every field that is set, and any one entry of a list.
type Filter struct {
	// Cluster is a name or an id.
	Cluster string
	// Command is the join command whose cluster is meant.
	Command Command
	// Names are shell patterns.
	Names, Roles []string
	// States and Reasons only narrow the table: the hosts that they hide are still judged. Reasons are reason ids and check ids.
	States, Reasons []string
}

// Validate refuses a filter that could only select nothing.
func (f Filter) Validate() error {
	for _, state := range f.States {
		if !slices.Contains(states, State(state)) {
			return badFilter("--state %s is not one of %v", secret.Quote(state), states)
		}
	}
	for _, role := range f.Roles {
		if !slices.Contains(roles, role) {
			return badFilter("--role %s is not one of %v", secret.Quote(role), roles)
		}
	}
	for _, pattern := range f.Names {
		if _, err := path.Match(pattern, ""); err != nil {
			return badFilter("--name %s: %w", secret.Quote(pattern), err)
		}
	}
	return nil
}

func badFilter(format string, args ...any) error {
	return fault.Usage.New("fleet-usage", format, args...).Fix("See: nodegate fleet --help")
}

func anyOf(list []string, fits func(string) bool) bool {
	return len(list) == 0 || slices.ContainsFunc(list, fits)
}

// inCluster reports whether a host is known to be of the cluster that is meant, or of an earlier one with its name.
func (f Filter) inCluster(r row) bool {
	named := f.Cluster == "" || f.Cluster == r.Cluster || f.Cluster == r.ClusterID
	switch {
	case f.Command == Command{}:
		return named
	case f.Command.ClusterID != "" && r.ClusterID != "":
		return f.Command.ClusterID == r.ClusterID && (named || r.Cluster == r.ClusterID)
	}
	return r.report != nil && r.report.TokenFingerprint == f.Command.TokenFingerprint && (named || r.Cluster == r.ClusterID)
}

// asksAbout reports whether a host has a name and a role that were asked about.
func (f Filter) asksAbout(h Host) bool {
	return anyOf(f.Roles, func(role string) bool { return slices.Contains(h.Roles, role) }) &&
		anyOf(f.Names, func(pattern string) bool {
			fits, _ := path.Match(pattern, h.NodeName) // Validate has checked the pattern.
			return fits
		})
}

// shows reports whether a host has a state and a reason that the table is to show.
func (f Filter) shows(h Host) bool {
	return anyOf(f.States, func(state string) bool { return State(state) == h.State || State(state) == Stale && h.Stale }) &&
		anyOf(f.Reasons, func(reason string) bool { return reason == string(h.Reason) || slices.Contains(h.FailedChecks, reason) })
}
