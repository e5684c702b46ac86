package cluster

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file deals with a Node that was never Ready. Cluster API leaves such a Node behind when its Machine is deleted, and nothing
// on the Node then gives that Machine's name.

// noteMachine writes the Machine's name on a Node that was never Ready, so that a later run can find the Node by that name.
// After a failure that may pass, the next call tries again. The removal goes on either way.
func (r *removal) noteMachine(ctx context.Context) {
	n := r.node
	if r.noted || n.Kube == nil || n.MachineStatus == nil || n.MachineStatus.NodeRef != "" {
		return
	}
	api, err := r.API(ctx)
	if api.Patience = 0; err == nil {
		err = api.Kube(r.Info).NoteMachine(ctx, n.Kube, n.Machine)
	}
	refused := fault.Final(err)
	r.noted = err == nil || refused
	if refused {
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

// refuseLeftovers watches the Nodes that a picked Machine may have left behind, and returns an error if any still has no Machine
// after the settle time. Nothing shows whose such a Node was, so the run can neither delete it nor report the Machine's node as gone.
func (c *Cluster) refuseLeftovers(ctx context.Context, sel Selection, picked []Departure) error {
	var machine string
	var nodes rancher.Nodes
	// A new host's Node looks the same while Rancher's list of Machines is short.
	_, err := c.settled(ctx, false, func(s Snapshot) string {
		if machine, nodes = sel.leftovers(s, picked); len(nodes) == 0 {
			return ""
		}
		return "a Machine for " + nodes.Names()
	})
	if err != nil || len(nodes) == 0 {
		return err
	}
	var list []string
	for _, n := range nodes {
		list = append(list, describe(n))
	}
	return fault.Refused.New("node-left-behind", "the Machine %s is gone, and may have left one of these Nodes behind, which have no Machine: %s",
		machine, strings.Join(list, ", ")).
		Fix("To remove those Nodes too, add their ids and --ok-if-gone to this command. If none was that Machine's, leave the Machine out.")
}

// leftovers returns the Nodes that a picked Machine may have left behind when it went, except those that were picked themselves.
// It also returns the name of one such Machine, for a message.
func (sel Selection) leftovers(s Snapshot, picked []Departure) (machine string, nodes rancher.Nodes) {
	for _, n := range sel.among(s).Nodes.Where(s.hasLostMachine) {
		if slices.ContainsFunc(picked, func(d Departure) bool { return same(d.Node, n) }) {
			continue
		}
		if i := slices.IndexFunc(picked, func(d Departure) bool { return d.mayHaveLeft(n) }); i >= 0 {
			machine, nodes = cmp.Or(picked[i].Node.Machine, picked[i].Node.Name()), append(nodes, n)
		}
	}
	return machine, nodes
}

// machineForm matches the name that Rancher gives a custom host's Machine.
var machineForm = regexp.MustCompile(`^` + rancher.MachinePrefix + `[0-9a-f]{12}$`)

// mayHaveLeft reports whether the departure is that of a Machine that is gone, and whose Node this may have been.
func (d Departure) mayHaveLeft(n rancher.Node) bool {
	if d.Absent {
		return machineForm.MatchString(d.Node.Name())
	}
	// The lock has kept the name of this Machine's node.
	return d.Gone && d.Node.Machine != "" && strings.EqualFold(d.Node.Name(), n.Name())
}

// hasLostMachine reports whether a node is a Node whose Machine is gone, and that does not say which Machine that was.
func (s Snapshot) hasLostMachine(n rancher.Node) bool {
	// The old Node of a host that was renamed has no Machine either, but the new one has it.
	hasMachine := func(i int) bool { return s.Nodes[i].MachineStatus != nil }
	return isOrphan(n) && n.FormerMachine() == "" && (n.Kube != nil || s.Stale != nil) && !slices.ContainsFunc(s.places(n.MachineUID), hasMachine)
}
