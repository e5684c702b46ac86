package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/health"
	"github.com/nodegate/nodegate/internal/fault"
)

// This file turns the hosts' reports into findings for doctor.

// Testify is a health.Witness. It judges the reports as the table does, so that doctor and fleet agree.
func Testify(ctx context.Context, a cluster.Access, q health.Question) (t health.Testimony) {
	view, err := Reader{Options: Options{Filter: Filter{Cluster: q.Cluster}}, Patience: q.Patience, access: a}.Read(ctx)
	if err != nil {
		return health.Testimony{Unread: err}
	}
	if q.Node == "" {
		t = view.aboutCluster()
	} else {
		t = view.aboutNode(q.Node)
	}
	if len(view.Unread) > 0 {
		t.Unread = errors.New(strings.Join(view.Unread, "; "))
	}
	return t
}

// speaksForItself reports whether a host's state comes from its own report. doctor reads Rancher's lists by itself.
func (h Host) speaksForItself() bool {
	return !h.Reported.IsZero() && !slices.Contains([]fault.Reason{"rancher-node-pending", "rancher-node-unavailable", "cluster-out-of-reach"}, h.Reason)
}

// isStuck reports whether a host says that its join has not got through, or that its node is not well.
func (h Host) isStuck() bool {
	return h.speaksForItself() && slices.Contains([]State{Failed, Stopped, Waiting, Unhealthy}, h.State)
}

// aboutCluster finds the hosts that are stuck. It only warns of those that may be gone, or may be another cluster's.
func (v *View) aboutCluster() health.Testimony {
	var stuck, doubtful []Host
	for _, h := range v.judged {
		if h.isStuck() {
			stuck = append(stuck, h)
		} else if h.speaksForItself() && (h.State == Stale || h.State == WouldFail) {
			doubtful = append(doubtful, h)
		}
	}
	for _, h := range v.unplaced {
		if h.isStuck() {
			h.Message += " (its cluster is not known)"
			doubtful = append(doubtful, h)
		}
	}
	return health.Testimony{Findings: findingsOf(stuck), Warnings: findingsOf(doubtful)}
}

// aboutNode finds every state but joined. The earlier hosts of a name count only if no host has that name now.
func (v *View) aboutNode(name string) health.Testimony {
	named := slices.DeleteFunc(slices.Concat(v.judged, v.unplaced), func(h Host) bool { return !strings.EqualFold(h.NodeName, name) })
	isPast := func(h Host) bool { return h.State == Left || h.State == Stale }
	if present := slices.DeleteFunc(slices.Clone(named), isPast); len(present) > 0 {
		named = present
	}
	known := len(named) > 0
	named = slices.DeleteFunc(named, func(h Host) bool { return !h.speaksForItself() || h.hasJoined() || h.State == Leaving })
	return health.Testimony{Known: known, Findings: findingsOf(named)}
}

var causeOfState = map[State]string{
	Failed: "a host's join has failed", Stopped: "a host's join was stopped", Waiting: "a host's join is waiting", Joining: "a host's join is still running",
	Unhealthy: "a node finds itself unwell", Stale: "nothing shows a host's present state", Left: "a host has left its cluster",
	WouldJoin: "a host has passed its checks, and has not joined", WouldFail: "a host's checks say that its join would fail",
	Maintenance: "a node is in maintenance",
}

// findingsOf returns one finding for all the hosts that are in the same state for the same cause, in the words of the first.
func findingsOf(hosts []Host) (findings []health.Finding) {
	const mostNames = 10
	found := map[Group]int{}
	for _, h := range hosts {
		group := Group{State: h.State, Cause: h.Cause()}
		if i, ok := found[group]; ok {
			findings[i].Nodes = append(findings[i].Nodes, h.NodeName)
			continue
		}
		found[group] = len(findings)
		said := fmt.Sprintf("%s is %s, by its report of %s: %s", h.NodeName, h.State, h.Reported.Format(time.RFC3339), h.Message)
		next := "Run nodegate doctor on that host."
		switch h.State {
		case WouldJoin, Left:
			next = "If it is to be a node, run nodegate join on that host."
		case Maintenance:
			h.Reason, next = "node-in-maintenance", "When its host is back, run: nodegate maintain end "+h.NodeName
		}
		findings = append(findings, health.Finding{
			ID: string(cmp.Or(h.Reason, health.NotANode)), Cause: causeOfState[h.State], Evidence: strings.TrimSuffix(said, ": "),
			NextStep: cmp.Or(h.Remedy, next), Nodes: []string{h.NodeName},
		})
	}
	for i, f := range findings {
		if others := f.Nodes[1:]; len(others) > mostNames {
			findings[i].Evidence += fmt.Sprintf("; likewise %s and %d more", strings.Join(others[:mostNames], ", "), len(others)-mostNames)
		} else if len(others) > 0 {
			findings[i].Evidence += "; likewise " + strings.Join(others, ", ")
		}
	}
	return findings
}
