package network

import (
	"net/netip"
	"regexp"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// This file asks the kernel for this host's addresses and routes.

// Address is one usable address of this host.
type Address struct {
	Interface string
	Addr      netip.Addr
	// Default marks the source address of a default route.
	Default bool
	// Leased marks an address that expires, as those from DHCP do.
	Leased bool
}

var virtual = regexp.MustCompile(`^(docker|br-|cni|flannel|cali|tunl|vxlan|cilium|weave|kube-|nodelocaldns|virbr|veth)`)

// Virtual reports whether Docker or a cluster made the interface.
func (a Address) Virtual() bool { return virtual.MatchString(a.Interface) }

// Addresses returns the addresses that a node can keep. They are global, and on IPv6 they are neither temporary nor deprecated.
func Addresses() ([]Address, error) { return WholeDump(list) }

func list() ([]Address, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, err
	}
	names := map[int]string{}
	for _, link := range links {
		names[link.Attrs().Index] = link.Attrs().Name
	}
	var locals []Address
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		addrs, err := netlink.AddrList(nil, family)
		if err != nil {
			return nil, err
		}
		route, err := defaultRoute(family)
		if err != nil {
			return nil, err
		}
		for _, a := range addrs {
			addr, _ := netip.AddrFromSlice(a.IP)
			shortLived := family == netlink.FAMILY_V6 && a.Flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_DEPRECATED|unix.IFA_F_DADFAILED) != 0
			if addr.Unmap().IsGlobalUnicast() && !shortLived {
				locals = append(locals, Address{Interface: names[a.LinkIndex], Addr: addr.Unmap(), Default: isSource(a, route),
					Leased: a.Flags&unix.IFA_F_PERMANENT == 0})
			}
		}
	}
	return locals, nil
}

// HasDefaultRoute reports whether the main table has a default route, for IPv4 or IPv6.
func HasDefaultRoute() (bool, error) {
	routes, err := WholeDump(defaultRoutes)
	return len(routes) > 0, err
}

// DefaultGateways returns the gateways of the default routes.
func DefaultGateways() (gateways []netip.Addr, err error) {
	routes, err := WholeDump(defaultRoutes)
	for _, route := range routes {
		if gateway, ok := netip.AddrFromSlice(route.Gw); ok {
			gateways = append(gateways, gateway.Unmap())
		}
	}
	return gateways, err
}

func defaultRoutes() (found []*netlink.Route, err error) {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		route, err := defaultRoute(family)
		if err != nil {
			return nil, err
		}
		if route != nil {
			found = append(found, route)
		}
	}
	return found, nil
}

func defaultRoute(family int) (*netlink.Route, error) {
	routes, err := netlink.RouteList(nil, family)
	if err != nil {
		return nil, err
	}
	routes = slices.DeleteFunc(routes, func(r netlink.Route) bool {
		if r.Type != unix.RTN_UNICAST {
			return true
		}
		if r.Dst == nil {
			return false
		}
		ones, _ := r.Dst.Mask.Size()
		return ones > 0
	})
	if len(routes) == 0 {
		return nil, nil
	}
	best := slices.MinFunc(routes, func(a, b netlink.Route) int { return a.Priority - b.Priority })
	if len(best.MultiPath) > 0 {
		best.LinkIndex = best.MultiPath[0].LinkIndex
	}
	return &best, nil
}

func isSource(a netlink.Addr, route *netlink.Route) bool {
	switch {
	case route == nil:
		return false
	case route.Src != nil:
		return route.Src.Equal(a.IP)
	}
	return a.LinkIndex == route.LinkIndex
}

// HasAddress reports whether an interface has the address.
func HasAddress(address string) bool {
	all, _ := Addresses()
	return slices.ContainsFunc(all, func(a Address) bool { return a.Addr.String() == address })
}
