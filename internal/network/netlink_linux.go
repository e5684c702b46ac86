package network

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/retry"
)

// This file asks the kernel for this host's addresses and routes.

var whileChanging = retry.Policy{First: time.Millisecond, Max: 100 * time.Millisecond, Within: 10 * time.Second}

// WholeDump repeats a netlink listing until the kernel has sent it without interruption. The kernel interrupts a listing
// when an entry is added or removed meanwhile, as happens whenever a container starts or stops.
func WholeDump[T any](list func() (T, error)) (result T, err error) {
	_ = whileChanging.Do(context.Background(), func() error {
		result, err = list()
		if errors.Is(err, netlink.ErrDumpInterrupted) {
			return err
		}
		return nil
	})
	return result, err
}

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

// RouteTo asks the kernel how it would reach an address, as "ip route get" does. It sends nothing.
func RouteTo(to netip.Addr) (Route, error) {
	routes, err := netlink.RouteGet(to.Unmap().AsSlice())
	if err != nil {
		return Route{}, err
	}
	if len(routes) == 0 {
		return Route{}, unix.ENETUNREACH
	}
	found := routes[0]
	link, err := netlink.LinkByIndex(found.LinkIndex)
	if err != nil {
		return Route{}, err
	}
	source, _ := netip.AddrFromSlice(found.Src)
	gateway, _ := netip.AddrFromSlice(found.Gw)
	return Route{
		Interface: link.Attrs().Name, Source: source.Unmap(), Gateway: gateway.Unmap(),
		MTU: cmp.Or(found.MTU, link.Attrs().MTU), LinkMTU: link.Attrs().MTU, Local: found.Type == unix.RTN_LOCAL,
	}, nil
}
