package hoststate

import (
	"cmp"

	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
)

// This file holds the two records of the state file that a host is judged by. Their JSON is that of format 1.

// SavedCleanup is a cleanup that was found safe.
type SavedCleanup struct {
	// Containers are the ids that the decision covers, pods aside.
	Containers []string        `json:"containers"`
	Hints      inventory.Hints `json:"hints"`
	Quarantine string          `json:"quarantine"`
	// Forced means that the decision rested on --force, so only another forced run may carry it on.
	Forced bool `json:"forced,omitempty"`
	// OfClone means that the host is a copy of another, so the plan or record that it holds is the original's.
	OfClone bool `json:"ofClone,omitempty"`
}

// SavedJoin is how far the host has come with one cluster.
type SavedJoin struct {
	Method      string    `json:"method"`
	Server      string    `json:"server"`
	TokenDigest string    `json:"tokenDigest"`
	ClusterID   string    `json:"clusterId"`
	Node        node.Spec `json:"node"`
	// Cluster is the name that the command was looked up by, if it was.
	Cluster string `json:"cluster,omitempty"`
	// ClusterName is the cluster's name as its plan or Rancher's API gave it, if either has.
	ClusterName string `json:"clusterName,omitempty"`
	// Plan is the name of the plan Secret, for the system-agent method. It shows when someone has joined the host anew.
	Plan string `json:"plan,omitempty"`
	// LocalAddress is the host's address at the time, which on the system-agent method may not have been sent.
	LocalAddress string `json:"localAddress,omitempty"`
	// MachineID is the cattle-id, for the system-agent method.
	MachineID string `json:"machineId,omitempty"`
	// AddressWasLocal is false for an address behind NAT.
	AddressWasLocal bool `json:"addressWasLocal,omitempty"`
	// Leased means that a lease was configured at the time.
	Leased bool `json:"leased,omitempty"`
	// EtcdSlot names the cluster whose etcd slot this host may hold for good.
	EtcdSlot string `json:"etcdSlot,omitempty"`
	// ClusterLock is the id of the cluster whose own lock this host may hold for good.
	ClusterLock string `json:"clusterLock,omitempty"`
	// Leaving is set once leave may have drained or deleted the node.
	Leaving bool `json:"leaving,omitempty"`
	// Deleted is set once Rancher has accepted leave's request to delete the node.
	Deleted bool `json:"deleted,omitempty"`
	// Departed identifies the node that leave began to remove, so that a finished leave never justifies cleaning another.
	Departed []string `json:"departed,omitzero"`
	// Attempted means that a request which creates the record may have been sent.
	Attempted bool `json:"attempted"`
	// Registered means that Rancher has the node, and Joined that the node came up.
	Registered bool `json:"registered"`
	Joined     bool `json:"joined"`
	// Left means that the node is gone from its cluster. The host then joins again only with --rejoin.
	Left bool `json:"left"`
}

// IsOn reports whether the join was made with that server.
func (j *SavedJoin) IsOn(server string) bool { return network.SameServer(j.Server, server) }

// ClusterRef returns what the join knows its cluster by: the id if it has that, and otherwise the name. It is empty for nil.
func (j *SavedJoin) ClusterRef() string {
	if j == nil {
		return ""
	}
	return cmp.Or(j.ClusterID, j.ClusterName, j.Cluster)
}
