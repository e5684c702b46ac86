package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Terms are the conditions on which an operator wants nodes removed.
type Terms struct {
	Waivers
	// OnlyIfDown refuses a node unless it has joined, and has been down for the settle time.
	OnlyIfDown bool
	// GoneFor, with OnlyIfDown, also refuses a node whose kubelet reports, and waits until it has been silent for so long.
	GoneFor time.Duration
	// Parallel is how many live workers may be on their way out at once. Zero means one.
	Parallel int
	// DryRun keeps Plan from freeing a lock that an earlier run left behind.
	DryRun bool

	// workerFollows means that a worker is waiting to join in the node's place.
	workerFollows bool
}

// Losses is the data that goes with a node.
type Losses struct {
	// EmptyDirs names the pods whose emptyDir volumes are deleted.
	EmptyDirs []string `json:"emptyDirs,omitempty"`
	// AbandonedVolumes names the claims whose only copy is on the node.
	AbandonedVolumes []string `json:"abandonedVolumes,omitempty"`
}

// Absent is the State of a Step whose node Rancher does not list.
const Absent = "absent"

// Step is the removal of one node.
type Step struct {
	NodeName string   `json:"nodeName"`
	Machine  string   `json:"machine,omitempty"`
	Roles    []string `json:"roles"`
	// State is Rancher's word for the node when the plan was made, or Absent if it did not list one.
	State string `json:"state"`
	// DownSeconds is how long the servers showed the node to have been down by then.
	DownSeconds int `json:"downSeconds,omitempty"`
	// Skipped says what is left undone.
	Skipped []string `json:"skipped,omitempty"`
	Losses
	// Frees is the holder of a lock that was taken for this node, and that the removal frees.
	Frees lease.Holder `json:"frees,omitzero"`

	departure Departure
	terms     Terms
	// along lists all the nodes of the plan.
	along rancher.Nodes
	// before is the cluster as it was when the plan was made.
	before Snapshot
	// rank places the step in the plan.
	rank int
}

// Node returns the node as it was when the plan was made. One that was not listed has at most a name and a Machine.
func (s Step) Node() rancher.Node { return s.departure.Node }

// noteDrain makes Skipped say whether the node goes with no drain, as a snapshot has it.
func (s *Step) noteDrain(seen Snapshot, n rancher.Node) {
	const drain = "the drain, because the node is down"
	s.Skipped = slices.DeleteFunc(slices.Clone(s.Skipped), func(what string) bool { return what == drain })
	if n.Worker && !n.Drained && !n.Pending() && !n.Removing() && seen.ready(n) == No {
		s.Skipped = slices.Insert(s.Skipped, 0, drain)
	}
}

// NodesOf returns the node of each step.
func NodesOf(steps []Step) (nodes rancher.Nodes) {
	for _, step := range steps {
		nodes = append(nodes, step.Node())
	}
	return nodes
}

var awaitContents = retry.Wait{Reason: "cluster-unreachable", What: "the cluster to show what is on its nodes"}

// Plan puts the nodes in a safe order, and refuses unless each of them may leave what the earlier ones have left of the cluster.
// It waits while that cannot be told. It changes no node.
func (c *Cluster) Plan(ctx context.Context, s Snapshot, departures []Departure, terms Terms) (steps []Step, err error) {
	down := retry.Patience{Limit: c.Timing().Absence}
	first, weighed := true, false
	err = c.poll(ctx, awaitContents, func() (err error) {
		if !first {
			if s, err = c.settled(ctx, false, func(s Snapshot) string { return firstMissing(s, departures) }); err != nil {
				return err
			}
		}
		first = false
		for _, d := range departures {
			if _, err := s.follow(d.Node); err != nil {
				return err
			}
		}
		claims, err := c.pinnedClaims(ctx, s, slices.ContainsFunc(departures, Departure.usesSlot))
		if err != nil {
			return err
		}
		steps = order(s, departures, claims, terms)
		if err = rehearse(s, steps); err != nil {
			down.Reset()
		} else if terms.OnlyIfDown && terms.DryRun && !down.Lasted() {
			// A real run waits for this after it has been agreed to.
			err = awaitStillDown("the nodes")
		}
		// Storage is read before any wait, which a volume's refusal would make useless, and again when nothing else is in the way.
		if err != nil && (weighed || fault.KindOf(err) == fault.Rejected) {
			return err
		}
		if unread := c.noteLosses(ctx, s.outlook(), steps); unread != nil {
			return cmp.Or(err, unread)
		}
		weighed = s.Stale == nil
		return cmp.Or(rehearse(s, steps), err)
	})
	if fault.Final(err) && fault.KindOf(err) != fault.Timeout && !terms.DryRun {
		for _, step := range steps {
			err = errors.Join(err, c.abandon(ctx, step))
		}
	}
	return steps, err
}

func firstMissing(s Snapshot, departures []Departure) string {
	for _, d := range departures {
		if !d.Gone && !d.Absent && s.find(d.Node) == nil {
			return d.Node.Name()
		}
	}
	return ""
}

