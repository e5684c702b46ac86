// Package network finds the links, routes and firewall chains that a cluster's network plugin made.
package network

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Item is one thing that was found. Remove is nil if it has to stay, and Note then says why.
type Item struct {
	Name, Note string
	Remove     func(context.Context) error
}

// Find lists the items in the order to remove them.
func Find(ctx context.Context) ([]Item, error) {
	items, err := Links()
	if err != nil {
		return nil, fmt.Errorf("listing links and routes: %w", err)
	}
	return append(items, findChains(ctx)...), nil
}

var clusterLink = regexp.MustCompile(`^(cni0|flannel(-v6)?\.\d+|flannel-wg(-v6)?|vxlan(-v6)?\.calico|wireguard\.cali|wg-v6\.cali|cali[0-9a-f]{11}|` +
	`cilium_(host|net|vxlan|geneve|wg0)|lxc_health|lxc[0-9a-f]{12}|kube-ipvs0|kube-bridge|nodelocaldns|weave|datapath|vxlan-6784|vethwe-(bridge|datapath))$`)

// Route protocols: Calico's own, and that of the BIRD inside Calico.
const (
	felix = 80
	bird  = unix.RTPROT_BIRD
)

// Links lists the cluster's routes and links. Routes through a link go with it.
func Links() ([]Item, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, err
	}
	routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, err
	}
	byIndex := map[int]netlink.Link{}
	for _, link := range links {
		byIndex[link.Attrs().Index] = link
	}
	name := func(index int) string {
		if link := byIndex[index]; link != nil {
			return link.Attrs().Name
		}
		return ""
	}

	var items []Item
	// An operator may run a BIRD too. Only Calico's sends routes through tunl0.
	calicoBird := slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Protocol == bird && name(r.LinkIndex) == "tunl0" })
	for _, tunnelled := range []bool{false, true} {
		for _, r := range routes {
			viaTunnel := name(r.LinkIndex) == "tunl0"
			ours := r.Protocol == felix || calicoBird && r.Protocol == bird && (viaTunnel || r.Type == unix.RTN_BLACKHOLE)
			// The routes that prove it go last, so that a second run still finds the rest.
			if ours && viaTunnel == tunnelled && !isDefault(r) {
				r.Flags = 0
				items = append(items, Item{Name: "the route to " + r.Dst.String(), Remove: func(context.Context) error { return gone(netlink.RouteDel(&r)) }})
			}
		}
	}

	var masters []Item
	for _, link := range links {
		attrs := link.Attrs()
		item := Item{Name: "the link " + attrs.Name, Remove: func(context.Context) error { return gone(netlink.LinkDel(link)) }}
		if link.Type() == "veth" && name(attrs.MasterIndex) == "cni0" && inUse(byIndex[attrs.MasterIndex], links, routes) == "" {
			items = append(items, item)
		} else if clusterLink.MatchString(attrs.Name) {
			if item.Note = inUse(link, links, routes); item.Note != "" {
				item.Remove = nil
			}
			masters = append(masters, item)
		}
	}
	return append(items, masters...), nil
}

// inUse says why deleting a link could cut the host off, or nothing.
func inUse(link netlink.Link, links []netlink.Link, routes []netlink.Route) string {
	index := link.Attrs().Index
	switch {
	case link.Type() == "device":
		return "it is a network card"
	case slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.LinkIndex == index && isDefault(r) }):
		return "the default route goes through it"
	case slices.ContainsFunc(links, func(l netlink.Link) bool {
		return l.Attrs().MasterIndex == index && slices.Contains([]string{"device", "bond", "vlan"}, l.Type())
	}):
		return "a network card is attached to it"
	}
	return ""
}

func isDefault(r netlink.Route) bool {
	if r.Dst == nil {
		return true
	}
	ones, _ := r.Dst.Mask.Size()
	return ones == 0
}

// gone accepts that something went along with its peer or its link.
func gone(err error) error {
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}
