package preflight

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"time"

	"github.com/nodegate/nodegate/internal/netinfo"
	"github.com/nodegate/nodegate/internal/proxyenv"
)

// defaultRanges are Rancher's default ranges for pods and services.
var defaultRanges = []string{"10.42.0.0/16", "10.43.0.0/16"}

// dependency is an address that the host must go on reaching once the cluster's routes and rules are in place.
type dependency struct {
	addr netip.Addr
	what string
}

func checkClash(ctx context.Context, s *Subject) Result {
	ranges, kind := s.config().Ranges, "a range of the cluster's"
	if len(ranges) == 0 {
		ranges, kind = defaultRanges, "a default range for"
	}
	return s.withAddresses(func(all []netinfo.Address, _ *netinfo.Address) Result {
		for _, d := range s.dependencies(ctx, all) {
			for _, text := range ranges {
				if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Contains(d.addr) {
					return warned(fmt.Sprintf("%s %s is in %s, %s pods and services", d.addr, d.what, prefix, kind), "Make sure that the cluster uses other ranges.")
				}
			}
		}
		return passed("no address that the host depends on is in the pod and service ranges")
	})
}

func (s *Subject) dependencies(ctx context.Context, own []netinfo.Address) (all []dependency) {
	for _, a := range own {
		all = append(all, dependency{a.Addr, "on " + a.Interface})
	}
	for _, file := range resolvFiles {
		for _, server := range s.readResolvConf(file).servers {
			all = append(all, dependency{server, "(a name server)"})
		}
	}
	addHost := func(u *url.URL, what string) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		// A name that does not resolve is the business of the server and dns checks.
		addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
		for _, addr := range addrs {
			all = append(all, dependency{addr.Unmap(), what})
			if route, err := netinfo.RouteTo(addr); err == nil && route.Gateway.IsValid() {
				all = append(all, dependency{route.Gateway, "(a gateway)"})
			}
		}
	}
	if proxy := proxyenv.For(s.Env, s.Server); proxy != nil {
		addHost(proxy, "(the proxy)")
	} else if server, err := url.Parse(s.Server); err == nil && server.Host != "" {
		addHost(server, "(Rancher)")
	}
	if server, err := url.Parse(s.config().Server); err == nil && server.Host != "" {
		addHost(server, "(the cluster's server)")
	}
	return all
}
