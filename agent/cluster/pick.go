package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Departure is one node that is meant to go, with what the caller knows of it.
type Departure struct {
	// Node is the node as it was picked. If Gone is set, only its name and its Machine may be known.
	Node rancher.Node
	// Gone means that Rancher no longer lists the node, so that all there is to do is to finish an earlier run's work.
	Gone bool
	// Absent means that no such node is listed, and that no run has work to finish.
	Absent bool
	// Host and Verb name the run as the lock's holder.
	Host string
	Verb lease.Verb
	// Started and EtcdData are the facts of those names. They stay unknown unless the caller can see the host.
	Started, EtcdData Fact
	// HoldsSlot means that an earlier run may have pinned the etcd slot for the node. A node that is gone has no roles to show that.
	HoldsSlot bool
	// Verify, if set, is shown the node each time that it is judged, and stops the removal by returning an error.
	Verify func(rancher.Node) error
	// Journal is nil for a run that keeps no state. The lock is then the only record of its progress.
	Journal Journal
}

// usesSlot reports whether the etcd slot of a lease store can matter to the departure.
func (d Departure) usesSlot() bool { return d.Node.Server() || d.HoldsSlot }

// Selection says which nodes an operator means.
type Selection struct {
	// Names holds names of nodes, names of Machines, or ids of nodes in Rancher.
	Names []string
	// Labels leaves out every node whose host did not register with all of these. A label that is missing reads as empty.
	Labels map[string]string
	// OKIfGone accepts a name that no node has.
	OKIfGone bool
}

func (sel Selection) among(s Snapshot) roster {
	return newRoster(s.Nodes.Where(func(n rancher.Node) bool {
		for key, value := range sel.Labels {
			if cmp.Or(n.CustomConfig.Label[key], n.Labels[key]) != value {
				// An RKE1 host has lost its labels once it is departing. It is only waited for, so it can do no harm.
				return n.Departing
			}
		}
		return true
	}))
}

// newRunID returns the name under which a removal that keeps no state holds its locks.
func newRunID() string { return strings.ToLower(rand.Text()[:12]) }

// Pick returns the nodes that a selection means. It changes nothing.
func (c *Cluster) Pick(ctx context.Context, sel Selection) (Snapshot, []Departure, error) {
	var listed roster
	s, err := c.settled(ctx, false, func(s Snapshot) string {
		listed = sel.among(s)
		for _, name := range sel.Names {
			if node, err := listed.named(name); node == nil && err == nil {
				return name
			}
		}
		return ""
	})
	if err != nil {
		return s, nil, err
	}
	claims, err := c.pinnedClaims(ctx, s, slices.ContainsFunc(sel.Names, func(name string) bool {
		node, _ := listed.named(name)
		return node == nil || node.Server()
	}))
	if err != nil {
		return s, nil, err
	}
	var picked []Departure
	run, slips, taken := newRunID(), spellingsOf(listed.Nodes), map[string]rancher.Nodes{}
	for _, name := range sel.Names {
		d, err := sel.pick(s, listed, claims, name)
		if err == nil && d.Absent {
			err = slips.refuseUnlisted(s.Cluster.Name, name, sel.OKIfGone)
		}
		if err != nil {
			return s, nil, err
		}
		for _, claim := range claims {
			// The lock remembers the UUID that a departing RKE1 host has lost, by which a replacement can be told from it.
			if id, uuid, _ := strings.Cut(claim.Holder.Machine, "@"); d.Node.Departing && id == d.Node.ID {
				d.Node.UUID = uuid
			}
		}
		if name == d.Node.FormerMachine() {
			d.Verify = refuseLaterMachine(name)
		}
		d.Host, d.Verb = run, lease.Remove
		if key := d.Node.Name(); !slices.ContainsFunc(taken[key], func(other rancher.Node) bool { return same(other, d.Node) }) {
			picked, taken[key] = append(picked, d), append(taken[key], d.Node)
		}
	}
	if _, nodes := sel.leftovers(s, picked); len(nodes) == 0 {
		return s, picked, nil
	}
	if err := c.refuseLeftovers(ctx, sel, picked); err != nil {
		return s, nil, err
	}
	// The list of Machines may have been short, so a Machine that seemed to be gone may be there.
	return c.Pick(ctx, sel)
}

