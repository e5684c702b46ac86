package preflight

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/netinfo"
	"github.com/nodegate/nodegate/preflight/internal/network"
)

// Rancher's default pod and service ranges.
var clusterRanges = []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16"), netip.MustParsePrefix("10.43.0.0/16")}

// withAddresses passes on the host's real addresses, and the one of them that nodes will use, if it is among them.
func (s *Subject) withAddresses(judge func(all []netinfo.Address, used *netinfo.Address) Result) Result {
	if !s.Root.Live() {
		return unproven(notLive)
	}
	all, err := netinfo.List()
	if err != nil {
		return unproven(err.Error())
	}
	var used *netinfo.Address
	if i := slices.IndexFunc(all, func(a netinfo.Address) bool { return a.Addr.String() == cmp.Or(s.InternalAddress, s.Address) }); i >= 0 {
		used = new(all[i])
	}
	return judge(slices.DeleteFunc(all, netinfo.Address.Virtual), used)
}

func checkAddress(_ context.Context, s *Subject) Result {
	return s.withAddresses(func(all []netinfo.Address, used *netinfo.Address) Result {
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
		case name == "10.0.2.15":
			return warned("the address is 10.0.2.15, which every VirtualBox and QEMU guest behind NAT has", remedy)
		}
		if i := slices.IndexFunc(all, func(a netinfo.Address) bool { return a.Interface != used.Interface }); i >= 0 && !s.AddressChosen {
			return warned(fmt.Sprintf("the default route gives %s on %s, and the host also has %s on %s", name, used.Interface, all[i].Addr, all[i].Interface), remedy)
		}
		return passed("the address is %s, on %s", name, used.Interface)
	})
}

func checkDHCP(_ context.Context, s *Subject) Result {
	return s.withAddresses(func(_ []netinfo.Address, used *netinfo.Address) Result {
		switch {
		case used == nil:
			return unproven("the address is not one of this host's")
		case used.Leased:
			return warned(used.Addr.String()+" is leased, and an etcd member breaks if its address changes", "Reserve it on the DHCP server, or make it static.")
		}
		return passed("%s is static", used.Addr)
	})
}

func checkClash(_ context.Context, s *Subject) Result {
	return s.withAddresses(func(all []netinfo.Address, _ *netinfo.Address) Result {
		for _, a := range all {
			for _, prefix := range clusterRanges {
				if prefix.Contains(a.Addr) {
					return warned(fmt.Sprintf("%s on %s is in %s, a default range for pods and services", a.Addr, a.Interface, prefix), "Make sure that the cluster uses other ranges.")
				}
			}
		}
		return passed("no address is in the default pod and service ranges")
	})
}

func checkCNILeftovers(_ context.Context, s *Subject) Result {
	if !s.Root.Live() {
		return unproven(notLive)
	}
	if s.Occupied || s.Host.Cluster {
		return skipped("they are a cluster's, and go with it")
	}
	items, err := network.Links()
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
