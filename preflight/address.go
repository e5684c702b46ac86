package preflight

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/podnet"
)

// firstOf returns the first of a list of addresses with commas, which is the primary one of a dual-stack node.
func firstOf(addresses string) string {
	first, _, _ := strings.Cut(addresses, ",")
	return first
}

// nodeIPs returns the addresses that RKE2 or K3s is told to use. With none, it takes those of the default route.
func (s *Subject) nodeIPs() []string {
	if s.Plan != nil && len(s.Plan.NodeIPs) > 0 {
		return s.Plan.NodeIPs
	}
	return strings.FieldsFunc(s.InternalAddress, func(r rune) bool { return r == ',' })
}

// withAddresses passes on the host's real addresses, and the one of them that nodes will use, if it is among them.
// On RKE2 and K3s, the address setting never decides that.
func withAddresses(s *Subject, judge func(s *Subject, all []network.Address, used *network.Address) Result) Result {
	if !s.Root.Live() {
		return unproven(notLive)
	}
	all, err := network.Addresses()
	if err != nil {
		return unproven(err.Error())
	}
	is := func(a network.Address, spelt string) bool {
		addr, _ := netip.ParseAddr(spelt)
		return a.Addr == addr
	}
	isUsed := func(a network.Address) bool { return is(a, firstOf(cmp.Or(s.InternalAddress, s.Address))) }
	if chosen := s.nodeIPs(); !s.RKE1 {
		isUsed = func(a network.Address) bool {
			return len(chosen) == 0 && a.Default || len(chosen) > 0 && is(a, chosen[0])
		}
	}
	var used *network.Address
	if i := slices.IndexFunc(all, isUsed); i >= 0 {
		used = new(all[i])
	}
	return judge(s, slices.DeleteFunc(all, network.Address.Virtual), used)
}

func checkDefaultRoute(_ context.Context, s *Subject) Result {
	if !s.Root.Live() {
		return unproven(notLive)
	}
	const remedy = "Add a default route. On an isolated network it may point at a dummy interface."
	switch has, err := network.HasDefaultRoute(); {
	case err != nil:
		return unproven(err.Error())
	case has:
		return passed("there is a default route")
	case s.InternalAddress == "" && len(s.config().NodeIPs) == 0:
		return failed("there is no default route, from which RKE2 and K3s take the node's address", remedy+" Or set internalAddress.")
	}
	switch n := s.network(); {
	case s.distribution() == k3s && n.Plugin == "flannel" && s.Plan != nil && s.config().FlannelInterface == "" && !s.config().OwnVPN:
		return failed("there is no default route, from which Flannel takes its interface", remedy+" Or set flannel-iface.")
	case s.distribution() == rke2 && slices.Contains([]string{"calico", "canal", "flannel"}, n.Plugin) && len(n.Services) > 0:
		// The plugin's pod is on the host's network, and asks the API server at the first address of the services.
		if _, err := network.RouteTo(n.Services[0].Addr().Next()); err != nil {
			return failed("there is no default route and none to "+n.Services[0].String()+", so "+n.Plugin+" cannot reach the API server", remedy)
		}
	}
	return warned("there is no default route, so the host may not reach the addresses of services", remedy)
}

func checkAddress(_ context.Context, s *Subject) Result {
	for address := range strings.SplitSeq(s.Address+","+s.InternalAddress, ",") {
		if _, err := netip.ParseAddr(address); err != nil && address != "" && !s.RKE1 {
			return failed("the address "+address+" is a name, and RKE2 and K3s take only IP addresses", "Give an IP address, an interface or a CIDR.")
		}
	}
	if s.RKE1 {
		return withAddresses(s, judgeRKE1Address)
	}
	return withAddresses(s, judgeNodeIP)
}

// otherCard returns an address on another interface than the used one, or nil.
func otherCard(all []network.Address, used *network.Address) *network.Address {
	if i := slices.IndexFunc(all, func(a network.Address) bool { return a.Interface != used.Interface }); i >= 0 {
		return &all[i]
	}
	return nil
}

const natAddress = "10.0.2.15"

