package preflight

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/node"
)

// dependency is an address that the host must go on reaching once the cluster's routes and rules are in place.
type dependency struct {
	addr netip.Addr
	what string
	// vital means that the node cannot work without it.
	vital bool
}

func checkClash(ctx context.Context, s *Subject) Result {
	known := s.network()
	likely := known.Or(s.config().Network).Or(node.DefaultRanges())
	return withAddresses(s, func(s *Subject, all []network.Address, used *network.Address) Result {
		result := passed("no address that the host depends on is in the pod and service ranges")
		for _, d := range slices.Concat(ownAddresses(all, used), nameServers(s, likely), wayOut(ctx, s)) {
			if prefix, in := rangeOf(node.Network{Pods: known.Pods}, d.addr); in && d.vital {
				// Only the pod range is sure to break a node. kube-proxy takes an address of the service range only once a service has it.
				return failed(fmt.Sprintf("%s %s is in %s, which the cluster uses for pods", d.addr, d.what, prefix),
					"Move the host to another network, or make a cluster with another cluster-cidr and service-cidr.")
			} else if prefix, in = rangeOf(likely, d.addr); in && result.Status == Pass {
				result = warned(fmt.Sprintf("%s %s is in %s, which the cluster may use for pods or services", d.addr, d.what, prefix),
					"Make sure that the cluster uses other ranges. With an API token, nodegate reads them from Rancher.")
			}
		}
		return result
	})
}

func rangeOf(n node.Network, addr netip.Addr) (netip.Prefix, bool) {
	for _, prefix := range n.Ranges() {
		if prefix.Contains(addr) {
			return prefix, true
		}
	}
	return netip.Prefix{}, false
}

// ownAddresses returns the host's addresses. Only the node's own is vital, since another card may have nothing to do with the cluster.
func ownAddresses(all []network.Address, used *network.Address) (own []dependency) {
	if used != nil {
		own = append(own, dependency{used.Addr, "on " + used.Interface, true})
	}
	for _, a := range all {
		own = append(own, dependency{a.Addr, "on " + a.Interface, false})
	}
	return own
}

// nameServers returns the name servers that pods get. They are vital only if none lies outside the ranges, because some
// sites list the cluster's own DNS service beside their usual servers.
func nameServers(s *Subject, n node.Network) (all []dependency) {
	servers := s.podResolvConf().servers
	hasOther := slices.ContainsFunc(servers, func(addr netip.Addr) bool {
		_, in := rangeOf(n, addr)
		return !in
	})
	for _, server := range servers {
		all = append(all, dependency{server, "(a name server)", !hasOther})
	}
	return all
}

// wayOut returns the default gateways, Rancher or its proxy, the cluster's server, and the gateways to those.
func wayOut(ctx context.Context, s *Subject) (all []dependency) {
	// The check default-route reports a routing table that cannot be read.
	gateways, _ := network.DefaultGateways()
	for _, gateway := range gateways {
		all = append(all, dependency{gateway, "(the default gateway)", true})
	}
	addHost := func(u *url.URL, what string) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		// A name that does not resolve is the business of the server and dns checks.
		addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
		for _, addr := range addrs {
			all = append(all, dependency{addr.Unmap(), what, true})
			if route, err := network.RouteTo(addr); err == nil && route.Gateway.IsValid() {
				all = append(all, dependency{route.Gateway, "(a gateway)", true})
			}
		}
	}
	if proxy := network.ProxyFor(s.Env, s.Server); proxy != nil {
		addHost(proxy, "(the proxy)")
	} else if server, err := url.Parse(s.Server); err == nil && server.Host != "" {
		addHost(server, "(Rancher)")
	}
	if server, err := url.Parse(s.config().Server); err == nil && server.Host != "" && s.Plan != nil {
		addHost(server, "(the cluster's server)")
	}
	return all
}
