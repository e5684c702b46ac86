package podnet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"

	"github.com/cloudflare/ipvs"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// findIPVS lists the virtual services that kube-proxy made. Those of keepalived or any other load balancer stay.
func findIPVS(links *linkTable, sets []netlink.IPSetResult) (items []Item) {
	// Asking the kernel about IPVS would load its module, and a kernel without the module has no services.
	if _, err := os.Stat("/proc/net/ip_vs"); err != nil {
		return nil
	}
	var services []ipvs.ServiceExtended
	err := withIPVS(func(client ipvs.Client) (err error) {
		services, err = client.Services()
		return err
	})
	// The library reports an empty list as ErrNotExist.
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return []Item{{Name: "any IPVS services of the cluster", Note: "they cannot be listed, and a reboot clears them: " + err.Error()}}
	}
	proxy := newProxyRecord(links, sets)
	for _, service := range services {
		if !proxy.made(service.Service) {
			continue
		}
		items = append(items, Item{
			Name: fmt.Sprintf("the IPVS service %s %s", service.Protocol, netip.AddrPortFrom(service.Address, service.Port)),
			Remove: func(context.Context) error {
				return ignoreGone(withIPVS(func(client ipvs.Client) error { return client.RemoveService(service.Service) }))
			},
		})
	}
	return items
}

func withIPVS(do func(ipvs.Client) error) error {
	client, err := ipvs.New()
	if err != nil {
		return err
	}
	if closer, ok := client.(io.Closer); ok {
		defer closer.Close()
	}
	return do(client)
}

// endpoint is where a virtual service listens. A node port has no address, since it listens on every address of the host.
type endpoint struct {
	address  netip.Addr
	protocol uint8
	port     uint16
}

// proxyRecord is what kube-proxy has noted in the kernel about its services. IPVS itself records no owner.
type proxyRecord struct {
	// serviceAddresses are on kube-ipvs0, where kube-proxy puts the address of every Service. hostAddresses are on other links.
	serviceAddresses, hostAddresses map[netip.Addr]bool
	// endpoints come from kube-proxy's ipsets.
	endpoints map[endpoint]bool
}

func newProxyRecord(links *linkTable, sets []netlink.IPSetResult) proxyRecord {
	r := proxyRecord{serviceAddresses: map[netip.Addr]bool{}, hostAddresses: map[netip.Addr]bool{}, endpoints: map[endpoint]bool{}}
	for index, addresses := range links.addresses {
		for _, address := range addresses {
			if links.nameOf(index) == ipvsLink {
				r.serviceAddresses[address] = true
			} else {
				r.hostAddresses[address] = true
			}
		}
	}
	for _, set := range sets {
		name := kubeProxySet(set.SetName)
		for _, entry := range set.Entries {
			switch {
			case entry.Port == nil || name == "" || name == "LOOP-BACK":
			case entry.Protocol != nil:
				r.endpoints[endpoint{address: toAddr(entry.IP), protocol: *entry.Protocol, port: *entry.Port}] = true
			case strings.HasSuffix(name, "-TCP"):
				r.endpoints[endpoint{protocol: unix.IPPROTO_TCP, port: *entry.Port}] = true
			case strings.HasSuffix(name, "-UDP"):
				r.endpoints[endpoint{protocol: unix.IPPROTO_UDP, port: *entry.Port}] = true
			}
		}
	}
	return r
}

// made reports whether kube-proxy made a service. An external IP can also be one of the host's own addresses, on which
// others may have services. So an address alone decides only if it is on kube-ipvs0 and on no other link.
func (r proxyRecord) made(s ipvs.Service) bool {
	protocol := uint8(s.Protocol)
	switch {
	case s.FWMark != 0:
		return false
	case r.endpoints[endpoint{address: s.Address, protocol: protocol, port: s.Port}]:
		return true
	case r.hostAddresses[s.Address]:
		return r.endpoints[endpoint{protocol: protocol, port: s.Port}]
	}
	return r.serviceAddresses[s.Address]
}
