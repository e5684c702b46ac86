package main

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/joincmd"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/netcheck"
	"github.com/nodegate/nodegate/registration/rancher"
)

// netcheckWait is how long netcheck waits for its peers unless --timeout says otherwise. The config's timeout is a join's.
const netcheckWait = 2 * time.Minute

func (a *app) netcheckCommand() *cobra.Command {
	var o netcheck.Options
	var peersFile string
	cmd := &cobra.Command{
		Use:   "netcheck [ADDRESS[=ROLES]...]",
		Short: "Test the cluster's ports and the path MTU between hosts",
		Long: "Test the cluster's ports and the path MTU between hosts.\n\n" +
			"Before a cluster exists, start it on every host with the same list of peers. A peer without roles has them all.\n" +
			"With no list, it finds the nodes of a running cluster with an API token, and tests the way from this host to them.",
		Example: "  nodegate netcheck 10.0.0.1=etcd,controlplane 10.0.0.2=worker 10.0.0.3=worker\n" +
			"  nodegate netcheck --server https://rancher.example.test --cluster prod --api-token-file api.token",
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, peers []string) error {
			s, err := a.loadSettings(cmd, true)
			if err != nil {
				return err
			}
			o.Wait, o.Roles, o.IsNode = netcheckWait, s.Roles, a.mayBeNode() && !a.force
			if cmd.Flag("timeout").Changed {
				o.Wait = s.Timeout
			}
			var notTested []string
			if len(peers) == 0 && peersFile == "" {
				notTested, err = findPeers(cmd.Context(), s, &o)
			} else {
				o.Hosts, err = readPeers(cmd.Context(), peers, peersFile)
			}
			if err != nil {
				return err
			}
			o.Network.Distribution = cmp.Or(o.Network.Distribution, distributionOf(s.Method == joincmd.RKE1, s.KubernetesVersion))
			var last string
			report, err := netcheck.Run(retry.Listen(cmd.Context(), func(_ fault.Reason, what string) {
				if what != last {
					a.log.Info("waiting for " + what)
				}
				last = what
			}), o)
			if err != nil {
				return err
			}
			report.NotTested = append(report.NotTested, notTested...)
			return conclude(a, report, nil, func(t *table) { t.network(report) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&peersFile, "peers-file", "", "read more peers from `FILE`, where # starts a comment")
	flags.StringVar(&o.Self, "self", "", "the `PEER` that this host is, if no interface has its address")
	flags.StringVar(&o.Network.Distribution, "distribution", "", "test the ports of `NAME`: rke2, k3s or rke1 (default: the cluster's or the config's, else rke2)")
	flags.StringVar(&o.Network.CNI, "cni", "", "the pod network's `NAME`: canal, calico, cilium, flannel or none (default: flannel for K3s, else canal)")
	flags.BoolVar(&o.Network.WireGuard, "wireguard", false, "the pod network is encrypted with WireGuard")
	flags.BoolVar(&o.AllowUntested, "allow-untested", false, "exit 0 although something could not be tested, such as UDP to a running node")
	flags.StringSliceVar(&o.Network.Extra, "port", nil, "also test `PORT`, such as 30000/tcp, between all hosts; repeatable")
	return cmd
}

// mayBeNode reports whether a join is under way here, or a node's identity is on the disk, even if its services are stopped.
func (a *app) mayBeNode() bool {
	return state.Running(a.root) || slices.ContainsFunc([]string{
		inventory.AgentConfigDir + "/cattle-id", inventory.NodePassword, "/etc/kubernetes/ssl/kube-ca.pem", "/etc/kubernetes/kubelet.conf",
	}, a.root.Exists)
}

func distributionOf(isRKE1 bool, kubernetesVersion string) string {
	switch {
	case isRKE1, strings.Contains(kubernetesVersion, "-rancher"):
		return "rke1"
	case strings.Contains(kubernetesVersion, "k3s"):
		return "k3s"
	}
	return "rke2"
}

func readPeers(ctx context.Context, peers []string, file string) ([]netcheck.Host, error) {
	if file != "" {
		text, err := hostfs.ReadText(file)
		if err != nil {
			return nil, fault.Usage.New("netcheck-bad-peers", "--peers-file: %w", err)
		}
		for line := range strings.Lines(text) {
			line, _, _ = strings.Cut(line, "#")
			peers = append(peers, strings.Fields(line)...)
		}
	}
	return netcheck.ParseHosts(ctx, peers)
}

// findPeers fills in the nodes and the network of a running cluster from Rancher's API. It returns what cannot be tested.
func findPeers(ctx context.Context, s *config.Settings, o *netcheck.Options) (notTested []string, err error) {
	if s.Server == "" || s.Cluster == "" || s.APIToken == "" {
		return nil, fault.Usage.New("netcheck-bad-peers", "no peers are given").
			Fix("List the hosts, as in: nodegate netcheck 10.0.0.1=etcd,controlplane 10.0.0.2=worker. For a running cluster, give --server, --cluster and --api-token-file.")
	}
	ctx, cancel := context.WithTimeout(ctx, o.Wait)
	defer cancel()
	found, nodes, err := readCluster(ctx, s, &o.Network)
	if err != nil && !fault.Final(err) {
		return nil, fault.Check.New(fault.ReasonOf(err), "asking Rancher for the cluster's nodes: %w", err)
	}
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
			roles := slices.DeleteFunc([]string{"etcd", "controlplane", "worker"}, func(role string) bool { return !node.Has(role) })
			o.Hosts = append(o.Hosts, netcheck.Host{Name: node.Name(), Address: address, Roles: roles})
		}
	}
	if len(o.Hosts) == 0 {
		return nil, fault.Check.New("netcheck-no-nodes", "Rancher lists no running node with an address in the cluster %s", found.Name).
			Fix("Before a cluster has nodes, start netcheck on each host with a list of peers.")
	}
	slices.SortFunc(o.Hosts, func(a, b netcheck.Host) int { return strings.Compare(a.Name, b.Name) })
	o.Running = true
	return notTested, nil
}

