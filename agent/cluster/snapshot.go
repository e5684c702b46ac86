package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Snapshot is a cluster's nodes at one moment, as both Rancher and the cluster's own API have them.
type Snapshot struct {
	Cluster *rancher.Cluster
	roster
	// Stale says why the cluster's own API did not confirm the nodes. Rancher's word about them then shows nothing.
	Stale error
	// taken is when the reading began, by Rancher's clock. It is zero if Rancher does not tell the time.
	taken time.Time
	// etcdFaults are the API server's complaints about etcd members, on RKE1.
	etcdFaults []string
}

// lookRequests is how many requests a look at a small cluster takes.
const lookRequests = 4

// Look reads the cluster, and waits for Rancher if need be. A cluster that is out of reach is no error, and gives a snapshot that is Stale.
func (c *Cluster) Look(ctx context.Context) (s Snapshot, err error) {
	err = c.poll(ctx, c.Link.Wait(), func() error {
		api, err := c.API(ctx)
		if err != nil {
			return err
		}
		s.Cluster, err = api.Reread(ctx, c.Info)
		if fault.ReasonOf(err) == "cluster-not-found" {
			// The cluster was there when the handle was opened, and this list too is empty while Rancher's cache is cold.
			return fault.Passing(err)
		}
		if err != nil {
			return err
		}
		s.taken = api.Server.Now()
		var live []rancher.KubeNode
		live, s.etcdFaults, s.Stale = readLive(ctx, api, s.Cluster)
		nodes, err := api.NodesWith(ctx, s.Cluster, live)
		s.roster = newRoster(nodes)
		return err
	})
	return s, err
}

// readLive asks the cluster's own API for its Nodes, and on RKE1 about its etcd members.
func readLive(ctx context.Context, api rancher.Client, info *rancher.Cluster) (live []rancher.KubeNode, etcdFaults []string, err error) {
	if info.Disconnected() {
		return nil, nil, errors.New("Rancher has lost its connection to it") //nolint:staticcheck // Rancher is a name.
	}
	// A refusal is not insisted on here, because a cluster that has not come up yet may refuse, and its pending nodes may still go.
	api.Patience = 0
	if live, err = api.Kube(info).Nodes(ctx); err == nil && len(live) == 0 {
		err = errors.New("it lists no Node")
	}
	if err == nil && info.RKE != nil {
		etcdFaults, err = api.Kube(info).EtcdFaults(ctx)
	}
	return live, etcdFaults, err
}

var nodeList = retry.Wait{
	Reason: "node-list-empty", What: "Rancher to list the cluster's nodes",
	Remedy: "See that the API token's user can list the cluster's nodes and Machines, then run nodegate again.",
}

// settled reads the cluster until the answer can be trusted. Rancher's lists are empty or short for a moment while its cache is
// cold, so an empty list is never an answer, and a missing node is one only once that has lasted. So is a refusal by the cluster.
// missing returns the name of a node that the caller wants and the snapshot lacks, or nothing.
// mayBeEmpty is for a cluster that never came up, and whose last node may have been deleted.
func (c *Cluster) settled(ctx context.Context, mayBeEmpty bool, missing func(Snapshot) string) (s Snapshot, err error) {
	absent, refused := retry.Patience{Limit: c.Timing().Absence}, retry.Patience{Limit: c.Timing().Absence}
	err = c.poll(ctx, nodeList, func() (err error) {
		if s, err = c.Look(ctx); err != nil {
			return err
		}
		if s.blank(mayBeEmpty) {
			absent.Reset()
			return nodeList
		}
		if name := missing(s); name != "" && !absent.Lasted() {
			return retry.Wait{Reason: "confirming-removal", What: "Rancher to confirm that it does not list " + name}
		}
		if s.provisioned() && fault.ReasonOf(s.Stale) == "api-forbidden" {
			return refused.After(s.Stale)
		}
		return nil
	})
	return s, err
}

// blank reports whether one of Rancher's lists came back empty.
func (s Snapshot) blank(mayBeEmpty bool) bool {
	if len(s.Nodes) == 0 {
		return !mayBeEmpty
	}
	hasRecord := slices.ContainsFunc(s.Nodes, func(n rancher.Node) bool { return n.ID != "" && !n.Departing })
	if s.Cluster.RKE != nil {
		return !hasRecord
	}
	hasMachine := slices.ContainsFunc(s.Nodes, func(n rancher.Node) bool { return n.MachineStatus != nil })
	return !hasMachine || !hasRecord && s.provisioned()
}

// provisioned reports whether any node has come up. Until then the cluster has no API to ask, and none to keep a lock in.
func (s Snapshot) provisioned() bool {
	return slices.ContainsFunc(s.Nodes, func(n rancher.Node) bool { return !n.Pending() && !n.Removing() })
}

// isOrphan reports whether a node is a Node that was registered for a Machine, and has none now.
func isOrphan(n rancher.Node) bool { return n.Machine == "" && n.MachineUID != "" }

// follow is find for a node that is being removed. An RKE1 host that was first seen departing has no UUID, so a record that
// turns up under its id may be a replacement's as well as its own. follow refuses to guess.
func (s Snapshot) follow(node rancher.Node) (*rancher.Node, error) {
	now := s.find(node)
	if now != nil && !now.Departing && node.Departing && node.UUID == "" {
		return nil, fault.Refused.New("node-name-ambiguous", "%s was on its way out, and now a node of that name is listed, which may be a new host", node.Name()).
			Fix("That node was left alone. If it is the one that should go, run the command again.")
	}
	return now, nil
}

// describe names a node in a message, with the Machine or the id by which it can be told from a namesake.
func describe(n rancher.Node) string {
	if n.Key() == "" || n.Key() == n.Name() {
		return fmt.Sprintf("%s (%s)", n.Name(), n.State)
	}
	return fmt.Sprintf("%s (%s, %s)", n.Name(), n.Key(), n.State)
}
