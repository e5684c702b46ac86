package node

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// This file finds out how a network plugin is set up, from a cluster's chart values or from what the plugin has made on a node.

// chartValues holds those values of the plugins' charts that decide which ports they use.
type chartValues struct {
	Flannel struct{ Backend string }
	// These are Cilium's.
	Encryption struct {
		Enabled bool
		Type    string
	}
	RoutingMode, TunnelProtocol string
	// These are Calico's.
	FelixConfiguration struct{ WireguardEnabled bool }
	Installation       struct{ CalicoNetwork struct{ BGP string } }
}

// WithCharts adds what an RKE2 cluster's chartValues, which are keyed by chart, say of its plugin.
func (n Network) WithCharts(charts map[string]json.RawMessage) Network {
	var values chartValues
	// A value of another type is skipped, and the rest are still read.
	_ = json.Unmarshal(charts["rke2-"+n.Plugin], &values)
	n.Backend = cmp.Or(n.Backend, values.Flannel.Backend, values.TunnelProtocol)
	switch {
	case values.RoutingMode == "native":
		n.Backend = "native"
	case strings.EqualFold(values.Installation.CalicoNetwork.BGP, "Enabled"):
		n.Backend = "bgp"
	}
	n.WireGuard = values.FelixConfiguration.WireguardEnabled || values.Encryption.Enabled && values.Encryption.Type == "wireguard"
	return n
}

// pluginFiles are the names that the plugins give their configs in /etc/cni/net.d. Canal and Cilium come first, since
// each can be chained with another.
var pluginFiles = []string{"canal", "cilium", "calico", "flannel", "weave"}

// NetworkOnNode returns the distribution and the network that a node's disk and links show. Either may be empty.
// Rancher keeps the plugin out of a worker's config, so there only the plugin's own traces tell.
func NetworkOnNode(root hostfs.Root) (distribution string, n Network) {
	plan := ReadConfig(root)
	distribution, n = plan.Distribution, plan.Network
	if distribution == "" && root.Exists("/etc/kubernetes/ssl/kube-ca.pem") {
		distribution = RKE1
	}
	if distribution == "" {
		// A CNI config here is some other cluster's.
		return "", Network{}
	}
	if distribution == K3s {
		var flannel struct {
			Network, IPv6Network string
			Backend              struct{ Type string }
		}
		if json.Unmarshal([]byte(root.Text(plan.DataDir+"/agent/etc/flannel/net-conf.json")), &flannel) == nil {
			n = n.Or(Network{Plugin: "flannel", Backend: flannel.Backend.Type, Pods: ParseRanges(flannel.Network + "," + flannel.IPv6Network)})
		}
	}
	for _, plugin := range pluginFiles {
		if (n.Plugin == "" || n.Plugin == "none") && len(root.Match("/etc/cni/net.d/*-"+plugin+".conf*")) > 0 {
			n.Plugin, n.Backend = plugin, ""
		}
	}
	hasLink := func(name string) bool { return root.Exists("/sys/class/net/" + name) }
	switch {
	case hasLink("flannel-wg"), hasLink("flannel-wg-v6"):
		n.Backend = "wireguard"
	case hasLink("cilium_geneve"):
		n.Backend = "geneve"
	case n.Plugin == "cilium" && hasLink("cilium_host") && !hasLink("cilium_vxlan"):
		n.Backend = "native"
	}
	n.WireGuard = hasLink("cilium_wg0") || hasLink("wireguard.cali") || hasLink("wg-v6.cali")
	return distribution, n
}
