package network

import (
	"net/netip"
	"regexp"
	"slices"
)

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

// HasAddress reports whether an interface has the address.
func HasAddress(address string) bool {
	all, _ := Addresses()
	return slices.ContainsFunc(all, func(a Address) bool { return a.Addr.String() == address })
}