// order returns a step for each node, in the safe order.
func order(s Snapshot, departures []Departure, claims []lease.Claim, terms Terms) (steps []Step) {
	var along rancher.Nodes
	whole := s.outlook()
	for _, d := range departures {
		along = append(along, d.Node)
	}
	for _, d := range departures {
		step := Step{NodeName: d.Node.Name(), Machine: d.Node.Machine, Roles: []string{}, State: Absent, terms: terms, along: along, before: s}
		if now := s.find(d.Node); now != nil && !d.Gone {
			uuid := cmp.Or(d.Node.UUID, now.UUID)
			d.Node, step.State, step.Roles = *now, now.State, now.Roles()
			d.Node.UUID, step.DownSeconds = uuid, int(s.downFor(*now).Seconds())
			step.noteDrain(s, *now)
		} else if !d.Absent {
			d.Gone = true
			if other, _ := s.named(step.NodeName); other != nil {
				step.Skipped = append(step.Skipped, describe(*other)+", which is a later node of that name")
			}
		}
		for _, claim := range claims {
			if h := claim.Holder; !d.Absent && (h.Host == d.Host || (claimant{seen: &s, node: &d.Node}).concerns(h)) {
				step.Frees = h
			}
		}
		step.departure = d
		step.rank = rankOf(step, whole)
		steps = append(steps, step)
	}
	slices.SortStableFunc(steps, func(a, b Step) int { return a.rank - b.rank })
	return steps
}

// rankOf orders the steps. Work that is under way goes first, and so does a node that holds Rancher's planner up, since all else
// waits for those. Then go the nodes that are down,
// etcd before the rest, since that raises etcd's margin. Of the others, workers go while there is still a control plane
// to drain them, and etcd goes last. A Machine whose name another node has can go only after that node.
func rankOf(s Step, whole *outlook) int {
	switch n, isDown := s.departure.Node, s.before.ready(s.departure.Node) == No; {
	case s.State == Absent || n.Removing():
		return 0
	case whole.facts(n, s.along).Namesake == Yes:
		return 9
	case s.before.plannerStalled(rancher.Node{}) && s.before.heldUpBy(n):
		return 1
	case s.Frees != lease.Holder{}:
		return 2
	case isDown && n.Etcd:
		return 3
	case isDown && n.ControlPlane:
		return 4
	case isDown:
		return 5
	case n.Etcd:
		return 8
	case n.ControlPlane:
		return 7
	}
	return 6
}

// rehearse judges each step on the cluster that the steps before it would leave.
func rehearse(s Snapshot, steps []Step) error {
	rest := s.outlook()
	for _, step := range steps {
		node := step.Node()
		if step.State != Absent && !node.Removing() {
			err := step.judge(rest, node)
			if fault.Final(err) && len(steps) > 1 {
				return cannotRemove(node.Name(), err)
			}
			if err != nil {
				return err
			}
		}
		rest.drop(node)
	}
	return nil
}

// cannotRemove names the node in a refusal, for a plan that has several.
func cannotRemove(name string, refusal error) error {
	return fault.KindOf(refusal).New(fault.ReasonOf(refusal), "%s cannot be removed: %w", name, refusal)
}

const (
	reasonNotDown        fault.Reason = "node-not-down"
	reasonConfirmingDown fault.Reason = "confirming-down"
)

// judge asks Spare whether what remains of a cluster can do without the step's node. It does no I/O, and goes by the step's Losses as they are.
// So its consent counts only if noteLosses has just read them.
func (s Step) judge(rest *outlook, node rancher.Node) error {
	seen := rest.seen
	if err := node.MayDelete(seen.Cluster); err != nil {
		return err
	}
	var unverified error
	if verify := s.departure.Verify; verify != nil {
		unverified = verify(node)
	}
	// A stale snapshot lacks much of what Verify goes by, so then the wait for a fresh one comes before its refusal.
	if unverified != nil && seen.Stale == nil {
		return unverified
	}
	f := rest.facts(node, s.along)
	f.Started, f.EtcdData = s.departure.Started, s.departure.EtcdData
	// An etcd node is never let off for its successor's sake. Rancher leaves the member in etcd if it is also the last worker.
	succeeded := s.terms.workerFollows && !node.Etcd
	f.Idle = Known(succeeded || node.Kube == nil || node.MachineStatus != nil && node.MachineStatus.NodeRef == "" && !node.Kube.Ready())
	f.SoleCopy, f.Claims = Known(len(s.AbandonedVolumes) > 0), s.AbandonedVolumes
	if s.terms.OnlyIfDown && (f.Node.Stage != Joined || f.Node.Ready == Yes || s.terms.GoneFor > 0 && reports(node)) {
		return fault.Refused.New(reasonNotDown, "%s is not down", describe(node)).
			Fix("If its host is meant to go although it is alive, run the command without --only-if-down.")
	}
	return cmp.Or(Spare(f, s.terms.Waivers), unverified)
}

func awaitStillDown(who string) retry.Wait {
	return retry.Wait{Reason: reasonConfirmingDown, What: who + " to come back, or to stay down for long enough to be believed"}
}
