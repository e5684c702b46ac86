package netcheck

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/preflight/node"
)

// This file decides which ports the pod network uses.

var (
	knownPlugins  = []string{"calico", "canal", "cilium", "flannel", "weave"}
	knownBackends = []string{"vxlan", "host-gw", "wireguard", "wireguard-native", "ipsec", "geneve", "native", "bgp"}
	// defaultPlugins are Rancher's. For RKE2 it overrules that distribution's own, Canal (rancher/rancher, pkg/capr/planner/config.go).
	defaultPlugins = map[string]string{node.RKE2: "calico", node.K3s: "flannel", node.RKE1: "canal"}
)

// plugins returns the plugins that carry traffic between hosts. Multus only adds to another, and has no port.
func (n Network) plugins() []string {
	names := strings.FieldsFunc(strings.ToLower(n.CNI), func(r rune) bool { return r == ',' || r == ' ' })
	if names = slices.DeleteFunc(names, func(name string) bool { return name == "multus" }); len(names) > 0 {
		return names
	}
	return []string{cmp.Or(n.Seen.Plugin, defaultPlugins[n.Distribution])}
}

// isAssumed reports whether nothing says which of RKE2's plugins the cluster has.
func (n Network) isAssumed() bool {
	return n.Distribution == node.RKE2 && n.CNI == "" && n.Seen.Plugin == ""
}

// settingsOf returns how a plugin is set up. What was seen of another plugin does not apply to it.
func (n Network) settingsOf(plugin string) node.Network {
	given := node.Network{Plugin: plugin, Backend: n.Backend, WireGuard: n.WireGuard, Pods: n.Seen.Pods}
	if n.Seen.Plugin == plugin || n.Seen.Plugin == "" {
		return given.Or(n.Seen)
	}
	return given
}

func (n Network) podPorts() (ports []Port, err error) {
	if n.Backend != "" && !slices.Contains(knownBackends, n.Backend) {
		return nil, badNetwork("the backend %s is none of "+strings.Join(knownBackends, ", "), n.Backend)
	}
	for _, plugin := range n.plugins() {
		if plugin != "none" && plugin != n.Seen.Plugin && !slices.Contains(knownPlugins, plugin) {
			return nil, badNetwork("the CNI %s is none of "+strings.Join(knownPlugins, ", ")+", multus and none", plugin)
		}
		ports = append(ports, portsOf(n.Distribution, n.settingsOf(plugin))...)
	}
	// A host that has seen Calico keeps this port too, so that its list is that of a peer which only assumes Calico.
	if n.Distribution == node.RKE2 && n.CNI == "" && n.plugins()[0] == "calico" {
		other := betweenAll(8472, udp, "the pod network of Canal and Cilium")
		other.forOtherPlugins = true
		ports = append(ports, other)
	}
	return ports, nil
}

// portsOf returns the ports of one plugin, from RKE2's, K3s's and RKE1's tables of requirements and the plugins' manuals.
func portsOf(distribution string, n node.Network) (ports []Port) {
	vxlan := betweenAll(8472, udp, "the pod network (VXLAN)")
	if distribution == node.RKE2 && (n.Plugin == "calico" || n.Plugin == "flannel") {
		vxlan.Number = 4789
	}
	switch n.Plugin {
	case "calico":
		if distribution == node.RKE1 || n.Backend == "bgp" {
			ports = append(ports, betweenAll(179, tcp, "Calico's BGP"))
		}
		if distribution != node.RKE1 {
			typha := betweenAll(5473, tcp, "Calico's Typha")
			typha.onSomeNodes, vxlan.Number = true, 4789
			ports = append(ports, typha, vxlan)
		}
		if n.WireGuard {
			ports = append(ports, wireGuardPorts(n)...)
		}
	case "cilium":
		ports = append(ports, betweenAll(4240, tcp, "Cilium's health checks"))
		if n.Backend == "geneve" {
			ports = append(ports, betweenAll(6081, udp, "the pod network (Geneve)"))
		} else if n.Backend != "native" {
			ports = append(ports, vxlan)
		}
		if n.WireGuard {
			ports = append(ports, betweenAll(51871, udp, wireGuardUse))
		}
	case "weave":
		const use = "the pod network (Weave)"
		return []Port{betweenAll(6783, tcp, use), betweenAll(6783, udp, use), betweenAll(6784, udp, use)}
	case "canal", "flannel":
		switch {
		case n.WireGuard || strings.HasPrefix(n.Backend, "wireguard"):
			return wireGuardPorts(n)
		case n.Backend == "ipsec":
			return []Port{betweenAll(500, udp, "the pod network (IPsec)"), betweenAll(4500, udp, "the pod network (IPsec)")}
		case cmp.Or(n.Backend, "vxlan") == "vxlan":
			return []Port{vxlan}
		}
	}
	return ports
}

const wireGuardUse = "the pod network (WireGuard)"

// wireGuardPorts returns the ports of Flannel and Calico, which have one tunnel for each address family that pods use.
func wireGuardPorts(n node.Network) (ports []Port) {
	if !n.HasIPv6() || slices.ContainsFunc(n.Pods, func(p netip.Prefix) bool { return p.Addr().Is4() }) {
		ports = append(ports, betweenAll(51820, udp, wireGuardUse))
	}
	if n.HasIPv6() {
		ports = append(ports, betweenAll(51821, udp, wireGuardUse))
	}
	return ports
}

// notTested says which of the pod network's traffic no port stands for.
func (n Network) notTested() (lines []string) {
	for _, plugin := range n.plugins() {
		switch backend := cmp.Or(n.settingsOf(plugin).Backend, "vxlan"); {
		case !slices.Contains(knownPlugins, plugin) || !slices.Contains(knownBackends, backend):
			if len(n.Extra) == 0 {
				lines = append(lines, "The pod network, because its plugin is not known. Give its ports with --port.")
			}
		case plugin == "calico" && n.Distribution == node.RKE1:
			lines = append(lines, "IP-in-IP (protocol 4), which Calico on RKE1 may use for the traffic of pods.")
		case backend == "ipsec":
			lines = append(lines, "ESP (protocol 50), in which IPsec carries the traffic of pods.")
		}
	}
	return lines
}

// flags names the distribution and the plugins as the flags take them.
func (n Network) flags() string {
	flags := "--distribution " + n.Distribution + " --cni " + strings.Join(n.plugins(), ",")
	settings := n.settingsOf(n.plugins()[0])
	if settings.Backend != "" {
		flags += " --backend " + settings.Backend
	}
	if settings.WireGuard {
		flags += " --wireguard"
	}
	return flags
}
