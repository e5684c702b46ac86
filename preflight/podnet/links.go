package podnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/inventory"
)

const ipvsLink = "kube-ipvs0"

// clusterLinks lists the links that clusters make. Where a name could be anyone's, the link's type must match too.
var clusterLinks = []struct {
	name     *regexp.Regexp
	linkType string
	plugin   inventory.Plugin
}{
	{name: exactly(`cni0`), linkType: "bridge", plugin: inventory.Flannel},
	{name: exactly(`flannel(-v6)?\.\d+`), linkType: "vxlan", plugin: inventory.Flannel},
	{name: exactly(`flannel-wg(-v6)?`), plugin: inventory.Flannel},
	{name: exactly(`vxlan(-v6)?\.calico|wireguard\.cali|wg-v6\.cali`), plugin: inventory.Calico},
	{name: exactly(`cali[0-9a-f]{11}`), linkType: "veth", plugin: inventory.Calico},
	{name: exactly(`cilium_(host|net|vxlan|geneve|wg0)|lxc_health`), plugin: inventory.Cilium},
	{name: exactly(`lxc[0-9a-f]{12}`), linkType: "veth", plugin: inventory.Cilium},
	{name: exactly(`weave`), linkType: "bridge", plugin: inventory.Weave},
	{name: exactly(`datapath`), linkType: "openvswitch", plugin: inventory.Weave},
	{name: exactly(`vxlan-6784|vethwe-(bridge|datapath)`), plugin: inventory.Weave},
	{name: exactly(`kube-bridge`), linkType: "bridge"},
	{name: exactly(ipvsLink + `|nodelocaldns`)},
}

