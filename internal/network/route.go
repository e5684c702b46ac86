package network

import (
	"fmt"
	"net/netip"
	"regexp"
)

// Route is the way that the kernel sends packets to one address.
type Route struct {
	Interface string
	// Source is this host's address on the route. Gateway is not valid if the destination is on the same link.
	Source, Gateway netip.Addr
	// MTU is the route's own MTU if it has one, and otherwise the interface's, which is LinkMTU.
	MTU, LinkMTU int
	// Local means that the destination is this host itself.
	Local bool
}

// containerBridge matches the bridges of Docker, Podman and CNI. Docker names a user's network after 12 digits of its id.
var containerBridge = regexp.MustCompile(`^(docker\d+|docker_gwbridge|br-[0-9a-f]{12}|cni\d+|(cni-)?podman\d+)$`)

// Virtual reports whether the route ends on a network that Docker or a cluster made on this host.
// A route with a gateway leads further, whatever its interface is called.
func (r Route) Virtual() bool {
	return !r.Gateway.IsValid() && containerBridge.MatchString(r.Interface)
}

// String gives the route in the words of "ip route".
func (r Route) String() string {
	text := fmt.Sprintf("dev %s src %s mtu %d", r.Interface, r.Source, r.MTU)
	if r.Gateway.IsValid() {
		return fmt.Sprintf("via %s %s", r.Gateway, text)
	}
	return text
}
