//go:build linux

package agent

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/netcheck"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// netcheckWait is how long netcheck waits for its peers unless --timeout says otherwise. The config's timeout is a join's.
const netcheckWait = 2 * time.Minute

// networkQuestionWait is how long a run with a list of peers waits for Rancher, which it can do without.
const networkQuestionWait = 15 * time.Second

// NetcheckOptions says which hosts Netcheck tests. With no peers, they are the nodes of the cluster that the settings name.
type NetcheckOptions struct {
	netcheck.Options
	// Peers, and the words in PeersFile, have the form ADDRESS[=ROLES].
	Peers     []string
	PeersFile string
}

// Netcheck tests the cluster's ports and the path MTU between this host and its peers.
func Netcheck(ctx context.Context, o Options, how NetcheckOptions) (report *netcheck.Report, err error) {
	s, test := o.Settings, how.Options
	test.Wait, test.Roles, test.IsNode = cmp.Or(o.Patience, netcheckWait), s.Roles, host.MayBeNode(s.Root) && !o.Force
	var notTested, notes []string
	if len(how.Peers) == 0 && how.PeersFile == "" {
		notTested, err = findPeers(ctx, o, &test)
	} else {
		test.Hosts, err = netcheck.ReadHosts(ctx, how.Peers, how.PeersFile)
		if err == nil && test.Network.CNI == "" && cluster.NeedAPIToken(s) == nil {
			notes = askForNetwork(ctx, o, &test.Network)
		}
	}
	if err != nil {
		return nil, err
	}
	completeNetwork(s, &test.Network)
	if report, err = netcheck.Run(ctx, test); err != nil {
		return nil, err
	}
	report.NotTested, report.Notes = append(report.NotTested, notTested...), append(report.Notes, notes...)
	return report, nil
}

// completeNetwork fills in what neither the flags nor Rancher have said, from the settings and then from this node's own disk.
func completeNetwork(s *config.Settings, n *netcheck.Network) {
	n.Distribution = cmp.Or(n.Distribution, distributionOf(s.Method == registration.RKE1, s.KubernetesVersion))
	onNode, seen := node.NetworkOnNode(s.Root)
	// An RKE1 node with a command for RKE2 or K3s is about to move, and its present network says nothing of the next.
	if onNode != node.RKE1 || s.Method != registration.SystemAgent {
		n.Distribution = cmp.Or(n.Distribution, onNode)
	}
	switch {
	case n.Distribution != onNode:
	case n.Seen.Plugin == "none" && seen.Plugin != "":
		// The cluster's plugin was installed by hand.
		n.Seen = seen
	case n.Seen.Plugin == "" || n.Seen.Plugin == seen.Plugin:
		n.Seen = seen.Or(n.Seen)
	}
	n.Distribution = cmp.Or(n.Distribution, node.RKE2)
}

func distributionOf(isRKE1 bool, kubernetesVersion string) string {
	if isRKE1 {
		return node.RKE1
	}
	return node.DistributionOf(kubernetesVersion)
}

// readNetwork fills in what Rancher's API shows of a cluster's network.
func readNetwork(ctx context.Context, api rancher.Client, c *rancher.Cluster, n *netcheck.Network) error {
	version, err := api.Setup(c).KubernetesVersion(ctx)
	if err != nil {
		return err
	}
	n.Distribution = cmp.Or(n.Distribution, distributionOf(c.RKE != nil, version))
	n.Seen, err = api.Setup(c).Network(ctx)
	return err
}

// askForNetwork is readNetwork for a run with a list of peers. It returns a note if Rancher does not tell.
func askForNetwork(ctx context.Context, o Options, n *netcheck.Network) (notes []string) {
	ctx, cancel := context.WithTimeout(ctx, networkQuestionWait)
	defer cancel()
	_, err := onCluster(ctx, o, func(ctx context.Context, c *cluster.Cluster, _ *status.Reporter) (*netcheck.Network, error) {
		return n, c.Ask(ctx, func(api rancher.Client) error { return readNetwork(ctx, api, c.Info, n) })
	})
	if err != nil {
		return []string{"Rancher did not say which network the cluster has: " + secret.Redact(err.Error(), o.Settings.Secrets()...) + "."}
	}
	return nil
}

// findPeers fills in the nodes of a running cluster from Rancher's API, and what the flags left open of its network.
// It returns what cannot be tested.
func findPeers(ctx context.Context, o Options, test *netcheck.Options) (notTested []string, err error) {
	s := o.Settings
	if s.Server == "" || s.Cluster == "" || s.APIToken == "" {
		return nil, fault.Usage.New("netcheck-bad-peers", "no peers are given").
			Fix("List the hosts, as in: nodegate netcheck 10.0.0.1=etcd,controlplane 10.0.0.2=worker. " +
				"For a running cluster, give --server, --cluster and --api-token-file.")
	}
	ctx, cancel := context.WithTimeout(ctx, test.Wait)
	defer cancel()
	nodes, err := onCluster(ctx, o, func(ctx context.Context, c *cluster.Cluster, _ *status.Reporter) (*rancher.Nodes, error) {
		var nodes rancher.Nodes
		err := c.Ask(ctx, func(api rancher.Client) (err error) {
			if err := readNetwork(ctx, api, c.Info, &test.Network); err != nil {
				return err
			}
			nodes, err = api.Nodes(ctx, c.Info)
			return err
		})
		return &nodes, err
	})
	if err != nil {
		return nil, err
	}
	for _, node := range nodes.Where(func(n rancher.Node) bool { return !n.Removing() }) {
		address, err := netip.ParseAddr(cmp.Or(node.IPAddress, node.CustomConfig.InternalAddress, node.CustomConfig.Address))
		switch {
		case err != nil || !address.IsGlobalUnicast():
			notTested = append(notTested, "The node "+node.Name()+", because Rancher has no IP address for it.")
		case node.Pending():
			notTested = append(notTested, "The node "+node.Name()+", because it has not joined yet and so listens on nothing.")
		default:
			test.Hosts = append(test.Hosts, netcheck.Host{Name: node.Name(), Address: address, Roles: node.Roles()})
		}
	}
	if len(test.Hosts) == 0 {
		return nil, fault.Check.New("netcheck-no-nodes", "Rancher lists no running node with an address in the cluster %s", s.Cluster).
			Fix("Before a cluster has nodes, start netcheck on each host with a list of peers.")
	}
	slices.SortFunc(test.Hosts, func(a, b netcheck.Host) int { return strings.Compare(a.Name, b.Name) })
	test.Running = true
	return notTested, nil
}
