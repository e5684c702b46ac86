package netcheck

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

var threeHosts = []string{a + "=etcd,controlplane", b + "=etcd,controlplane", c + "=worker"}

const canal = "--cni=canal"

func with(args []string, more ...string) []string { return slices.Concat(args, more) }

func TestNetcheck(t *testing.T) {
	l := newLab(t)
	// The router drops the supervisor's port to one server, and the pod network in one direction only. It cannot forward
	// more than 1400 bytes to the worker, and its ICMP message about that is filtered. One server rejects etcd's peer port.
	l.sh(router, fmt.Sprintf(`iptables -A FORWARD -d %[1]s -p tcp --dport 9345 -j DROP
		iptables -A FORWARD -s %[3]s -d %[2]s -p udp -j DROP
		ip route add %[3]s/32 dev to3 mtu 1400; iptables -A OUTPUT -p icmp -j DROP`, a, b, c))
	l.sh(b, "iptables -A INPUT -p tcp --dport 2380 -j REJECT --reject-with tcp-reset")
	// These rules only count packets.
	for _, host := range []string{a, b, c} {
		l.sh(host, fmt.Sprintf("iptables -N elsewhere; iptables -A OUTPUT -d %s,%s,%s -j ACCEPT; iptables -A OUTPUT -j elsewhere", a, b, c))
	}

	first, second := l.start(a, with(threeHosts, canal)...), l.start(b, canal, threeHosts[2], threeHosts[1], threeHosts[0])
	// A host that starts late must not be taken for a blocked one.
	kit.Eventually(t, "the servers to wait for the worker", func() bool { return strings.Contains(first.Log(), "started on "+c) })
	text := l.start(c, with(threeHosts, canal, "-o", "text")...).Wait()

	for _, p := range []*fleet.Process{first, second} {
		r := l.report(p, 3)
		wantGaps(t, r,
			"netcheck-port-blocked "+b+","+c+">"+a+" 9345/tcp",
			"netcheck-port-blocked "+a+">"+b+" 2380/tcp",
			"netcheck-port-blocked "+c+">"+b+" 8472/udp",
			"netcheck-mtu-hole "+a+","+b+">"+c)
		wantPath(t, r, a, b, "2379/tcp open, 2380/tcp refused, 6443/tcp open, 8472/udp open, 9345/tcp open, 10250/tcp open; MTU 1500")
		wantPath(t, r, c, a, "6443/tcp open, 8472/udp open, 9345/tcp dropped, 10250/tcp open; MTU 1500")
		// The answers to these UDP probes are dropped too, but a tunnel in this direction would work.
		wantPath(t, r, b, c, "8472/udp open, 10250/tcp open; MTU 1400")
	}
	kit.Contains(t, regexp.MustCompile(" +").ReplaceAllString(text.Stdout, " "),
		`FROM \ TO `+a+" "+b+" "+c,
		a+" - BLOCKED 2380/tcp, MTU 1500 open, MTU HOLE above 1400",
		"Allow TCP port 9345 from "+b+", "+c+" to "+a+".", "Allow UDP port 8472 from "+c+" to "+b+".", "interfaces to 1400")
	if text.Code != 3 {
		t.Errorf("the worker exits %d", text.Code)
	}
	for _, host := range []string{a, b, c} {
		kit.Contains(t, l.sh(host, "iptables -v -S OUTPUT"), "-c 0 0 -j elsewhere")
	}
}

func TestNetcheckPassesOnAnOpenIPv6Network(t *testing.T) {
	l := newLab(t)
	// The path to one host is narrower, and the router says so, which is no hole.
	l.sh(router, "ip link set to2 mtu 1400")
	args := []string{"fd00:1::2", "fd00:2::2=worker", "--distribution", "k3s", "--wireguard", "--port", "30000/udp"}
	l.sh(b, "ip link set eth0 mtu 1400")
	server, worker := l.start(a, args...), l.start(b, args...)
	r := l.report(server, 0)
	l.report(worker, 0)
	wantPath(t, r, "fd00:2::2", "fd00:1::2", "6443/tcp open, 10250/tcp open, 30000/udp open, 51820/udp open; MTU 1400")
	wantPath(t, r, "fd00:1::2", "fd00:2::2", "10250/tcp open, 30000/udp open, 51820/udp open; MTU 1400")
	kit.Contains(t, strings.Join(r.Notes, "\n"), "carries 1400 bytes and this host's interface 1500")
}

