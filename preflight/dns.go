package preflight

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/network"
)

// resolvFiles lists the files from which pods may get their name servers.
var resolvFiles = []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"}

// resolvConf is what a resolv.conf says.
type resolvConf struct {
	file    string
	servers []netip.Addr
	search  []string
}

func readResolvConf(root hostfs.Root, file string) resolvConf {
	conf := resolvConf{file: file}
	for line := range strings.Lines(root.Text(file)) {
		fields := strings.Fields(line)
		if len(fields) > 1 && fields[0] == "search" {
			conf.search = slices.DeleteFunc(fields[1:], func(domain string) bool { return domain == "." })
		} else if len(fields) > 1 && fields[0] == "nameserver" {
			if addr, err := netip.ParseAddr(fields[1]); err == nil {
				conf.servers = append(conf.servers, addr)
			}
		}
	}
	return conf
}

// instanceDNS is the name server of several clouds. It is the one link-local address that RKE2 and K3s accept.
var instanceDNS = netip.MustParseAddr("169.254.169.254")

// podResolvConf returns the file that pods end up with. It has no servers if there is no usable one.
//
// RKE2 and K3s take the first file in which every name server is one that pods can reach, and otherwise write one that
// names 8.8.8.8 (k3s-io/k3s, pkg/agent/config/config.go). On RKE1, Docker leaves out the servers on loopback.
func (s *Subject) podResolvConf() resolvConf {
	if chosen := s.config().ResolvConf; chosen != "" {
		return readResolvConf(s.Root, chosen)
	}
	unusable := func(addr netip.Addr) bool { return !addr.IsGlobalUnicast() && addr != instanceDNS }
	for _, file := range resolvFiles {
		conf := readResolvConf(s.Root, file)
		if s.RKE1 {
			conf.servers = slices.DeleteFunc(conf.servers, netip.Addr.IsLoopback)
		}
		if len(conf.servers) > 0 && (s.RKE1 || !slices.ContainsFunc(conf.servers, unusable)) {
			return conf
		}
	}
	return resolvConf{}
}

// The kubelet gives pods at most this many name servers, and drops the rest.
const maxNameServers = 3

func checkResolvConf(_ context.Context, s *Subject) Result {
	if !s.Root.Live() {
		return unproven(notLive)
	}
	const remedy = "Put name servers that pods can reach in /etc/resolv.conf, and none on loopback."
	conf, chosen := s.podResolvConf(), s.config().ResolvConf
	switch {
	case s.RKE1 && !s.Root.Exists(resolvFiles[0]):
		return failed("there is no /etc/resolv.conf, without which no pod starts", remedy)
	case chosen != "" && !s.Root.Exists(chosen) && (s.Plan == nil || s.Plan.Files[chosen] == ""):
		return failedIf(s.Plan != nil, "the setting resolv-conf names "+chosen+", which is missing, so no pod starts", "Create that file.")
	case len(conf.servers) == 0 && !s.RKE1 && chosen == "":
		return warned("/etc/resolv.conf is missing or has a name server that pods cannot reach, so pods will use 8.8.8.8", remedy)
	case len(conf.servers) > maxNameServers:
		return warned(fmt.Sprintf("%s has %d name servers, and pods get only the first three", conf.file, len(conf.servers)), "Put the ones that matter first.")
	case len(conf.servers) == 0:
		return warned("no file on the host gives pods a name server", remedy)
	}
	return passed("pods get their name servers from %s", conf.file)
}

func checkDNS(ctx context.Context, s *Subject) Result {
	server, err := url.Parse(s.Server)
	if s.Server == "" || err != nil {
		return skipped("no server is given")
	}
	name := server.Hostname()
	addr, notIP := netip.ParseAddr(name)
	switch {
	case name == "localhost" || notIP == nil && addr.IsLoopback():
		return warned("the server is "+name+", which in a pod is the pod itself", "Set Rancher's server-url to an address that pods can reach.")
	case notIP == nil:
		return passed("the server is given by its address")
	case network.ProxyFor(s.Env, s.Server) != nil:
		return passed("the proxy resolves %s", name)
	case !s.Root.Live():
		return unproven(notLive)
	}
	const remedy = "Put the name in DNS. Pods see neither /etc/hosts nor a resolver on loopback."
	conf := s.podResolvConf()
	if len(conf.servers) == 0 {
		return warned("the host has no name server that pods can reach", remedy)
	}
	servers := conf.servers[:min(len(conf.servers), maxNameServers)]
	found, err := query(ctx, servers, name+".")
	if err != nil {
		return unproven(fmt.Sprintf("the name servers do not answer: %v", err))
	}
	// Pods have ndots:5, so for nearly every name they try the search domains first.
	for _, domain := range conf.search {
		searched, _ := query(ctx, servers, name+"."+strings.TrimSuffix(domain, ".")+".")
		if len(searched) == 0 {
			continue
		}
		if len(found) > 0 && !slices.Contains(found, searched[0]) && strings.Count(name, ".") < 5 {
			return warned(fmt.Sprintf("pods will resolve %s to %s and not %s, because the search domain %s answers for it", name, searched[0], found[0], domain),
				"Remove the wildcard record, or take that domain out of the search line of "+conf.file+".")
		}
		found = searched
		break
	}
	if len(found) == 0 {
		return warned(fmt.Sprintf("the name server %s does not know %s, so Rancher's agents in pods will not find it", servers[0], name), remedy)
	}
	for line := range strings.Lines(s.Root.Text("/etc/hosts")) {
		line, _, _ = strings.Cut(line, "#")
		if fields := strings.Fields(line); slices.Contains(fields, name) && !slices.Contains(found, fields[0]) {
			return warned(fmt.Sprintf("%s is %s in /etc/hosts, and %s for pods", name, fields[0], found[0]), remedy)
		}
	}
	return passed("pods resolve %s to %s", name, found[0])
}

// query asks the name servers directly. The standard resolver would look in /etc/hosts first.
func query(ctx context.Context, servers []netip.Addr, name string) (found []string, err error) {
	for _, server := range servers {
		for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA} {
			if found, err = ask(ctx, netip.AddrPortFrom(server, 53), name, kind); err != nil || len(found) > 0 {
				break
			}
		}
		if err == nil {
			break
		}
	}
	return found, err
}

func ask(ctx context.Context, server netip.AddrPort, name string, kind uint16) (found []string, err error) {
	client := dns.Client{Timeout: 2 * time.Second, UDPSize: 1500}
	reply, _, err := client.ExchangeContext(ctx, new(dns.Msg).SetQuestion(name, kind), server.String())
	if err != nil {
		return nil, err
	}
	if reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
		return nil, errors.New(server.Addr().String() + " gave no usable answer")
	}
	for _, record := range reply.Answer {
		if record.Header().Rrtype == kind {
			found = append(found, dns.Field(record, 1))
		}
	}
	return found, nil
}
