package address

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// list asks the kernel for the addresses that stay put: global, and neither temporary nor on their way out.
func list() ([]Local, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, err
	}
	names := map[int]string{}
	for _, link := range links {
		names[link.Attrs().Index] = link.Attrs().Name
	}
	var locals []Local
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
			passing := family == netlink.FAMILY_V6 && a.Flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_DEPRECATED|unix.IFA_F_DADFAILED) != 0
			if addr.Unmap().IsGlobalUnicast() && !passing {
				locals = append(locals, Local{Interface: names[a.LinkIndex], Addr: addr.Unmap(), Default: isSource(a, route)})
			}
		}
	}
	return locals, nil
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