func exactly(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)$`) }

// clusterLink reports whether a link has the name and type of a cluster's, and which plugin makes it.
func clusterLink(link netlink.Link) (inventory.Plugin, bool) {
	for _, known := range clusterLinks {
		if known.name.MatchString(link.Attrs().Name) && (known.linkType == "" || known.linkType == link.Type()) {
			return known.plugin, true
		}
	}
	return "", false
}

// linkTable is the host's links, with their routes and addresses.
type linkTable struct {
	links     []netlink.Link
	byIndex   map[int]netlink.Link
	routes    []netlink.Route
	addresses map[int][]netip.Addr
}

// readLinks asks again if links, routes or addresses change while the kernel lists them, as they do under a live kubelet.
func readLinks() (*linkTable, error) { return network.WholeDump(readLinksOnce) }

func readLinksOnce() (*linkTable, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, err
	}
	routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, err
	}
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, err
	}
	t := &linkTable{links: links, routes: routes, byIndex: map[int]netlink.Link{}, addresses: map[int][]netip.Addr{}}
	for _, link := range links {
		t.byIndex[link.Attrs().Index] = link
	}
	for _, address := range addresses {
		t.addresses[address.LinkIndex] = append(t.addresses[address.LinkIndex], toAddr(address.IP))
	}
	return t, nil
}

func toAddr(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

func (t *linkTable) nameOf(index int) string {
	if link := t.byIndex[index]; link != nil {
		return link.Attrs().Name
	}
	return ""
}

func (t *linkTable) byName(name string) netlink.Link {
	if i := slices.IndexFunc(t.links, func(l netlink.Link) bool { return l.Attrs().Name == name }); i >= 0 {
		return t.links[i]
	}
	return nil
}

// linkItems lists the cluster's links, each bridge after its veths. A link's routes and addresses go with it.
func (t *linkTable) linkItems(users inventory.NetworkUsers) (items []Item) {
	peers := namespaceUsers(users)
	for _, link := range t.links {
		plugin, ok := clusterLink(link)
		if !ok {
			continue
		}
		reason := users.Plugins[plugin]
		if reason == "" {
			reason = t.otherUse(link, users, peers)
		}
		for _, port := range t.links {
			_, listed := clusterLink(port)
			if reason == "" && !listed && port.Attrs().MasterIndex == link.Attrs().Index {
				items = append(items, linkItem(port))
			}
		}
		items = append(items, linkItem(link).keptFor(reason))
	}
	return items
}

func linkItem(link netlink.Link) Item {
	return Item{Name: "the link " + link.Attrs().Name, Remove: func(context.Context) error { return ignoreGone(netlink.LinkDel(link)) }}
}

// otherUse says how something outside the cluster depends on a link, or returns "".
func (t *linkTable) otherUse(link netlink.Link, users inventory.NetworkUsers, peers peerUsers) string {
	attrs := link.Attrs()
	if slices.Contains([]string{"device", "bond", "vlan"}, link.Type()) {
		return "it is a network card"
	}
	if slices.ContainsFunc(t.routes, func(r netlink.Route) bool { return r.LinkIndex == attrs.Index && isDefault(r) }) {
		return "the default route goes through it"
	}
	if master := t.byIndex[attrs.MasterIndex]; master != nil {
		if _, ours := clusterLink(master); !ours {
			return "it is a port of " + master.Attrs().Name
		}
	}
	if who := peers.of(link); who != "" {
		return "it leads to " + who
	}
	for _, other := range t.links {
		if _, ours := clusterLink(other); ours {
			continue
		}
		if other.Attrs().MasterIndex == attrs.Index {
			if reason := t.foreignPort(other, peers); reason != "" {
				return reason
			}
		}
		// A veth's "parent" is its peer. The index of a parent in another namespace means nothing here.
		if other.Attrs().ParentIndex == attrs.Index && other.Type() != "veth" && other.Attrs().NetNsID < 0 {
			return "the link " + other.Attrs().Name + " is built on it"
		}
	}
	return t.otherNetwork(link, users.Bridges)
}

// foreignPort says why a bridge's port is not a pod's, or returns "".
func (t *linkTable) foreignPort(port netlink.Link, peers peerUsers) string {
	attrs := port.Attrs()
	if port.Type() != "veth" {
		return fmt.Sprintf("its port %s is not a pod's (type %s)", attrs.Name, port.Type())
	}
	if who := peers.of(port); who != "" {
		return "its port " + attrs.Name + " leads to " + who
	}
	// A pod's end of the pair is in the pod's namespace. An end that is on the host and in use there is an operator's.
	if peer := t.byIndex[attrs.ParentIndex]; peer != nil && attrs.NetNsID < 0 {
		if peer.Attrs().MasterIndex != 0 || slices.ContainsFunc(t.addresses[attrs.ParentIndex], netip.Addr.IsGlobalUnicast) {
			return "its port " + attrs.Name + " leads to the host's link " + peer.Attrs().Name
		}
	}
	return ""
}

// otherNetwork says which other CNI network a bridge belongs to, or returns "". containerd, CRI-O and old Podman
// all ship a config for cni0, so a config counts only if the bridge has an address from its subnet.
func (t *linkTable) otherNetwork(bridge netlink.Link, configs []inventory.BridgeUser) string {
	for _, config := range configs {
		for _, subnet := range config.Subnets {
			if config.Bridge == bridge.Attrs().Name && slices.ContainsFunc(t.addresses[bridge.Attrs().Index], subnet.Contains) {
				return "it belongs to the network in " + config.File
			}
		}
	}
	return ""
}

// peerUsers says who outside the cluster is at the far end of a veth pair.
type peerUsers struct {
	// byID is keyed by the ID that the host's namespace has for the other namespace.
	byID map[int]string
	// unknown is set if byID may be incomplete, and says why.
	unknown string
}

// namespaceUsers must be called after the links were listed, because listing them is what makes the kernel assign the IDs.
func namespaceUsers(users inventory.NetworkUsers) peerUsers {
	peers := peerUsers{byID: map[int]string{}, unknown: users.Unknown}
	for _, user := range users.Namespaces {
		id, err := namespaceID(user.File)
		switch {
		case err == nil:
			peers.byID[id] = user.Who
		case !errors.Is(err, os.ErrNotExist) && !errors.Is(err, unix.EINVAL):
			// Those two errors mean that the process has ended, or that the file is not a namespace.
			peers.unknown = fmt.Sprintf("cannot tell whether %s uses it: %v", user.Who, err)
		}
	}
	return peers
}

func namespaceID(file string) (int, error) {
	namespace, err := os.Open(file)
	if err != nil {
		return 0, err
	}
	defer namespace.Close()
	return netlink.GetNetNsIdByFd(int(namespace.Fd()))
}

func (p peerUsers) of(link netlink.Link) string {
	id := link.Attrs().NetNsID
	switch {
	case link.Type() != "veth" || id < 0:
		return ""
	case p.byID[id] == "" && p.unknown != "":
		return "a namespace whose users are unknown (" + p.unknown + ")"
	}
	return p.byID[id]
}

// ignoreGone accepts that a link or route has already gone along with its peer or its link.
func ignoreGone(err error) error {
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}
