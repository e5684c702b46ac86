package podnet

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// kubeProxySets are the ipsets of kube-proxy's IPVS mode, without their prefix. The prefix is "KUBE-" for IPv4 and
// "KUBE-6-" for IPv6, and the whole name is cut to 31 bytes (Kubernetes, pkg/proxy/ipvs/ipset.go).
var kubeProxySets = []string{
	"LOOP-BACK", "CLUSTER-IP", "EXTERNAL-IP", "EXTERNAL-IP-LOCAL", "HEALTH-CHECK-NODE-PORT", "IPVS-IPS",
	"LOAD-BALANCER", "LOAD-BALANCER-LOCAL", "LOAD-BALANCER-FW", "LOAD-BALANCER-SOURCE-IP", "LOAD-BALANCER-SOURCE-CIDR",
	"NODE-PORT-TCP", "NODE-PORT-LOCAL-TCP", "NODE-PORT-UDP", "NODE-PORT-LOCAL-UDP",
	"NODE-PORT-SCTP", "NODE-PORT-LOCAL-SCTP", "NODE-PORT-SCTP-HASH", "NODE-PORT-LOCAL-SCTP-HASH",
}

const maxSetName = 31

// pluginSets lists the ipsets of K3s's network policy controller and of the network plugins.
var pluginSets = []struct {
	name   *regexp.Regexp
	plugin inventory.Plugin
}{
	{name: exactly(`(inet6:)?(KUBE-(SRC|DST)-[A-Z2-7]{16}|kube-router-local-pods)`)},
	{name: exactly(`cali[46](0(this-host|(all|masq|network)-[a-z-]+|[a-z-]+:.+)|t\d+)`), plugin: inventory.Calico},
	{name: exactly(`cilium_node_set_v[46]`), plugin: inventory.Cilium},
	{name: exactly(`weave-\S{25}|weaver-no-masq-local`), plugin: inventory.Weave},
}

// kubeProxySet returns the entry of kubeProxySets that an ipset's name stands for, or "".
func kubeProxySet(name string) string {
	i := slices.IndexFunc(kubeProxySets, func(set string) bool {
		v6 := "KUBE-6-" + set
		return name == "KUBE-"+set || name == v6[:min(len(v6), maxSetName)]
	})
	if i < 0 {
		return ""
	}
	return kubeProxySets[i]
}

// clusterSet reports whether an ipset has the name of a cluster's, and which plugin makes it.
func clusterSet(name string) (inventory.Plugin, bool) {
	for _, known := range pluginSets {
		if known.name.MatchString(name) {
			return known.plugin, true
		}
	}
	return "", kubeProxySet(name) != ""
}

// readIPSets lists the kernel's ipsets with their entries.
func readIPSets() (sets []netlink.IPSetResult, err error) {
	parts, err := network.WholeDump(netlink.IpsetListAll)
	if isUnsupported(err) {
		return nil, nil
	}
	for _, part := range parts {
		// The kernel sends a large set in several parts, of which only the first has the header.
		if last := len(sets) - 1; last >= 0 && sets[last].SetName == part.SetName {
			sets[last].Entries = append(sets[last].Entries, part.Entries...)
		} else {
			sets = append(sets, part)
		}
	}
	return sets, err
}

// ipsetItems lists the cluster's ipsets. going counts the references to each set from rules that are removed before it.
func ipsetItems(sets []netlink.IPSetResult, going map[string]uint32, standalone map[inventory.Plugin]string) (items []Item) {
	for _, set := range sets {
		plugin, ours := clusterSet(set.SetName)
		if !ours {
			continue
		}
		reason := standalone[plugin]
		if reason == "" && set.References > going[set.SetName] {
			reason = "a rule or another set that stays refers to it"
		}
		item := Item{Name: "the ipset " + set.SetName, Remove: func(ctx context.Context) error {
			// The kernel frees deleted rules a moment later, and the set is busy until then.
			return whileBusy.Do(ctx, func() error {
				if err := netlink.IpsetDestroy(set.SetName); !errors.Is(err, unix.ENOENT) {
					return err
				}
				return nil
			})
		}}
		items = append(items, item.keptFor(reason))
	}
	return items
}
