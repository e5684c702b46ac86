package podnet

import (
	"context"
	"net"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/preflight/inventory"
)

// The protocol numbers that mark the routes of Calico's Felix, and of the BIRD inside Calico.
const (
	felixProtocol = 80
	birdProtocol  = unix.RTPROT_BIRD
)

// routeItems lists the routes of Calico and flannel that do not go with a link of the cluster.
func (t *linkTable) routeItems(users inventory.NetworkUsers) []Item {
	return append(t.calicoRoutes(users), t.flannelRoutes(users)...)
}

func routeItem(r netlink.Route) Item {
	// The kernel lists flags such as "linkdown", which it does not accept in a request.
	r.Flags = 0
	return Item{Name: "the route to " + r.Dst.String(), Remove: func(context.Context) error { return ignoreGone(netlink.RouteDel(&r)) }}
}

// calicoRoutes lists Calico's routes, and the pod address that it gave tunl0, which is the kernel's own link and stays.
func (t *linkTable) calicoRoutes(users inventory.NetworkUsers) []Item {
	viaTunnel := func(r netlink.Route) bool { return t.nameOf(r.LinkIndex) == "tunl0" }
	// An operator may run a BIRD too. Only Calico's sends routes through tunl0.
	calicoBird := slices.ContainsFunc(t.routes, func(r netlink.Route) bool { return r.Protocol == birdProtocol && viaTunnel(r) })
	var first, tunnelled, addresses []Item
	for _, r := range t.routes {
		switch {
		case isDefault(r) || r.Protocol != felixProtocol && r.Protocol != birdProtocol:
		case viaTunnel(r):
			tunnelled = append(tunnelled, routeItem(r))
		case r.Protocol == felixProtocol || calicoBird && r.Type == unix.RTN_BLACKHOLE:
			first, addresses = append(first, routeItem(r)), append(addresses, t.tunnelAddresses(r.Dst)...)
		case users.Calico && !users.OwnBIRD:
			first = append(first, untilReboot("the route to "+r.Dst.String(), "a BIRD that no longer runs made it, which may have been Calico's"))
		}
	}
	// The routes through tunl0 are the proof for the others, so they go later, and a second run still finds the rest.
	// The address goes after them, because the kernel drops a link's routes with its last address.
	items := slices.Concat(first, tunnelled, addresses)
	for i := range items {
		items[i] = items[i].keptFor(users.Plugins[inventory.Calico])
	}
	return items
}

// tunnelAddresses lists the addresses of tunl0 that lie in one of Calico's blocks. Any other is an operator's.
func (t *linkTable) tunnelAddresses(block *net.IPNet) (items []Item) {
	tunnel := t.byName("tunl0")
	if tunnel == nil {
		return nil
	}
	for _, address := range t.addresses[tunnel.Attrs().Index] {
		if ip := net.IP(address.AsSlice()); block.Contains(ip) {
			items = append(items, Item{Name: "the address " + address.String() + " of tunl0", Remove: func(context.Context) error {
				return netlink.AddrDel(tunnel, &netlink.Addr{IPNet: netlink.NewIPNet(ip)})
			}})
		}
	}
	return items
}

// flannelRoutes lists the routes that flannel's host-gw and direct routing put on the host's own cards. Each leads to
// exactly one node's subnet of the pod range. Network managers and routing daemons mark theirs with another protocol.
func (t *linkTable) flannelRoutes(users inventory.NetworkUsers) (items []Item) {
	for _, r := range t.routes {
		link := t.byIndex[r.LinkIndex]
		if r.Protocol != unix.RTPROT_BOOT || r.Gw == nil || isDefault(r) || link == nil {
			continue
		}
		bits, _ := r.Dst.Mask.Size()
		_, goesWithLink := clusterLink(link)
		if !goesWithLink && slices.ContainsFunc(users.FlannelRanges, func(pods inventory.FlannelRange) bool {
			return bits == pods.NodeBits && pods.Network.Contains(toAddr(r.Dst.IP))
		}) {
			items = append(items, routeItem(r).keptFor(users.Plugins[inventory.Flannel]))
		}
	}
	return items
}

func isDefault(r netlink.Route) bool {
	if r.Dst == nil {
		return true
	}
	ones, _ := r.Dst.Mask.Size()
	return ones == 0
}
