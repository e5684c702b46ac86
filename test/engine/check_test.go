package engine

import (
	"net"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// finds runs check and looks for one line of it.
func (h *host) finds(pattern string, args ...string) {
	h.t.Helper()
	if r := h.start(append([]string{"check", "--all"}, args...)...).Wait(); !regexp.MustCompile("(?m)^" + pattern).MatchString(r.Stdout) {
		h.t.Fatalf("no %q in %s", pattern, r)
	}
}

func TestChecksOnARealHost(t *testing.T) {
	h := newHost(t, "node")
	h.finds(`pass +address +the address is ` + h.address)
	h.finds(`fail +address .*internal address`, "--internal-address", "203.0.113.9")
	h.sh("ip link add eth1 type veth peer name eth1p; ip link set eth1 up; ip addr add 10.43.0.9/24 dev eth1 valid_lft 3600 preferred_lft 3600")
	h.finds(`warn +address +the default route gives .* 10.43.0.9 on eth1`)
	h.finds(`warn +address-dhcp +10.43.0.9`, "--address", "eth1")
	h.finds(`warn +address-clash +10.43.0.9`)

	h.sh("setsid " + standIn + " hyperkube </dev/null >/dev/null 2>&1 &")
	kit.Eventually(t, "the kubelet's port to be taken", func() bool { return h.sh("ss -Hltn sport = :10248") != "" })
	h.finds(`fail +ports +tcp/10248, for the kubelet, is held by standin \(pid \d+\)`)
	h.sh("mkdir /var/lib/rancher; mount -t tmpfs -o ro tmpfs /var/lib/rancher")
	h.finds(`fail +writable +/var/lib/rancher`)
}

func TestFixes(t *testing.T) {
	cluster, h := newServer(t, sim.Options{}).NewCluster(), newHost(t, "node")
	const forward = "/proc/sys/net/ipv4/ip_forward"
	for _, args := range [][]string{{"check", "--fix"}, {"join", "--roles", "all", "--command", commandOf(cluster)}} {
		h.sh("rm -f /etc/sysctl.d/90-nodegate.conf; echo 0 >" + forward)
		h.finds(`warn +sysctls +off: net.ipv4.ip_forward`)
		h.run(3, "join", "--roles", "all", "--command", commandOf(cluster), "--node-name", "localhost")
		if h.sh("cat "+forward) != "0\n" {
			t.Fatal("a run that failed, or only looked, applied a fix")
		}
		kit.Contains(t, h.run(0, args...).Stdout, "applied net.ipv4.ip_forward = 1")
		kit.Contains(t, h.sh("cat "+forward+" /etc/sysctl.d/90-nodegate.conf"), "1\nnet.ipv4.ip_forward = 1")
	}
}

// serveDNS knows one name, as the address of the gateway, and has a wildcard record below wild.test.
func serveDNS(t *testing.T, known string) {
	conn, err := net.ListenPacket("udp", gateway+":53")
	kit.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		buffer := make([]byte, 1500)
		for n, from, err := conn.ReadFrom(buffer); err == nil; n, from, err = conn.ReadFrom(buffer) {
			var m dnsmessage.Message
			if m.Unpack(buffer[:n]) != nil {
				continue
			}
			m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
			if q := m.Questions[0]; (q.Name.String() == known+"." || strings.HasSuffix(q.Name.String(), ".wild.test.")) && q.Type == dnsmessage.TypeA {
				address := [4]byte(net.ParseIP(gateway).To4())
				if q.Name.String() != known+"." {
					address[3] = 99
				}
				m.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: address},
				}}
			}
			answer, _ := m.Pack()
			_, _ = conn.WriteTo(answer, from)
		}
	}()
}

func TestDNSAsPodsSeeIt(t *testing.T) {
	cluster, h := newServer(t, sim.Options{}).NewCluster(), newHost(t, "node")
	serveDNS(t, "rancher.example.test")
	at := func(name string) string { return "--command=" + strings.Replace(commandOf(cluster), gateway, name, 1) }
	h.finds(`pass +dns +pods resolve`, at("rancher.example.test"))
	h.sh("echo search wild.test >>/run/resolv.conf")
	h.finds(`warn +dns .*the search domain wild.test answers for it`, at("rancher.example.test"))
	h.sh("sed -i /search/d /run/resolv.conf")
	kit.Write(t, h.path("/etc/hosts"), gateway+" only-here.example.test\n"+h.address+" rancher.example.test\n")
	h.finds(`warn +dns .*does not know only-here`, at("only-here.example.test"))
	h.finds(`warn +dns .* in /etc/hosts, and `+gateway+` for pods`, at("rancher.example.test"))
	h.sh("echo nameserver 127.0.0.53 >/run/resolv.conf")
	h.finds(`warn +dns .*no name server that pods can reach`, at("only-here.example.test"))
}

func BenchmarkCheck(b *testing.B) {
	cluster, h := newServer(b, sim.Options{}).NewCluster(), newHost(b, "node")
	for b.Loop() {
		h.expect(0, fleet.Launch(h.command(nodegate, "check", "--roles", "worker", "--command", commandOf(cluster))).Wait())
	}
}

func TestChecksOfRKE2OnARealHost(t *testing.T) {
	h := newHost(t, "node")
	rke2 := []string{"--kubernetes-version", "v1.32.5+rke2r1"}
	h.finds(`(pass|warn) +etcd-disk +fdatasync`, rke2...)
	h.sh("ip link add eth1 type veth peer name eth1p; ip link set eth1 up; ip addr add 198.51.100.10/24 dev eth1")
	h.finds(`warn +address +nodes will use the default route's .*\n.*internalAddress`, append(rke2, "--address", "eth1")...)
	h.finds(`pass +address +the address is 198.51.100.10`, append(rke2, "--internal-address", "eth1")...)

	h.sh("iptables -A INPUT -p tcp --dport 22 -j ACCEPT; iptables -A FORWARD -j REJECT")
	h.finds(`warn +firewall .*-A FORWARD -j REJECT`, rke2...)
	h.sh("mkdir -p /opt/l /opt/u /opt/w /var/lib/rancher; mount -t tmpfs t /opt; mkdir /opt/l /opt/u /opt/w; " +
		"mount -t overlay -o lowerdir=/opt/l,upperdir=/opt/u,workdir=/opt/w o /var/lib/rancher")
	h.finds(`warn +snapshotter .*an overlay`, rke2...)
	h.sh("ip route del default")
	h.finds(`fail +default-route`, rke2...)
	h.finds(`warn +default-route`, append(rke2, "--internal-address", "eth1")...)
}

func TestSiteChecks(t *testing.T) {
	h := newHost(t, "node")
	h.sh(`mkdir -p /etc/nodegate/checks.d; cd /etc/nodegate/checks.d
		script() { printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod 755 "$1"; }
		script 10_Good.sh 'echo "$CHECK_ROLES, token: [$NODEGATE_API_TOKEN]"'
		script warns 'echo nearly; exit 10'
		script fails 'echo no backup agent; echo Install it.; exit 1'
		script open 'touch /run/ran'; chmod 777 open
		script old~ 'exit 1'`)
	h.finds(`pass +site-10-good +worker, token: \[\]`, "--roles", "worker")
	h.finds(`warn +site-warns +nearly`)
	h.finds(`fail +site-fails +no backup agent\n +Install it.`)
	h.finds(`warn +site-fails .*ignored`, "--ignore-check", "site-fails")
	h.finds(`fail +site-open .*other than root`)
	h.sh("test ! -e /run/ran; rm /etc/nodegate/checks.d/fails /etc/nodegate/checks.d/open")
	h.run(0, "check")
}
