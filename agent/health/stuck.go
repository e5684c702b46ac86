package health

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration/rancher"
)

// A first provisioning with cold image caches takes about this long.
const stuckAfter = 15 * time.Minute

// lookAtCluster asks once for a cluster and its nodes, and returns them with what keeps the cluster from settling.
// It also returns an error if Rancher has not shown all of them.
func lookAtCluster(ctx context.Context, api rancher.Client, opened *rancher.Cluster) (rancher.Nodes, []Finding, error) {
	cluster, err := api.Reread(ctx, opened)
	if err != nil {
		return nil, nil, err
	}
	nodes, err := api.Nodes(ctx, cluster)
	if err != nil {
		return nil, nil, err
	}
	blocked, err := api.Repairs(cluster).BlockedInitNode(ctx)
	return nodes, judgeCluster(cluster, nodes, blocked), cmp.Or(cluster.CheckListed(nodes), checkMachinesListed(nodes), err)
}

// checkMachinesListed fails if Nodes name Machines and Rancher lists none. A host that is stuck shows only as a Machine.
func checkMachinesListed(nodes rancher.Nodes) error {
	named := slices.ContainsFunc(nodes, func(n rancher.Node) bool { return n.Machine != "" })
	if named && !slices.ContainsFunc(nodes, func(n rancher.Node) bool { return n.MachineStatus != nil }) {
		return rancher.NothingListed("Machine of the cluster's nodes")
	}
	return nil
}

// judgeCluster finds what keeps a cluster from settling. blockedMachine is an etcd Machine that a snapshot request holds up, if any.
func judgeCluster(cluster *rancher.Cluster, nodes rancher.Nodes, blockedMachine string) (findings []Finding) {
	// about holds the name of the node that is being judged, if any.
	var about []string
	add := func(id fault.Reason, cause, evidence, next string) {
		findings = append(findings, Finding{ID: string(id), Cause: cause, Evidence: evidence, NextStep: next, Nodes: about})
	}
	missing := slices.DeleteFunc(role.InOrder(), func(name string) bool { return len(nodes.With(name)) > 0 })
	if len(missing) > 0 && cluster.State != "active" {
		add("missing-roles", "a new cluster does nothing until every role has registered", "no node is listed as "+strings.Join(missing, ", "),
			"Join hosts with those roles.")
	}
	if cluster.Disconnected() && slices.ContainsFunc(nodes, rancher.Node.Healthy) {
		add("cluster-out-of-reach", "Rancher cannot reach the cluster, so the states of its nodes are old ones",
			strings.TrimSuffix(cluster.Name+" is not connected: "+cluster.TransitioningMessage, ": "),
			"Run nodegate doctor on a control-plane host, and read the log of the pod cattle-cluster-agent.")
	}
	// On RKE2 and K3s, hosts register first and then queue for the etcd slot, so only a long wait there is a finding.
	pending := nodes.With(role.Etcd).Where(func(n rancher.Node) bool {
		return n.Pending() && (cluster.RKE != nil || time.Since(n.Created) > stuckAfter)
	})
	if len(pending) > 1 && len(nodes.With(role.Etcd).Where(rancher.Node.Healthy)) > 0 {
		add("etcd-pending", "several etcd nodes are being added at once, which can hang for good", "pending: "+pending.Names(),
			"Delete all but one of them, and add those again one at a time. With an API token or a lease store, nodegate does that by itself.")
	}
	byName := map[string]rancher.Nodes{}
	for _, n := range nodes {
		byName[n.Name()] = append(byName[n.Name()], n)
	}
	for _, n := range nodes {
		about = []string{n.Name()}
		evidence := strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", n.Name(), n.State, n.TransitioningMessage), ": ")
		switch {
		case n.Departing:
			add("node-removing", "a node has been deleted, and RKE has not taken it out of the cluster", evidence,
				"That is normal for a few minutes. If it stays, mend what the cluster's provisioning log names, and change no other etcd node meanwhile.")
		case n.Removing() && cluster.RKE == nil:
			add("node-removing", "a node has been deleted and is not gone", evidence,
				"That is normal for a few minutes. If it stays, see the Machine's conditions in Rancher. Do not remove its finalizers: they guard etcd.")
		case n.Removing():
			add("node-removing", "a node has been deleted and is not gone", evidence,
				"That is normal for a few minutes. If its host was destroyed first and it stays: nodegate repair ghost-node --node "+n.Name())
		case n.Pending() && len(missing) == 0 && time.Since(n.Created) > stuckAfter:
			add("node-registering", "a node registered long ago and has not come up", evidence, "Run nodegate doctor on that host.")
		case n.Etcd && !n.Pending() && !n.Healthy():
			add("etcd-unhealthy", "an etcd node is down, so no member can be added", evidence,
				"Bring its host back, or run: nodegate remove "+exactName(byName[n.Name()], n))
		case !n.Pending() && !n.Healthy():
			add("node-unavailable", "a node is down", evidence,
				"Run nodegate doctor on that host. If it is gone for good: nodegate remove "+exactName(byName[n.Name()], n))
		case n.Healthy() && n.MachineStatus != nil && !n.MachineStatus.Reconciled && n.MachineStatus.Waiting != "":
			add("cluster-waiting", "a Node is Ready, and Rancher is still waiting for its host", n.Name()+": "+n.MachineStatus.Waiting,
				"That is normal for a few minutes after a change. If it stays, run nodegate doctor on that host.")
		}
	}
	earlier := map[string]rancher.Nodes{}
	for _, n := range nodes {
		about = []string{n.Name()}
		twins := earlier[n.Name()].Where(func(other rancher.Node) bool { return other.Machine != n.Machine })
		earlier[n.Name()] = append(earlier[n.Name()], n)
		if len(twins) > 0 && !twins[0].Removing() && !n.Removing() {
			add("duplicate-name", "two Machines have one node name, and the cluster stays updating until one is deleted",
				fmt.Sprintf("%s and %s are both named %s", twins[0].Machine, n.Machine, n.Name()),
				fmt.Sprintf("Do not delete either in Rancher, which deletes whichever Node has the name. Run \"nodegate remove\" with the Machine that "+
					"should go. If it refuses, run \"nodegate remove %s %s\", and join the live host again.", twins[0].Machine, n.Machine))
		}
	}
	about = nil
	if blockedMachine != "" {
		add("init-node", "on Rancher 2.7.5 to 2.7.8, a manual snapshot's request stops the init node from being replaced",
			"etcdSnapshotCreate is set, and the etcd Machine "+blockedMachine+" is being deleted", "nodegate repair snapshot-request")
	}
	if len(findings) == 0 && cluster.State != "active" {
		add("cluster-waiting", "Rancher is waiting for something before the cluster is active",
			strings.TrimSuffix(cluster.Name+" is "+cluster.State+": "+cluster.TransitioningMessage, ": "),
			"That is normal for a few minutes after a change. If it stays, run nodegate doctor on the host that it names.")
	}
	return findings
}

// exactName returns the name by which remove finds a node: its own, or its Machine's if another node has that too.
func exactName(ofItsName rancher.Nodes, n rancher.Node) string {
	if len(ofItsName) > 1 {
		return n.Key()
	}
	return n.Name()
}
