package network

import (
	"context"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/inventory"
)

// The protocol numbers that mark the routes of Calico's Felix, and of the BIRD inside Calico.
const (
	felixProtocol = 80
	birdProtocol  = unix.RTPROT_BIRD
)

// routeItems lists Calico's routes. The other plugins route through links of their own, and those routes go with the links.
func (t *linkTable) routeItems(users inventory.NetworkUsers) []Item {
	viaTunnel := func(r netlink.Route) bool { return t.nameOf(r.LinkIndex) == "tunl0" }
	// An operator may run a BIRD too. Only Calico's sends routes through tunl0.
	calicoBird := slices.ContainsFunc(t.routes, func(r netlink.Route) bool { return r.Protocol == birdProtocol && viaTunnel(r) })
	var first, last []Item
	for _, r := range t.routes {
		ours := r.Protocol == felixProtocol || calicoBird && r.Protocol == birdProtocol && (viaTunnel(r) || r.Type == unix.RTN_BLACKHOLE)
		if !ours || isDefault(r) {
			continue
		}
		// The kernel lists flags such as "linkdown", which it does not accept in a request.
		r.Flags = 0
		item := Item{Name: "the route to " + r.Dst.String(), Remove: func(context.Context) error { return ignoreGone(netlink.RouteDel(&r)) }}
		item = item.keptFor(users.Plugins[inventory.Calico])
		// The routes through tunl0 are the proof for the others. They go last, so that a second run still finds the rest.
		if viaTunnel(r) {
			last = append(last, item)
		} else {
			first = append(first, item)
		}
	}
	return append(first, last...)
}

func isDefault(r netlink.Route) bool {
	if r.Dst == nil {
		return true
	}
	ones, _ := r.Dst.Mask.Size()
	return ones == 0
}
