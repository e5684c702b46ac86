// Package fleet sends a host's reports, and builds one table of every host from the hosts' own reports and from Rancher's nodes and Machines.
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
	"github.com/nodegate/nodegate/preflight/role"
)

// Host is one row of the table.
type Host struct {
	Standing
	Cluster string `json:"cluster"`
	Phase   string `json:"phase,omitempty"`

	// Reported is when the host last reported, and is zero if it never has. Stale means that the report is no longer believed.
	Reported time.Time `json:"reported,omitzero"`
	Stale    bool      `json:"stale"`
	// RancherState and RancherMessage are empty if Rancher does not list the host, or was not asked.
	RancherState   string `json:"rancherState,omitempty"`
	RancherMessage string `json:"rancherMessage,omitempty"`
	// DownSince is when the node's kubelet fell silent or its Node was deleted, and DownFor is how long ago that is by Rancher's
	// clock. DownFor is not in the JSON, which a watch prints whenever it changes.
	DownSince time.Time     `json:"downSince,omitzero"`
	DownFor   time.Duration `json:"-"`
}

// Cause is the shortest useful reason for the host's state: the checks that failed if any did, and otherwise the reason id.
func (h Host) Cause() string { return cmp.Or(strings.Join(h.FailedChecks, "+"), string(h.Reason)) }

// hasJoined reports whether the host is a node that is up.
func (h Host) hasJoined() bool { return h.State == Joined }

// failedForGood reports whether the host has failed and will not try again by itself.
func (h Host) failedForGood() bool { return h.State == Failed && !h.Retrying }

// joinCommand is what is known of a join command that Rancher has confirmed. ClusterID is empty if Rancher does not tell it.
type joinCommand struct{ ClusterID, TokenFingerprint string }

// Filter selects hosts. A host must fit every field that is set, and any one entry of a list.
type Filter struct {
	// Cluster is a name or an id.
	Cluster string
	// command is the join command whose cluster is meant.
	command joinCommand
	// Names are shell patterns.
	Names, Roles []string
	// States and Reasons only narrow the table: the hosts that they hide are still judged. Reasons are reason ids and check ids.
	States, Reasons []string
}

// validate refuses a filter that could only select nothing.
func (f Filter) validate() error {
	for _, state := range f.States {
		if !slices.Contains(states, State(state)) {
			return badFilter("--state %s is not one of %v", secret.Quote(state), states)
		}
	}
	for _, name := range f.Roles {
		if !slices.Contains(role.InOrder(), name) {
			return badFilter("--role %s is not one of %v", secret.Quote(name), role.InOrder())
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
	case f.command == joinCommand{}:
		return named
	case f.command.ClusterID != "" && r.ClusterID != "":
		return f.command.ClusterID == r.ClusterID && (named || r.Cluster == r.ClusterID)
	}
	return r.report != nil && r.report.TokenFingerprint == f.command.TokenFingerprint && (named || r.Cluster == r.ClusterID)
}

// asksAbout reports whether a host has a name and a role that were asked about.
func (f Filter) asksAbout(h Host) bool {
	return anyOf(f.Roles, func(name string) bool { return slices.Contains(h.Roles, name) }) &&
		anyOf(f.Names, func(pattern string) bool {
			fits, _ := path.Match(pattern, h.NodeName) // validate has checked the pattern.
			return fits
		})
}

// shows reports whether a host has a state and a reason that the table is to show.
func (f Filter) shows(h Host) bool {
	return anyOf(f.States, func(state string) bool { return State(state) == h.State || State(state) == Stale && h.Stale }) &&
		anyOf(f.Reasons, func(reason string) bool { return reason == string(h.Reason) || slices.Contains(h.FailedChecks, reason) })
}
