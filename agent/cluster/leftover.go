package cluster

import (
	"context"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file deals with a Node that was never Ready. Cluster API leaves such a Node behind when its Machine is deleted, and nothing
// on the Node then gives that Machine's name.

// noteMachine writes the Machine's name on a Node that was never Ready, so that a later run can find the Node by that name.
// It tries once, because the removal does not depend on it.
func (r *removal) noteMachine(ctx context.Context) {
	n := r.node
	if r.noted || n.Kube == nil || n.MachineStatus == nil || n.MachineStatus.NodeRef != "" {
		return
	}
	r.noted = true
	api, err := r.API(ctx)
	if api.Patience = 0; err == nil {
		err = api.Kube(r.Info).NoteMachine(ctx, n.Kube, n.Machine)
	}
	if err != nil {
		r.Log.Warnf("could not annotate the Node %s, so a second run must give its name and not its Machine's: %v", n.Name(), err)
	}
}

// refuseLaterMachine returns a check that spares a Machine's leftover Node once another Machine has it.
func refuseLaterMachine(machine string) func(rancher.Node) error {
	return func(n rancher.Node) error {
		if n.Machine == "" || n.Machine == machine {
			return nil
		}
		return fault.Refused.New("node-name-ambiguous", "the Node that %s left behind now belongs to %s", machine, describe(n)).
			Fix("That node was left alone. If it should go too, give its own Machine.")
	}
}

// refuseLeftovers returns an error if a Machine that was picked is gone, and may have left a Node that was not picked. Nothing
// shows whose that Node was, so the run can neither delete it nor report the Machine's node as gone.
func (c *Cluster) refuseLeftovers(ctx context.Context, s Snapshot, sel Selection, picked []Departure) error {
	machine, node := sel.leftover(s, picked)
	if node == "" {
		return nil
	}
	// A new host's Node looks the same while Rancher's list of Machines is short.
	_, err := c.settled(ctx, false, func(s Snapshot) string {
		if machine, node = sel.leftover(s, picked); node == "" {
			return ""
		}
		return "a Machine for " + node
	})
	if err != nil || node == "" {
		return err
	}
	return fault.Refused.New(reasonUnknown, "the Machine %s is gone, and may have left the Node %s behind, which has no Machine", machine, node).
		Fix("If that Node should go too, add " + node + " to the names in this command.")
}

// leftover returns the name of a picked Machine that is gone, and that of a Node which may have been its own. Both may be empty.
func (sel Selection) leftover(s Snapshot, picked []Departure) (machine, node string) {
	for _, n := range sel.among(s).Nodes.Where(s.hasLostMachine) {
		if slices.ContainsFunc(picked, func(d Departure) bool { return same(d.Node, n) }) {
			continue
		}
		for _, d := range picked {
			switch {
			case d.Absent && strings.HasPrefix(d.Node.Name(), rancher.MachinePrefix):
				return d.Node.Name(), n.Name()
			case d.Gone && d.Node.Machine != "" && strings.EqualFold(d.Node.Name(), n.Name()):
				// The lock has kept the name of this Machine's node.
				return d.Node.Machine, n.Name()
			}
		}
	}
	return "", ""
}

// hasLostMachine reports whether a node is a Node whose Machine is gone, and that does not say which Machine that was.
func (s Snapshot) hasLostMachine(n rancher.Node) bool {
	// The old Node of a host that was renamed has no Machine either, but the new one has it.
	hasMachine := func(i int) bool { return s.Nodes[i].MachineStatus != nil }
	return isOrphan(n) && n.FormerMachine() == "" && (n.Kube != nil || s.Stale != nil) && !slices.ContainsFunc(s.places(n.MachineUID), hasMachine)
}