// readCluster returns a cluster and its nodes, and completes the network with what the flags left open.
func readCluster(ctx context.Context, s *config.Settings, network *netcheck.Network) (*rancher.Cluster, rancher.Nodes, error) {
	server, err := rancher.Trust{
		URL: s.Server, CAChecksum: s.CAChecksum, CAFile: s.CAFile, Env: s.AgentEnv(), Installer: s.Method == joincmd.SystemAgent,
	}.Connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer server.Transport.CloseIdleConnections()
	api := rancher.Client{Server: server, Token: s.APIToken}
	found, err := cluster.Find(ctx, api, s.Cluster)
	if err != nil {
		return nil, nil, err
	}
	version, err := api.Setup(found).KubernetesVersion(ctx)
	if err != nil {
		return nil, nil, err
	}
	plugins, err := api.Setup(found).CNIs(ctx)
	if err != nil {
		return nil, nil, err
	}
	network.Distribution = cmp.Or(network.Distribution, distributionOf(found.RKE != nil, cmp.Or(version, s.KubernetesVersion)))
	network.CNI = cmp.Or(network.CNI, netcheck.PodNetworkAmong(plugins))
	nodes, err := api.Nodes(ctx, found)
	return found, nodes, err
}

// network prints the matrix, and below it each gap with its rule.
func (t *table) network(r *netcheck.Report) {
	if slices.ContainsFunc(r.Paths, func(p netcheck.Path) bool { return p.From != r.Self }) {
		t.matrix(r)
	} else {
		// With one host's results, a matrix would be one very long line.
		t.row("FROM "+r.Self+" TO", "RESULT")
		for _, path := range r.Paths {
			t.row(path.To, matrixCell(path))
		}
	}
	for _, gap := range r.Gaps {
		t.row()
		t.row("Gap: " + gap.Observed)
		t.row("  " + gap.Remedy)
	}
	if len(r.NotTested)+len(r.Notes) > 0 {
		t.row()
	}
	for _, what := range r.NotTested {
		t.row("Not tested: " + what)
	}
	for _, note := range r.Notes {
		t.row("Note: " + note)
	}
}

func (t *table) matrix(r *netcheck.Report) {
	header := []string{`FROM \ TO`}
	for _, host := range r.Hosts {
		header = append(header, host.Name)
	}
	t.row(header...)
	cells := map[[2]string]string{}
	for _, path := range r.Paths {
		cells[[2]string{path.From, path.To}] = matrixCell(path)
	}
	for _, from := range r.Hosts {
		cells[[2]string{from.Name, from.Name}] = "-"
		row := []string{from.Name}
		for _, to := range r.Hosts {
			row = append(row, cmp.Or(cells[[2]string{from.Name, to.Name}], "?"))
		}
		t.row(row...)
	}
}

// matrixCell names a path's blocked ports, or else says how many of its ports are open, and gives its MTU.
func matrixCell(path netcheck.Path) string {
	var blocked []string
	open := 0
	for _, port := range path.Ports {
		if port.State == netcheck.Open {
			open++
		} else if port.State != netcheck.Untested {
			blocked = append(blocked, port.String())
		}
	}
	cell := fmt.Sprintf("%d of %d open", open, len(path.Ports))
	switch {
	case len(blocked) > 0:
		cell = "BLOCKED " + strings.Join(blocked, " ")
	case open == 0:
		return "?"
	case open == len(path.Ports):
		cell = "open"
	}
	switch {
	case path.MTUHole:
		return cell + ", MTU HOLE above " + strconv.Itoa(path.MTU)
	case path.MTU > 0:
		return cell + ", MTU " + strconv.Itoa(path.MTU)
	}
	return cell
}