// lackingFamily names an address family that an IPv6 or dual-stack cluster has and the node lacks, or nothing.
// RKE2 and K3s refuse to start in that case (k3s-io/k3s, pkg/agent/run.go).
func lackingFamily(s *Subject, all []network.Address) string {
	n, ips := s.network(), s.nodeIPs()
	if !n.HasIPv6() {
		return ""
	}
	if len(ips) == 0 {
		for _, a := range all {
			ips = append(ips, a.Addr.String())
		}
	}
	for _, pods := range n.Pods {
		is6 := pods.Addr().Is6()
		if !slices.ContainsFunc(ips, func(ip string) bool { return strings.Contains(ip, ":") == is6 }) {
			return map[bool]string{false: "IPv4", true: "IPv6"}[is6]
		}
	}
	return ""
}

func judgeNodeIP(s *Subject, all []network.Address, used *network.Address) Result {
	const remedy = "Set internalAddress (--internal-address) to the interface or CIDR that other nodes can reach."
	switch {
	case used == nil && len(s.nodeIPs()) > 0:
		return failed("the internal address "+s.nodeIPs()[0]+" is not on this host", "Set internalAddress, or node-ip in the distribution's config, to one that is.")
	case used == nil:
		return unproven("the address is not known before the join")
	case lackingFamily(s, all) != "":
		return failed("the cluster's pods have "+lackingFamily(s, all)+" addresses and the node has none, so "+cmp.Or(s.distribution(), "the node")+" exits",
			"Give the host such an address. If internalAddress is set, list one of each family there, with a comma between them.")
	case used.Addr.String() == natAddress:
		return warned("nodes will use "+natAddress+", which every VirtualBox and QEMU guest behind NAT has", remedy)
	}
	if other := otherCard(all, used); other != nil && s.InternalAddress == "" && len(s.config().NodeIPs) == 0 {
		return warned(fmt.Sprintf("nodes will use the default route's %s on %s, and the host also has %s on %s", used.Addr, used.Interface, other.Addr, other.Interface), remedy)
	}
	return passed("the address is %s, on %s", used.Addr, used.Interface)
}

func judgeRKE1Address(s *Subject, all []network.Address, used *network.Address) Result {
	const remedy = "Set address to the interface or CIDR that other nodes can reach."
	name := cmp.Or(s.InternalAddress, s.Address)
	_, notIP := netip.ParseAddr(name)
	switch {
	case name == "" && !s.AddressChosen:
		return failed("there is no default route to take an address from", remedy)
	case notIP != nil:
		return unproven("the address is not known before the join")
	case used == nil && s.InternalAddress != "":
		return failed("the internal address "+name+" is not on this host", "Set internalAddress to one that is.")
	case used == nil:
		return warned("the address "+name+" is not on this host", "Behind NAT, also set internalAddress.")
	case name == natAddress:
		return warned("the address is "+natAddress+", which every VirtualBox and QEMU guest behind NAT has", remedy)
	}
	if other := otherCard(all, used); other != nil && !s.AddressChosen {
		return warned(fmt.Sprintf("the default route gives %s on %s, and the host also has %s on %s", name, used.Interface, other.Addr, other.Interface), remedy)
	}
	return passed("the address is %s, on %s", name, used.Interface)
}

func checkDHCP(_ context.Context, s *Subject) Result {
	return withAddresses(s, func(_ *Subject, _ []network.Address, used *network.Address) Result {
		switch {
		case used == nil:
			return unproven("the address is not one of this host's")
		case used.Leased:
			return warned(used.Addr.String()+" is leased, and an etcd member breaks if its address changes", "Reserve it on the DHCP server, or make it static.")
		}
		return passed("%s is static", used.Addr)
	})
}

func checkCNILeftovers(_ context.Context, s *Subject) Result {
	if !s.Root.Live() {
		return unproven(notLive)
	}
	if s.Occupied || s.Host.Cluster {
		return skipped("they are a cluster's, and go with it")
	}
	items, err := podnet.Links()
	if err != nil {
		return unproven(err.Error())
	}
	var names []string
	for _, item := range items[:min(len(items), 5)] {
		names = append(names, item.Name)
	}
	if len(names) > 0 {
		return warned("the host has "+strings.Join(names, ", ")+", and nothing else shows a cluster", "If a cluster left them, reboot, or run: nodegate clean --force")
	}
	return passed("there is no link of an earlier pod network")
}