// pick finds the node that one name means. A lock that was pinned to remove a node of that name says which Machine was
// meant, so a resumed run finishes that removal, and never takes a replacement that has the name by now.
func (sel Selection) pick(s Snapshot, listed roster, claims []lease.Claim, name string) (Departure, error) {
	node, err := listed.named(name)
	for _, claim := range claims {
		h := claim.Holder
		if !strings.EqualFold(h.Node, name) && h.Machine != name || h.Machine == "" && h.Verb != lease.Remove {
			continue
		}
		subject := claimant{seen: &s}.subject(h)
		if h.Machine == "" && subject != nil && subject.Pending() && !claim.Acquired.IsZero() && subject.Created.After(claim.Acquired) {
			// A claim in format 1 has only the name. This node registered after the claim was made, and is waiting for it to end.
			subject = nil
		}
		// A label picks a node more exactly than the lock's name does, so with labels the lock never overrules a listed node.
		resumes := removes(h) && len(sel.Labels) == 0
		switch {
		case subject == nil && node != nil && isOrphan(*node):
			// This is no replacement, but the Node that the deleted Machine has left behind.
			return Departure{Node: *node}, nil
		case subject == nil && (resumes || node == nil && err == nil):
			return Departure{Node: rancher.Node{NodeName: h.Node, Machine: h.Machine}, Gone: true, HoldsSlot: true}, nil
		case subject != nil && h.Machine != "" && (resumes || len(sel.Labels) == 0 && node == nil && err == nil):
			return Departure{Node: *subject}, nil
		}
	}
	switch {
	case err != nil:
		return Departure{}, err
	case node == nil:
		return Departure{Node: rancher.Node{NodeName: name}, Absent: true}, nil
	}
	return Departure{Node: *node}, nil
}

// locksFor names the Leases that can be used now. The cluster's own lock exists only once the cluster has an API.
func (c *Cluster) locksFor(s Snapshot) Locks {
	if !s.provisioned() {
		return Locks{Slot: c.slotName()}
	}
	return Locks{Slot: c.slotName(), ClusterID: c.Info.ID}
}

// pinnedClaims returns the claims that are pinned on the cluster's Leases. Workers do not depend on the lease store, so its etcd slot is read only on
// request. The cluster's own lock is left out while the cluster is out of reach, since nothing that needs it can be removed then.
func (c *Cluster) pinnedClaims(ctx context.Context, s Snapshot, withSlot bool) (claims []lease.Claim, err error) {
	l, want := &lock{Access: c.Access, patient: true}, c.locksFor(s)
	if s.Stale != nil {
		want.ClusterID = ""
	}
	if !withSlot {
		want.Slot = ""
	}
	err = c.poll(ctx, retry.Wait{Reason: reasonLockUnreachable, What: "the cluster's lock to be read"}, func() error {
		if err := l.cover(ctx, want); err != nil {
			return err
		}
		return l.read(ctx, claimant{})
	})
	for _, p := range l.parts {
		if p.claim.Pinned {
			claims = append(claims, p.claim)
		}
	}
	return claims, err
}

// FindOwn returns the node that isSelf picks, or nil once it has been missing for long enough to be believed.
// mayBeEmpty is for a host that never came up and whose deletion Rancher has accepted: it may have been the cluster's only one.
func (c *Cluster) FindOwn(ctx context.Context, isSelf func(rancher.Node) bool, mayBeEmpty bool) (s Snapshot, own *rancher.Node, err error) {
	s, err = c.settled(ctx, mayBeEmpty, func(s Snapshot) string {
		own = nil
		if i := slices.IndexFunc(s.Nodes, isSelf); i >= 0 {
			own = &s.Nodes[i]
		}
		// An RKE1 host looks as if it were departing while the list of records is short.
		if own == nil || own.Departing {
			return "this host"
		}
		return ""
	})
	return s, own, err
}
