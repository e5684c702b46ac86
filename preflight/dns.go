package preflight

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/nodegate/nodegate/internal/proxyenv"
)

// podResolvers gives the name servers and search domains that pods end up with. They cannot reach the host's loopback.
func (s *Subject) podResolvers() (servers []netip.Addr, search []string) {
	for _, file := range []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"} {
		for line := range strings.Lines(s.Root.Text(file)) {
			fields := strings.Fields(line)
			if len(fields) > 1 && fields[0] == "search" {
				search = fields[1:]
			} else if len(fields) > 1 && fields[0] == "nameserver" {
				if addr, err := netip.ParseAddr(fields[1]); err == nil && !addr.IsLoopback() {
					servers = append(servers, addr)
				}
			}
		}
		if len(servers) > 0 {
			break
		}
	}
	return servers, search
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
	case proxyenv.For(s.Env, s.Server) != nil:
		return passed("the proxy resolves %s", name)
	case !s.Root.Live():
		return unproven(notLive)
	}
	const remedy = "Put the name in DNS. Pods see neither /etc/hosts nor a resolver on loopback."
	servers, search := s.podResolvers()
	if len(servers) == 0 {
		return warned("the host has no name server that pods can reach", remedy)
	}
	var found []string
	for _, domain := range append([]string{""}, search...) {
		if found, err = query(ctx, servers, strings.TrimSuffix(name+"."+domain, ".")+"."); err != nil {
			return unproven(fmt.Sprintf("the name servers do not answer: %v", err))
		}
		if len(found) > 0 {
			break
		}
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
		for _, kind := range []dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeAAAA} {
			if found, err = ask(ctx, server, name, kind); err != nil || len(found) > 0 {
				break
			}
		}
		if err == nil {
			break
		}
	}
	return found, err
}

func ask(ctx context.Context, server netip.Addr, name string, kind dnsmessage.Type) (found []string, err error) {
	wire, err := dnsmessage.NewName(name)
	if err != nil {
		return nil, err
	}
	id := uint16(rand.Uint32())
	m := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: id, RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: wire, Type: kind, Class: dnsmessage.ClassINET}},
	}
	question, err := m.Pack()
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "udp", netip.AddrPortFrom(server, 53).String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
	if _, err := conn.Write(question); err != nil {
		return nil, err
	}
	buffer := make([]byte, 1500)
	n, err := conn.Read(buffer)
	if err != nil {
		return nil, err
	}
	if m.Unpack(buffer[:n]) != nil || m.ID != id || m.RCode != dnsmessage.RCodeSuccess && m.RCode != dnsmessage.RCodeNameError {
		return nil, errors.New(server.String() + " gave no usable answer")
	}
	for _, answer := range m.Answers {
		switch body := answer.Body.(type) {
		case *dnsmessage.AResource:
			found = append(found, netip.AddrFrom4(body.A).String())
		case *dnsmessage.AAAAResource:
			found = append(found, netip.AddrFrom16(body.AAAA).String())
		}
	}
	return found, nil
}
