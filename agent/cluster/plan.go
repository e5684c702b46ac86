package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"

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
	// DryRun keeps Plan from freeing a lock that an earlier run left behind.
	DryRun bool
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
	// Skipped says what is left undone.
	Skipped []string `json:"skipped,omitempty"`
	Losses
	// Frees names the holder of a lock that was taken for this node, and that the removal frees.
	Frees string `json:"frees,omitempty"`

	departure Departure
	terms     Terms
	// along lists all the nodes of the plan.
	along rancher.Nodes
	// before is the cluster as it was when the plan was made.
	before Snapshot
}

// Node returns the node as it was when the plan was made. One that was not listed has at most a name and a Machine.
func (s Step) Node() rancher.Node { return s.departure.Node }

// Plan puts the nodes in a safe order, and refuses unless each of them may leave what the earlier ones have left of the cluster.
// It waits while that cannot be told. It changes no node.
func (c *Cluster) Plan(ctx context.Context, s Snapshot, departures []Departure, terms Terms) (steps []Step, err error) {
	down := retry.Patience{Limit: c.Timing().Absence}
	first := true
	err = c.poll(ctx, retry.Wait{Reason: "cluster-unreachable", What: "the cluster to show what is on its nodes"}, func() (err error) {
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
		if err := c.rehearse(ctx, s, steps); err != nil {
			down.Reset()
			return err
		}
		// A real run waits for this after it has been agreed to.
		if terms.OnlyIfDown && terms.DryRun && !down.Lasted() {
			return awaitStillDown("the nodes")
		}
		return nil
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
	for _, d := range departures {
		along = append(along, d.Node)
	}
	for _, d := range departures {
		step := Step{NodeName: d.Node.Name(), Machine: d.Node.Machine, Roles: []string{}, State: Absent, terms: terms, along: along, before: s}
		if now := s.find(d.Node); now != nil && !d.Gone {
			uuid := cmp.Or(d.Node.UUID, now.UUID)
			d.Node, step.State, step.Roles = *now, now.State, now.Roles()
			d.Node.UUID = uuid
			if now.Worker && !now.Pending() && !now.Removing() && s.ready(*now) == No {
				step.Skipped = append(step.Skipped, "the drain, because the node is down")
			}
		} else if !d.Absent {
			d.Gone = true
			if other, _ := named(s.Nodes, step.NodeName); other != nil {
				step.Skipped = append(step.Skipped, describe(*other)+", which is a later node of that name")
			}
		}
		for _, claim := range claims {
			if h := claim.Holder; !d.Absent && (h.Host == d.Host || (claimant{seen: &s, node: &d.Node}).concerns(h)) {
				step.Frees = h.String()
			}
		}
		step.departure = d
		steps = append(steps, step)
	}
	slices.SortStableFunc(steps, func(a, b Step) int { return a.rank() - b.rank() })
	return steps
}

// rank orders the steps. Work that is under way goes first, and so does a node that holds Rancher's planner up, since all else
// waits for those. Then go the nodes that are down,
// etcd before the rest, since that raises etcd's margin. Of the others, workers go while there is still a control plane
// to drain them, and etcd goes last. A Machine whose name another node has can go only after that node.
func (s Step) rank() int {
	switch n, isDown := s.departure.Node, s.before.ready(s.departure.Node) == No; {
	case s.State == Absent || n.Removing():
		return 0
	case s.before.facts(n, s.along).Namesake == Yes:
		return 8
	case s.before.plannerStalled(rancher.Node{}) && s.before.heldUpBy(n):
		return 1
	case s.Frees != "":
		return 2
	case isDown && n.Etcd:
		return 3
	case isDown:
		return 4
	case n.Etcd:
		return 7
	case n.ControlPlane:
		return 6
	}
	return 5
}

// rehearse judges each step on the cluster that the steps before it would leave, and notes what each would lose.
func (c *Cluster) rehearse(ctx context.Context, s Snapshot, steps []Step) (err error) {
	for i := range steps {
		step, node := &steps[i], steps[i].departure.Node
		if step.State != Absent && !node.Removing() {
			step.Losses, err = c.judge(ctx, s, node, *step)
			if fault.Final(err) && len(steps) > 1 {
				return fault.KindOf(err).New(fault.ReasonOf(err), "%s cannot be removed: %w", node.Name(), err)
			}
			if err != nil {
				return err
			}
		}
		s = s.after(node)
	}
	return nil
}

// judge gathers what is left to know about one node's removal, and asks Spare.
func (c *Cluster) judge(ctx context.Context, s Snapshot, node rancher.Node, step Step) (losses Losses, err error) {
	if err := node.MayDelete(c.Info); err != nil {
		return losses, err
	}
	var unverified error
	if verify := step.departure.Verify; verify != nil {
		unverified = verify(node)
	}
	// A stale snapshot lacks much of what Verify goes by, so then the wait for a fresh one comes before its refusal.
	if unverified != nil && s.Stale == nil {
		return losses, unverified
	}
	f := s.facts(node, step.along)
	f.Started, f.EtcdData = step.departure.Started, step.departure.EtcdData
	f.Idle = Known(node.Kube == nil || node.MachineStatus != nil && node.MachineStatus.NodeRef == "" && !node.Kube.Ready())
	if step.terms.OnlyIfDown && (f.Node.Stage != Joined || f.Node.Ready == Yes) {
		return losses, fault.Refused.New("node-not-down", "%s is not down", describe(node)).
			Fix("If its host is meant to go although it is alive, run the command without --only-if-down.")
	}
	// A pending node has no Node yet, so any volume that goes by its name is that of an earlier host.
	if s.Stale == nil && (node.Kube != nil || !node.Pending()) {
		data, err := c.readStorage(ctx, node)
		if err != nil {
			return losses, err
		}
		losses = Losses{EmptyDirs: data.emptyDirs(), AbandonedVolumes: data.soleCopies(node, s.without(node).Nodes)}
		f.SoleCopy, f.Claims = Known(len(losses.AbandonedVolumes) > 0), losses.AbandonedVolumes
	}
	return losses, cmp.Or(Spare(f, step.terms.Waivers), unverified)
}

func awaitStillDown(who string) retry.Wait {
	return retry.Wait{Reason: "confirming-down", What: who + " to come back, or to stay down for long enough to be believed"}
}
