package cluster

import (
	"slices"
	"strings"

	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file says what a run may do about a claim that it finds on a lock. It does no I/O.

type standing int

const (
	// blocked means that the run waits for the holder.
	blocked standing = iota
	// vacant means that the run may write its own claim.
	vacant
	// inherited means that the claim is this run's, or is for the very change that this run carries on.
	inherited
	// passed means that the run may go on beside the holder, and leaves the claim as it is.
	passed
	// outlived means that the holder's change is over. Once the holder has also been silent for a term, the Lease is vacant.
	outlived
)

// lockKey returns the name under which a claim knows a node. An RKE1 record's id follows from the node's name, so its UUID is added.
func lockKey(n rancher.Node) string {
	if n.Machine != "" || n.UUID == "" {
		return n.Key()
	}
	return n.ID + "@" + n.UUID
}

// hasLockKey reports whether a key is the node's. An RKE1 host that is departing has lost its UUID along with its record.
func hasLockKey(n rancher.Node, key string) bool {
	id, uuid, _ := strings.Cut(key, "@")
	return id == n.Key() && (uuid == "" || n.UUID == "" || uuid == n.UUID)
}

// claimant is a run that wants a lock.
type claimant struct {
	me lease.Holder
	// seen is nil for a joining host that has no API token.
	seen *Snapshot
	// node is the node that the run removes, as it was last listed. It is nil for a join and for a maintenance.
	node *rancher.Node
}

// watched is what a run has seen of a claim over time.
type watched struct {
	// silent means that the holder has not renewed it for a whole term.
	silent bool
	// stuck means that the holder has had it for longer than a change takes.
	stuck bool
}

// standing judges a claim.
//
// Claims in format 1 come from releases that named no Machine, and that stopped renewing a claim once they had pinned it.
func (c claimant) standing(claim lease.Claim, w watched) standing {
	h := claim.Holder
	switch {
	case h.Host != "" && h.Host == c.me.Host:
		return inherited
	case claim.Free:
		return vacant
	case c.seen == nil:
		return blocked
	case c.concerns(h) && (c.isJoiner(h) || h.Machine == "" || claim.Pinned && w.silent):
		// Another run that removes this node may be about to delete it, so its claim is inherited only once it has fallen silent.
		return inherited
	case c.concerns(h):
		return blocked
	case c.mayPass(claim, w):
		return passed
	case claim.Pinned && c.isOver(h):
		return outlived
	}
	return blocked
}

// mayPass reports whether the run may go on beside another node's change, which only the removal of a node that is down may.
// The holder may be waiting for that very node to go. Nothing counts on such a node, so its removal harms no other change.
func (c claimant) mayPass(claim lease.Claim, w watched) bool {
	if c.node == nil || c.seen.ready(*c.node) != No {
		return false
	}
	h := claim.Holder
	return claim.Pinned && (c.isJoiner(h) || c.isOver(h)) || h.Machine != "" && w.stuck
}

// concerns reports whether a holder was adding or removing the node that this run removes.
func (c claimant) concerns(h lease.Holder) bool {
	switch {
	case c.node == nil:
		return false
	case isOrphan(*c.node) && h.Verb != lease.Join && h.Verb != "" && c.subject(h) == nil:
		// The holder has deleted a Machine, and this is the Node that the Machine left behind.
		return strings.EqualFold(h.Node, c.node.Name())
	case h.Machine != "":
		return h.Machine == c.node.Machine || hasLockKey(*c.node, h.Machine)
	case !strings.EqualFold(h.Node, c.node.Name()):
		return false
	case h.Verb != "":
		// An RKE1 cluster has one record for each name, and remove in format 1 left nothing but the name.
		return true
	}
	// A host's claim in format 1 may be that of a replacement with the same name, unless no other node is joining.
	return c.node.Pending() && len(c.seen.Nodes.With(role.Etcd).Where(rancher.Node.Pending)) == 1
}

// isJoiner reports whether a holder is adding a node. Format 1 does not say, so there a pending node of the holder's name shows it.
func (c claimant) isJoiner(h lease.Holder) bool {
	return h.Verb == lease.Join || h.Verb == "" && slices.ContainsFunc(c.seen.Nodes, func(n rancher.Node) bool {
		// A Machine whose host sent no name goes by its own until it has a Node.
		return n.Etcd && n.Pending() && (strings.EqualFold(n.Name(), h.Node) || n.Name() == n.Machine)
	})
}

// subject returns the node that a holder is adding or removing, or nil if it is not listed.
func (c claimant) subject(h lease.Holder) *rancher.Node {
	i := slices.IndexFunc(c.seen.Nodes, func(n rancher.Node) bool {
		return h.Machine != "" && hasLockKey(n, h.Machine) || h.Machine == "" && strings.EqualFold(n.Name(), h.Node)
	})
	if i < 0 {
		return nil
	}
	return &c.seen.Nodes[i]
}

// isOver reports whether the cluster shows that a holder's change has ended: its node is gone, has joined and is well, or is out of maintenance.
// A claim in format 1 names no Machine and is never renewed, so nothing shows that it is over.
func (c claimant) isOver(h lease.Holder) bool {
	if h.Host == "" || h.Verb == "" || c.seen.Stale != nil || c.seen.blank(false) {
		return false
	}
	node := c.subject(h)
	if node != nil && h.Verb == lease.Maintain {
		return node.Kube != nil && node.Kube.Mark() == nil
	}
	return node == nil || h.Verb == lease.Join && c.seen.member(*node).serves(role.Etcd) == Yes
}
