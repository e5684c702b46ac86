package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
)

func lookupFailure(name string, err error) cause {
	asked := "the name servers"
	lookup, ok := errors.AsType[*net.DNSError](err)
	if ok && lookup.Server != "" {
		asked = "the name server " + lookup.Server
	}
	if ok && lookup.IsNotFound {
		return cause{"dns-name-unknown", fmt.Sprintf("%s is not known to %s", name, asked),
			"Check the spelling of " + name + ". Add the name to DNS, or put a name server that knows it in /etc/resolv.conf."}
	}
	return cause{"dns-no-answer", fmt.Sprintf("the lookup of %s got no usable answer from %s", name, asked),
		"Check the name servers in /etc/resolv.conf, and that this host can reach them on port 53, over UDP and TCP."}
}

// routeTo returns the kernel's route to an IP address and port, or nil if it has none or cannot be asked.
func routeTo(address string) *Route {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil
	}
	route, err := RouteTo(to.Addr())
	if err != nil {
		return nil
	}
	return &route
}

// by describes a route as the end of a sentence. It is empty for an unknown route and for this host's own addresses.
func by(route *Route) string {
	if route == nil || route.Local {
		return ""
	}
	return " (" + route.String() + ")"
}

func dialFailure(address string, route *Route, err error) cause {
	host, port, _ := net.SplitHostPort(address)
	seen := "TCP to " + address + by(route) + " failed"
	switch {
	// A refusal may come from a container that was really meant, so it is not blamed on the route.
	case route != nil && route.Virtual() && !errors.Is(err, syscall.ECONNREFUSED):
		return cause{"route-into-local-bridge", seen, fmt.Sprintf("The address %s lies in the range of %s, a container network on this host, "+
			"so its packets never leave the host. Move that network to another range, or add a route for %[1]s.", host, route.Interface)}
	// The kernel answers EACCES for a "prohibit" route and EINVAL for a "blackhole" one.
	case route == nil && isAny(err, syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.EACCES, syscall.EINVAL, syscall.EADDRNOTAVAIL):
		return cause{"no-route", "this host has no route to " + host,
			"Add a default route, or a route to that address. \"ip route get " + host + "\" shows what the kernel does with it."}
	case errors.Is(err, syscall.ECONNREFUSED):
		return cause{"tcp-refused", seen,
			fmt.Sprintf("Nothing listens on port %s of %s, or a firewall rejects the port. Check the address and port, and that the service is running.", port, host)}
	case isAny(err, syscall.EHOSTUNREACH, syscall.ENETUNREACH, syscall.EACCES):
		return cause{"host-unreachable", seen,
			fmt.Sprintf("Check that %s and the routers on the way are up. A firewall that rejects TCP port %s, as firewalld does, gives the same answer.", host, port)}
	case isTimeout(err):
		return cause{"tcp-timeout", seen,
			fmt.Sprintf("Packets are dropped without an answer. Allow TCP port %s from this host to %s in each firewall and security group, and check that it is up.", port, host)}
	}
	return cause{"tcp-failed", seen, "This host's own kernel stopped the connection. Check its security policy, and its limits on open files and local ports."}
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}
