package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
)

// View is the fleet at one moment.
type View struct {
	Hosts   []Host  `json:"hosts"`
	Summary []Group `json:"summary"`
	// Unread says which sources could not be read, and why. The table then lacks what they would have added.
	Unread []string `json:"unread,omitempty"`
	// Unplaced names the hosts that were left out of one cluster's table because nothing shows which cluster they are for.
	Unplaced []string `json:"unplaced,omitempty"`
	// Pruned names the hosts whose reports were deleted, or in a dry run would be.
	Pruned []string `json:"pruned,omitempty"`

	// judged holds the hosts that were asked about, with those that a state or a reason keeps out of the table.
	judged []Host
	// unplaced holds the hosts that Unplaced names.
	unplaced []Host
	// prunable holds the selected reports that are stale or hidden, or from hosts that have left.
	prunable []Stored
	// goal, if set, replaces the question whether every host is well, as a wait for some hosts or a prune does.
	goal func(*View) error
}

// Group counts the hosts that are in the same state for the same cause.
type Group struct {
	State State  `json:"state"`
	Cause string `json:"cause,omitempty"`
	Count int    `json:"count"`
}

func newView(rows []row, filter Filter) *View {
	v := &View{Hosts: []Host{}, Summary: []Group{}}
	counts := map[Group]int{}
	for _, r := range rows {
		if !filter.asksAbout(r.Host) {
			continue
		}
		if !filter.inCluster(r) {
			if r.Cluster == "" && r.State != Left && !r.hidden {
				v.Unplaced, v.unplaced = append(v.Unplaced, r.NodeName), append(v.unplaced, r.Host)
			}
			continue
		}
		if r.hidden {
			if filter.shows(r.Host) {
				v.prunable = append(v.prunable, *r.report)
			}
			continue
		}
		if v.judged = append(v.judged, r.Host); !filter.shows(r.Host) {
			continue
		}
		v.Hosts = append(v.Hosts, r.Host)
		counts[Group{State: r.State, Cause: r.Cause()}]++
		if r.report != nil && (r.Stale || r.State == Left) {
			v.prunable = append(v.prunable, *r.report)
		}
	}
	for group, count := range counts {
		v.Summary = append(v.Summary, Group{group.State, group.Cause, count})
	}
	slices.SortFunc(v.Summary, func(a, b Group) int {
		return cmp.Or(slices.Index(states, a.State)-slices.Index(states, b.State), b.Count-a.Count, strings.Compare(a.Cause, b.Cause))
	})
	return v
}

// Sentence returns the summary on one line, such as "187 joined, 4 failed: clock" or "48 would join, 1 noexec".
func (v *View) Sentence() string {
	const mostGroups = 20
	var parts []string
	for _, g := range v.Summary[:min(len(v.Summary), mostGroups)] {
		what := strings.TrimSuffix(fmt.Sprintf("%s: %s", g.State, g.Cause), ": ")
		if g.State.isRehearsal() {
			what = cmp.Or(g.Cause, strings.ReplaceAll(string(g.State), "-", " "))
		}
		parts = append(parts, fmt.Sprint(g.Count, " ", what))
	}
	if more := len(v.Summary) - mostGroups; more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more groups", more))
	}
	return cmp.Or(strings.Join(parts, ", "), "no hosts")
}

// Unmet returns nil if the run's goal is reached. By default that takes every source to be read, every host to be well,
// and at least one to have joined. A host that would join is well, and has not joined.
func (v *View) Unmet() error {
	if v.goal != nil {
		return v.goal(v)
	}
	if len(v.Unread) > 0 {
		return fault.Check.New("fleet-incomplete", "the table is incomplete: %s", strings.Join(v.Unread, "; ")).
			Fix("Mend that source, or run fleet without it.")
	}
	if unwell := v.count(func(h Host) bool { return h.State != Joined && h.State != Left && h.State != WouldJoin }); unwell > 0 {
		return fault.Check.New("fleet-not-well", "%d of %d hosts have not joined, or are not well", unwell, len(v.judged)).
			Fix("The manual has a remedy for each reason, and -o json has each host's own.")
	}
	if v.count(Host.hasJoined) == 0 {
		return fault.Check.New("fleet-empty", "no host that was asked about is a node").
			Fix("Check --cluster, --name and --role, and that the lease store and the API token are those of the cluster.")
	}
	return nil
}

func (v *View) count(fits func(Host) bool) (n int) {
	for _, h := range v.judged {
		if fits(h) {
			n++
		}
	}
	return n
}
