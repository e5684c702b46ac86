package network

import (
	"net"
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

// HasAddress reports whether an interface has the address now, however it is spelt, and even if it is deprecated.
// Loopback and link-local addresses never count, since they do not tell one host from another.
func HasAddress(address string) bool {
	wanted := net.ParseIP(address)
	if !wanted.IsGlobalUnicast() {
		return false
	}
	all, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(all, func(a net.Addr) bool {
		held, isIP := a.(*net.IPNet)
		return isIP && held.IP.Equal(wanted)
	})
}
