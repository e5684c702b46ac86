package cluster

import (
	"context"
	"errors"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

// clusterGate is the gate of a run that has an API token.
type clusterGate struct {
	cluster *Cluster
	// lock orders the servers' absences with all other changes to the members, and cordon orders the start of drains.
	lock, cordon *lock
	// seen is the latest snapshot, and node is the node in the latest one that had it.
	seen Snapshot
	node rancher.Node
	// pulses holds the other etcd nodes' heartbeats, by the UID of their Nodes.
	pulses map[string]pulse
}

// Named returns the node that a name stands for. The name may also be a Machine's, or a node's id in Rancher.
func (c *Cluster) Named(ctx context.Context, name string) (node *rancher.Node, err error) {
	var ambiguous error
	s, err := c.settled(ctx, false, func(s Snapshot) string {
		if node, ambiguous = s.named(name); node == nil && ambiguous == nil {
			return name
		}
		return ""
	})
	if err == nil && ambiguous == nil && node == nil {
		unknown := spellingsOf(s.Nodes).refuseUnlisted(s.Cluster.Name, name, false)
		return nil, fault.Refused.New(fault.ReasonOf(unknown), "%w", unknown).Fix("Check the name and the cluster.")
	}
	return node, errors.Join(err, ambiguous)
}

// Maintainer returns a run that begins or ends a node's maintenance.
func (c *Cluster) Maintainer(node rancher.Node, terms MaintenanceTerms) *Maintainer {
	g := &clusterGate{
		cluster: c, node: node, lock: &lock{Access: c.Access, patient: true}, cordon: &lock{Access: c.Access, patient: true, forCordon: true},
		pulses: map[string]pulse{},
	}
	return newMaintainer(c.Access, g, node.Name(), terms)
}

func (g *clusterGate) kube(ctx context.Context) (rancher.Kube, error) {
	api, err := g.cluster.API(ctx)
	return api.Kube(g.cluster.Info), err
}

// look reads the cluster, and returns the facts about the node once the cluster's own API has confirmed its Node.
func (g *clusterGate) look(ctx context.Context) (f Facts, err error) {
	g.seen, err = g.cluster.settled(ctx, false, func(s Snapshot) string {
		if s.find(g.node) == nil {
			return g.node.Name()
		}
		return ""
	})
	if err != nil {
		return f, err
	}
	now := g.seen.find(g.node)
	if now == nil {
		return f, errNoNode(Member{Name: g.node.Name(), Note: "it has been removed"})
	}
	g.node, f = *now, g.seen.facts(*now, nil)
	switch {
	case f.Fresh != Yes:
		return f, f.awaitFresh()
	case now.Kube == nil || f.Node.Stage != Joined:
		return f, errNoNode(f.Node)
	}
	// Nothing renews a claim before this is set, and it does not change afterwards.
	if g.lock.me == (lease.Holder{}) {
		g.lock.me = lease.Holder{Node: now.Name(), Host: now.Kube.Metadata.UID, Verb: lease.Maintain, Machine: lockKey(*now)}
		g.cordon.me = g.lock.me
	}
	return f, nil
}

// locks names the Leases that the node's maintenance holds from its beginning to its end. A worker's holds none.
func (g *clusterGate) locks() Locks {
	if !g.node.Server() {
		return Locks{}
	}
	return g.cluster.locksFor(g.seen)
}

func (g *clusterGate) admit(ctx context.Context, terms MaintenanceTerms) (n *rancher.KubeNode, drains bool, err error) {
	var f Facts
	for isNew := true; isNew; {
		if f, err = g.look(ctx); err == nil {
			err = SpareForNow(f, terms.Downtime)
		}
		if err == nil && f.Node.Etcd && !terms.DryRun {
			err = g.awaitPulses(ctx, f, terms.Downtime)
		}
		if err == nil && terms.DryRun {
			isNew, err = false, g.peek(ctx)
		} else if err == nil {
			isNew, err = g.take(ctx, f.Node)
		}
		if err != nil {
			g.standBack(ctx, f)
			return nil, false, err
		}
	}
	return g.node.Kube, len(f.peers(role.Worker)) > 0, nil
}

// take takes the locks. A worker holds the one for cordons until its mark shows, so that runs which meet never take the last worker.
func (g *clusterGate) take(ctx context.Context, node Member) (isNew bool, err error) {
	var forCordon Locks
	if node.Worker && !node.InMaintenance {
		forCordon.ClusterID = g.cluster.Info.ID
	}
	if isNew, err = g.lock.takeOrDrop(ctx, g.locks(), claimant{me: g.lock.me, seen: &g.seen}); err != nil {
		return false, err
	}
	cordonIsNew, err := g.cordon.takeOrDrop(ctx, forCordon, claimant{me: g.cordon.me})
	return isNew || cordonIsNew, err
}

// peek returns the wait for a lock that another run holds. It writes nothing.
func (g *clusterGate) peek(ctx context.Context) error {
	if err := g.lock.cover(ctx, g.locks()); err != nil {
		return err
	}
	if err := g.lock.read(ctx, claimant{me: g.lock.me, seen: &g.seen}); err != nil {
		return err
	}
	for _, p := range g.lock.parts {
		if p.standing == blocked {
			return p.wait()
		}
	}
	return nil
}

// standBack gives up the locks of a run that has to wait, because the run that is waited for may need them. A claim that this
// run has pinned stays unless the Node is shown to have no mark.
func (g *clusterGate) standBack(ctx context.Context, f Facts) {
	g.cordon.drop(ctx)
	g.lock.drop(ctx)
	if f.Fresh == Yes && !f.Node.InMaintenance && g.lock.holdsPinned() {
		// A claim that cannot be freed now is taken over once this run has ended.
		_ = g.release(ctx)
	}
}

// holdsPinned reports whether this run has taken one of the Leases, and it is pinned.
func (l *lock) holdsPinned() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.parts {
		if p.accepted == l.me && p.claim.Pinned {
			return true
		}
	}
	return false
}

func (g *clusterGate) pin(ctx context.Context) (slot bool, err error) {
	return g.lock.covered.Slot != "", fault.Passing(g.lock.pin(ctx))
}

func (g *clusterGate) well(ctx context.Context) (*rancher.KubeNode, error) {
	f, err := g.look(ctx)
	switch m := f.Node; {
	case err != nil:
		return nil, err
	case m.Ready != Yes:
		return nil, awaitBack("the node to be Ready (" + m.Note + ")")
	case m.Etcd && m.EtcdWell != Yes:
		return nil, awaitBack("its etcd member to be well (" + m.Note + ")")
	case m.ControlPlane && m.APIWell != Yes:
		return nil, awaitBack("its API server to be well (" + m.Note + ")")
	}
	return g.node.Kube, nil
}

func (g *clusterGate) release(ctx context.Context) error {
	if err := g.lock.cover(ctx, g.locks()); err != nil {
		return err
	}
	// The claim's Host is the UID of the Node, which is another if the Node has been deleted and has registered again.
	kept, err := g.lock.free(ctx, func(claim lease.Claim) bool {
		h := claim.Holder
		return h.Host == g.lock.me.Host || h.Verb == lease.Maintain && hasLockKey(g.node, h.Machine)
	})
	if err == nil && kept != (Locks{}) {
		return errors.New("it is still held")
	}
	return err
}

func (g *clusterGate) explain(err error) error { return err }

func (g *clusterGate) close(ctx context.Context) {
	g.cordon.close(ctx)
	g.lock.close(ctx)
}
