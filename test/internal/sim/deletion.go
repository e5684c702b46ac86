package sim

import (
	"context"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/etcd"
)

// Remove deletes nodes as the API does, all in one moment. On RKE2 and K3s, each name is as for DeleteMachine.
func (c *Cluster) Remove(names ...string) {
	c.locked(func() {
		for _, name := range names {
			if c.Version == "" {
				c.removing = append(c.removing, name)
			} else if m := c.machineNamed(name); m != nil {
				m.deleting = true
			}
		}
		c.noteChanging()
	})
}

// DeleteMachine deletes the Machine of that name, or the oldest one with that node name, with its plan and account, at once.
// The Node that has the name in its nodeRef is deleted too, unless it is in a real API server, where the caller deletes it.
func (c *Cluster) DeleteMachine(name string) {
	c.locked(func() {
		if m := c.machineNamed(name); m != nil {
			m.deleted = time.Now()
			if n := c.kubeNodes[m.NodeRef]; n != nil && c.apiServer == nil {
				c.deleteKubeNode(n)
			}
		}
	})
}

// deleteKubeNode deletes a Node. One that has a real etcd member stays until reap has removed the member.
func (c *Cluster) deleteKubeNode(n *kubeNode) {
	switch {
	case n.machine == nil:
		c.removing = append(c.removing, n.name)
	case n.etcd && c.etcd != nil:
		n.deleting = true
	default:
		c.forgetNode(n.name)
	}
	c.noteChanging()
}

// forgetNode drops a Node or an RKE1 record, with all that a test has set for it.
func (c *Cluster) forgetNode(name string) {
	if c.Version == "" {
		c.deleteRecord(name)
	}
	c.removing = slices.DeleteFunc(c.removing, func(other string) bool { return other == name })
	c.changed[name] = time.Now()
	delete(c.kubeNodes, name)
	delete(c.states, name)
	delete(c.failingDrains, name)
	delete(c.brokenEtcd, name)
}

// departures is what one pass of Rancher's controllers takes out of a cluster.
type departures struct {
	nodes    []string
	machines []*Machine
	// forced means that the nodes go without their etcd members being removed.
	forced bool
}

// reap carries out the deletions that were asked for through the API. It also follows a real API server, so that a list of
// Nodes that was read before a deletion is never applied after it.
func (c *Cluster) reap(ctx context.Context) {
	var mirrored time.Time
	for retry.Sleep(ctx, 25*time.Millisecond) == nil {
		var due departures
		var mirrors bool
		c.locked(func() {
			mirrors = c.apiServer != nil && !c.disconnected && time.Since(mirrored) >= mirrorPeriod
			if !c.paused {
				due = c.dueDepartures()
			}
			c.recovering = len(due.nodes)+len(due.machines) > 0
		})
		if len(due.nodes)+len(due.machines) > 0 {
			c.takeOut(ctx, due)
		}
		if mirrors {
			c.mirror(ctx)
			mirrored = time.Now()
		}
	}
}

// dueDepartures drains the Nodes of deleted Machines, and returns what can go now. Cluster API finds a Machine's Node by the
// name in its nodeRef and by nothing else, so the Node may be another Machine's. A Machine with no nodeRef leaves its Node.
func (c *Cluster) dueDepartures() departures {
	due, machines := departures{nodes: slices.Clone(c.removing)}, c.machines()
	for _, m := range machines {
		if !m.deleting || m.NodeRef != "" && c.disconnected {
			continue
		}
		if n := c.kubeNodes[m.NodeRef]; n != nil {
			if n.cordoned = true; c.heldDrains[n.name] != "" {
				continue
			}
			n.deleting = true
		}
		due.machines = append(due.machines, m)
	}
	for _, n := range c.kubeNodes {
		if n.deleting {
			due.nodes = append(due.nodes, n.name)
		}
	}
	// The planner gives up on a cluster in which every Machine of some role is being deleted, and lets etcd Machines go as they are.
	for _, role := range machineRoles {
		stays := func(m *Machine) bool { return role(m) && !m.deleting }
		due.forced = due.forced || slices.ContainsFunc(machines, role) && !slices.ContainsFunc(machines, stays)
	}
	slices.Sort(due.nodes)
	return due
}

// takeOut removes the nodes' etcd members, and then the nodes and the Machines. It checks no health between two of them, and
// stops a member whether or not the member could be removed. The lock must not be held.
func (c *Cluster) takeOut(ctx context.Context, due departures) {
	var members *etcd.Cluster
	var hasAPIServer bool
	c.locked(func() { members, hasAPIServer = c.etcd, c.apiServer != nil })
	if hasAPIServer && !c.deleteRealNodes(ctx, due.nodes) {
		return
	}
	via := ""
	if members != nil {
		via = members.LiveVoter(due.nodes...)
		for _, name := range due.nodes {
			if via != "" && !due.forced {
				if members.HasQuorum() && !slices.Contains(members.Running(), name) {
					// The dead member may have been the leader, and a request that is passed on to it is lost. So the others get to elect one.
					_ = members.Write(ctx, via)
				}
				_ = members.Remove(ctx, via, name)
			}
			members.Kill(name)
		}
	}
	c.locked(func() {
		for _, name := range due.nodes {
			c.forgetNode(name)
		}
		for _, m := range due.machines {
			m.deleted = time.Now()
		}
		c.replan()
	})
	if via != "" {
		// The cluster reads as updating until etcd has a leader again.
		_ = members.Write(ctx, via)
	}
}