func TestNetcheckTellsABlockedPairThroughAThirdHost(t *testing.T) {
	l := newLab(t)
	l.sh(router, "iptables -A FORWARD -i to2 -o to3 -j DROP; iptables -A FORWARD -i to3 -o to2 -j DROP")
	args := []string{a, b + "=worker", c + "=worker", canal}
	server, left, right := l.start(a, args...), l.start(b, args...), l.start(c, args...)
	toB, toC := "netcheck-port-blocked "+c+">"+b, "netcheck-port-blocked "+b+">"+c
	wantGaps(t, l.report(server, 3), toB+" 8472/udp", toB+" 10250/tcp", toC+" 8472/udp", toC+" 10250/tcp")
	r := l.report(left, 3)
	wantGaps(t, r, toC+" 8472/udp", toC+" 10250/tcp")
	kit.Contains(t, strings.Join(r.NotTested, "\n"), "from "+c+", whose results could not reach this host")
	l.report(right, 3)
}

func TestNetcheckAnswersOnlyItsPeersAndEndsByItself(t *testing.T) {
	l := newLab(t)
	// The worker has another list, in which the server is its peer. The server's own peer is never started.
	server := l.start(a, a, b, "--timeout", "15s")
	kit.Eventually(t, "the server to listen", func() bool { return strings.Contains(server.Log(), "started on "+b) })
	stranger := l.start(c, a, c, "--timeout", "2s")
	r := l.report(stranger, 3)
	wantGaps(t, r, "netcheck-peer-silent "+c+">"+a)
	kit.Contains(t, pathOf(r, c, a), "4789/udp untested")
	r = l.report(server, 3)
	wantGaps(t, r, "netcheck-peer-silent "+a+">"+b)
	kit.Contains(t, strings.Join(r.Notes, "\n"), c+", which is not in the list")
}

func TestNetcheckNamesDifferingLists(t *testing.T) {
	l := newLab(t)
	first, second := l.start(a, a, b), l.start(b, a, b+"=worker")
	wantGaps(t, l.report(first, 3), "netcheck-lists-differ "+a+">"+b)
	wantGaps(t, l.report(second, 3), "netcheck-lists-differ "+b+">"+a)
}

// listenOn opens a TCP port inside a host's namespace.
func (l *lab) listenOn(host, address string) (listener net.Listener) {
	failure := make(chan error)
	go func() {
		// The thread stays locked, so it ends with this goroutine and nothing else runs in the namespace.
		runtime.LockOSThread()
		namespace, err := os.Open("/run/netns/" + l.prefix + host)
		if err == nil {
			defer namespace.Close()
			err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		}
		if err == nil {
			listener, err = net.Listen("tcp", address)
		}
		failure <- err
	}()
	kit.Must(l.t, <-failure)
	l.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// serveLikeANode holds ports as a node's services do, which wait for the client to speak. It counts the bytes that they get.
func (l *lab) serveLikeANode(host string, received *atomic.Int64, ports ...string) {
	for _, port := range ports {
		listener := l.listenOn(host, ":"+port)
		go func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				go func() {
					defer conn.Close()
					n, _ := io.Copy(io.Discard, conn)
					received.Add(n)
				}()
			}
		}()
	}
}

func TestNetcheckLeavesANodesPortsAlone(t *testing.T) {
	l := newLab(t)
	// The node's supervisor is restarting, so its port is free.
	var received atomic.Int64
	l.serveLikeANode(a, &received, "2379", "2380", "6443", "10250")
	disk := t.TempDir()
	kit.Write(t, disk+"/etc/rancher/node/password", "x")
	// The node shows its own plugin, and the new host is told.
	kit.Write(t, disk+"/etc/rancher/rke2/config.yaml.d/50-rancher.yaml", `{"cni": "canal"}`)
	node := l.start(a, a, b+"=worker", "--root", disk)
	kit.Eventually(t, "the node to wait", func() bool { return strings.Contains(node.Log(), "started on "+b) })
	if held := l.sh(a, "ss -Hltunp"); strings.Contains(held, "nodegate") {
		t.Errorf("netcheck listens on a node:\n%s", held)
	}
	r := l.report(l.start(b, a, b+"=worker", canal), 3)
	l.report(node, 3)
	wantGaps(t, r, "netcheck-port-blocked "+b+">"+a+" 9345/tcp")
	kit.Contains(t, r.Gaps[0].Remedy, "the service on that node is not running")
	wantPath(t, r, b, a, "6443/tcp open, 8472/udp untested, 9345/tcp refused, 10250/tcp open; MTU 1500")
	wantPath(t, r, a, b, "8472/udp open, 10250/tcp open; MTU 1500")
	if received.Load() > 0 {
		t.Errorf("the node's services were sent %d bytes", received.Load())
	}
}

