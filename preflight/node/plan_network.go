package node

import (
	"cmp"
	"net/netip"
	"slices"
)

// Network is what is known of a cluster's pod network. A field that is empty is not known.
type Network struct {
	// Plugin carries the traffic of pods, and is a name such as calico, or "none".
	Plugin string
	// Backend is how the plugin carries that traffic. It is one of Flannel's backends, such as vxlan, or else geneve, native or bgp.
	Backend string
	// WireGuard means that Calico or Cilium encrypts the traffic. For Flannel, WireGuard is a backend.
	WireGuard      bool
	Pods, Services []netip.Prefix
}

// DefaultRanges returns the ranges that RKE1, RKE2 and K3s use unless the cluster sets others.
func DefaultRanges() Network {
	return Network{Pods: ParseRanges("10.42.0.0/16"), Services: ParseRanges("10.43.0.0/16")}
}

// ParseRanges reads a list of CIDRs with commas, and leaves out whatever is no CIDR.
func ParseRanges(text string) (ranges []netip.Prefix) {
	for _, item := range splitList(text) {
		if prefix, err := netip.ParsePrefix(item); err == nil {
			ranges = append(ranges, prefix)
		}
	}
	return ranges
}

// Or returns the network with each field that is not known taken from another.
func (n Network) Or(other Network) Network {
	n.Plugin, n.Backend = cmp.Or(n.Plugin, other.Plugin), cmp.Or(n.Backend, other.Backend)
	n.WireGuard = n.WireGuard || other.WireGuard
	if len(n.Pods) == 0 {
		n.Pods = other.Pods
	}
	if len(n.Services) == 0 {
		n.Services = other.Services
	}
	return n
}

// Ranges returns the ranges of the pods and of the services.
func (n Network) Ranges() []netip.Prefix { return slices.Concat(n.Pods, n.Services) }

// HasIPv6 reports whether pods are known to get IPv6 addresses.
func (n Network) HasIPv6() bool {
	return slices.ContainsFunc(n.Pods, func(p netip.Prefix) bool { return p.Addr().Is6() })
}

// networkFrom returns what a distribution's settings say of the network, with no default filled in.
func networkFrom(text func(key string) string) Network {
	n := Network{Backend: text("flannel-backend"), Pods: ParseRanges(text("cluster-cidr")), Services: ParseRanges(text("service-cidr"))}
	// Multus only adds to another plugin.
	if plugins := slices.DeleteFunc(splitList(text("cni")), func(name string) bool { return name == "multus" }); len(plugins) > 0 {
		n.Plugin = plugins[0]
	}
	if n.Backend == "none" {
		n.Plugin = "none"
	}
	return n
}

// NetworkFor returns what the plan shows of the network. A server has all of the cluster's settings, so what it lacks is
// the distribution's default. Rancher leaves them out of a worker's plan, where only a probe gives Calico away.
func (p *Plan) NetworkFor(server bool) Network {
	n := p.Network
	if _, probed := p.Probes["calico"]; probed {
		n.Plugin = cmp.Or(n.Plugin, "calico")
	}
	switch {
	case !server || p.Distribution == "":
		return n
	case p.Distribution == "k3s":
		return n.Or(Network{Plugin: "flannel", Backend: "vxlan"}).Or(DefaultRanges())
	}
	return n.Or(Network{Plugin: "canal"}).Or(DefaultRanges())
}

// NetworkOfCluster returns the network of a cluster that has these settings for all its machines, in JSON.
func NetworkOfCluster(distribution, settings string) Network {
	p := &Plan{Distribution: distribution}
	p.Config = p.configFrom(map[string]string{p.configFile(): settings})
	if distribution == "rke2" {
		// Rancher's default differs from RKE2's own (rancher/rancher, pkg/capr/planner/config.go).
		p.Network.Plugin = cmp.Or(p.Network.Plugin, "calico")
	}
	return p.NetworkFor(true)
}
