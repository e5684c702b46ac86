package state

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/registration"
)

// Transition is one named change of the state, which Ledger.Commit saves.
type Transition func(*State) error

// editJoin returns a change to the saved join. It refuses if there is none, or if allowed says no. A refusal means a
// fault in nodegate, and stops the run before a wrong state is saved.
func editJoin(what string, allowed func(*hoststate.SavedJoin) bool, edit func(*hoststate.SavedJoin)) Transition {
	return func(s *State) error {
		if s.Join == nil || !allowed(s.Join) {
			return fmt.Errorf("cannot save %s, since the saved join has not come that far", what)
		}
		edit(s.Join)
		return nil
	}
}

func always(*hoststate.SavedJoin) bool { return true }

func (l *Ledger) adoptIdentity(s *State) { s.ID, s.Machine = l.nextID, ThisMachine(l.root) }

// AdoptIdentity saves the ID that the host joins with, before it is first used as the holder of a slot.
// A join gets this far only on a host that needs no more cleaning, so an unfinished cleanup is forgotten.
func (l *Ledger) AdoptIdentity() error {
	return l.Commit(func(s *State) error {
		l.adoptIdentity(s)
		s.Cleanup = nil
		return nil
	})
}

// Prepare saves what is about to be registered, in place of any earlier join.
func Prepare(join hoststate.SavedJoin) Transition {
	return func(s *State) error {
		s.Join = &join
		return nil
	}
}

// MarkAttempted saves that a request which creates the node is about to be sent.
func MarkAttempted() Transition {
	return editJoin("an attempt", always, func(j *hoststate.SavedJoin) { j.Attempted = true })
}

// MarkRegistered saves that Rancher has the node, with the server and the token that this run used.
func MarkRegistered(server, tokenDigest string) Transition {
	return editJoin("the registration", always, func(j *hoststate.SavedJoin) {
		j.Registered, j.Server, j.TokenDigest = true, server, tokenDigest
	})
}

// MarkJoined saves that the registered node has come up.
func MarkJoined() Transition {
	return editJoin("the join", func(j *hoststate.SavedJoin) bool { return j.Registered }, func(j *hoststate.SavedJoin) { j.Joined = true })
}

// Withdraw forgets a join that is known to have made no node in Rancher.
func Withdraw() Transition {
	return func(s *State) error {
		if s.Join != nil && s.Join.Registered {
			return errors.New("cannot withdraw a join that has registered")
		}
		s.Join = nil
		return nil
	}
}

// SetClusterName saves the cluster's name as the plan gave it.
func SetClusterName(name string) Transition {
	return editJoin("the cluster's name", always, func(j *hoststate.SavedJoin) { j.ClusterName = name })
}

// SetLocks saves which cluster's etcd slot, and which cluster's own lock, this host may hold for good. An empty name means none.
func (l *Ledger) SetLocks(etcdSlot, clusterLock string) error {
	if j := l.Join(); j != nil && j.EtcdSlot == etcdSlot && j.ClusterLock == clusterLock {
		return nil
	}
	return l.Commit(editJoin("the locks", always, func(j *hoststate.SavedJoin) { j.EtcdSlot, j.ClusterLock = etcdSlot, clusterLock }))
}

// ConfirmMember saves the host as a member, once the server has said that it is one.
// What is already saved about the same node stays, because this run may lack settings that the join had,
// such as a lease that only the unit is given.
func ConfirmMember(join hoststate.SavedJoin) Transition {
	return func(s *State) error {
		if s.Join != nil {
			join = merge(*s.Join, join)
		}
		join.Attempted, join.Registered, join.Joined, join.Left = true, true, true, false
		s.Join, s.Cleanup = &join, nil
		return nil
	}
}

// merge returns the join to save for a member, given the saved one and the one that this run would save.
func merge(saved, now hoststate.SavedJoin) hoststate.SavedJoin {
	sameCluster := saved.ClusterID == "" || now.ClusterID == "" || saved.ClusterID == now.ClusterID
	sameNode := saved.Node.Name == now.Node.Name && (saved.Plan == "" || saved.Plan == now.Plan)
	merged := now
	if sameCluster && sameNode && network.SameServer(saved.Server, now.Server) {
		merged = saved
		merged.TokenDigest, merged.Plan, merged.Leased = now.TokenDigest, now.Plan, saved.Leased || now.Leased
		merged.ClusterID, merged.ClusterName = cmp.Or(now.ClusterID, saved.ClusterID), cmp.Or(now.ClusterName, saved.ClusterName)
		merged.Cluster = cmp.Or(now.Cluster, saved.Cluster)
	}
	merged.EtcdSlot, merged.ClusterLock = saved.EtcdSlot, saved.ClusterLock
	if saved.Left {
		merged.Leaving, merged.Deleted, merged.Departed = false, false, nil
	}
	return merged
}

// BeginLeaving saves that the node with this identity is about to be drained and deleted. It saves the cluster's id too,
// so that a resumed run accepts no other cluster.
func BeginLeaving(identity []string, clusterID string) Transition {
	return editJoin("the start of a leave", always, func(j *hoststate.SavedJoin) { j.Leaving, j.Departed, j.ClusterID = true, identity, clusterID })
}

// MarkDeleted saves that Rancher has accepted the deletion of the node.
func MarkDeleted() Transition {
	return editJoin("the deletion", func(j *hoststate.SavedJoin) bool { return j.Leaving }, func(j *hoststate.SavedJoin) { j.Deleted = true })
}

// AbortLeaving saves that a leave ended with the node still in its cluster.
func AbortLeaving() Transition {
	return editJoin("the end of a leave", always, func(j *hoststate.SavedJoin) { j.Leaving, j.Departed = false, nil })
}

// FinishLeaving saves that leave has taken the node out of its cluster. The identity from BeginLeaving, if any, is kept.
func FinishLeaving(identity []string) Transition {
	return editJoin("the finished leave", always, func(j *hoststate.SavedJoin) {
		j.Leaving, j.Left = true, true
		if j.Departed == nil {
			j.Departed = identity
		}
	})
}

// MarkLeft saves that somebody else has deleted the node, so that no later boot brings the host back.
func MarkLeft() Transition {
	return editJoin("that the node is gone", always, func(j *hoststate.SavedJoin) { j.Left = true })
}

// BeginCleanup saves a cleanup that was found safe, and gives a clone its own identity. It forgets the saved join, unless
// the host has left: that join stays on record, so that a reboot does not bring the host back.
func (l *Ledger) BeginCleanup(cleanup hoststate.SavedCleanup, hasLeft bool) error {
	return l.Commit(func(s *State) error {
		if hasLeft && s.Join != nil {
			s.Join.Left = true
		} else {
			s.Join = nil
		}
		l.adoptIdentity(s)
		// Whatever the last join achieved is about to be undone.
		s.Cleanup, s.Run = &cleanup, Run{}
		return nil
	})
}

// EndCleanup saves that the cleanup has finished, with what it left for a reboot, if anything. An earlier call for a
// reboot stands, since the first cleanup has removed the signs by which a second would find those things.
func EndCleanup(reboot *Reboot) Transition {
	return func(s *State) error {
		s.Cleanup, s.Reboot = nil, cmp.Or(reboot, s.Reboot)
		return nil
	}
}

// MachineName returns the name of a join's Machine in Rancher, after which its plan Secret is named. It is empty on RKE1.
func MachineName(j *hoststate.SavedJoin) string { return registration.MachineOf(j.Plan) }