func TestNetcheckAgainstARunningCluster(t *testing.T) {
	l := newLab(t)
	var received atomic.Int64
	l.serveLikeANode(a, &received, "6443", "9345", "10250", "5473")
	l.serveLikeANode(b, &received, "10250")
	l.sh(router, "iptables -A FORWARD -p tcp --dport 9345 -j DROP; ip route add "+b+"/32 dev to2 mtu 1300; iptables -A OUTPUT -p icmp -j DROP")
	// Rancher is on a link of its own between the sandbox and the host that asks.
	l.must(exec.Command("sh", "-ec", "ip link add rancher type veth peer name eth1 netns "+l.prefix+c+"; ip addr add 198.19.0.1/24 dev rancher; ip link set rancher up"))
	l.sh(c, "ip addr add 198.19.0.2/24 dev eth1; ip link set eth1 up")
	server, err := sim.Start(sim.Options{Dialect: sim.V215, IP: "198.19.0.1"})
	kit.Must(t, err)
	defer server.Close()
	cluster := server.NewDistribution("prod", "v1.30.4+rke2r1")
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		switch r.URL.Path {
		case "/v3/nodes":
			fmt.Fprintf(w, `{"data":[{"nodeName":"server","state":"active","ipAddress":%q,"etcd":true,"controlPlane":true},
				{"nodeName":"worker","state":"active","ipAddress":%q,"worker":true},{"nodeName":"new","state":"registering","worker":true}]}`, a, b)
		case "/v1/provisioning.cattle.io.clusters/fleet-default/prod":
			fmt.Fprintf(w, `{"id":"fleet-default/prod","type":"provisioning.cattle.io.cluster","spec":{"kubernetesVersion":"v1.30.4+rke2r1","rkeConfig":{"machineGlobalConfig":{"cni":"multus,calico"}}},"status":{"clusterName":%q}}`, cluster.ID)
		default:
			return false
		}
		return true
	})
	dir := t.TempDir()
	kit.Write(t, dir+"/ca.pem", server.CA)
	kit.Write(t, dir+"/token", sim.APIToken)

	r := l.report(l.start(c, "--server", server.URL, "--ca-file", dir+"/ca.pem", "--cluster", "prod", "--api-token-file", dir+"/token"), 3)
	wantGaps(t, r, "netcheck-port-blocked this host>server 9345/tcp", "netcheck-mtu-hole this host>worker")
	kit.Contains(t, r.Gaps[0].Remedy, "from "+c+" to server")
	// Typha runs on some nodes only, so the worker's refusal shows that the way is open.
	wantPath(t, r, "this host", "worker", "4789/udp untested, 5473/tcp open, 10250/tcp open; MTU 1300")
	kit.Contains(t, strings.Join(r.NotTested, "\n"), "4789/udp to server, worker", "Connections from server, worker", "The node new")
	if received.Load() > 0 {
		t.Errorf("the nodes' services were sent %d bytes", received.Load())
	}
}

func TestNetcheckRefusesBadInput(t *testing.T) {
	l := newLab(t)
	for want, args := range map[string][]string{
		"no peers are given":         nil,
		"not among the peers":        {b, c},
		"the only peer":              {a},
		"have the same address":      {a, b, b + "=worker"},
		`role \"master\"`:            {a, b + "=master"},
		"neither an IP address":      {a, "198.18.2.0/24"},
		"not an address that a node": {a, "255.255.255.255"},
		`CNI \"antrea\"`:             {a, b, "--cni", "antrea"},
		`port \"70000/tcp\"`:         {a, b, "--port", "70000/tcp"},
		"limit of 100":               slices.Repeat([]string{b}, 101),
	} {
		if r := l.start(a, args...).Wait(); r.Code != 2 || !strings.Contains(r.Stdout, want) {
			t.Errorf("want exit 2 and %q, got %s", want, r)
		}
	}
}
