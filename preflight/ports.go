package preflight

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/role"
)

type port struct {
	protocol string
	number   uint64
	user     string
	// needed is false where it depends on the cluster's plugins or distribution.
	needed bool
}

func portsOfRoles(s *Subject) []port {
	health := uint64(10248)
	if u, err := url.Parse(s.KubeletHealthURL); err == nil && u.Port() != "" {
		health, _ = strconv.ParseUint(u.Port(), 10, 16)
	}
	ports := []port{
		{"tcp", 10250, "the kubelet", true}, {"tcp", health, "the kubelet", true},
		// Nodes without an API server run a proxy to one on its port, except on K3s.
		{"tcp", 6443, "the API server or its proxy", s.RKE1 || s.has(role.ControlPlane) || s.distribution() == rke2 || s.isServer() && s.distribution() == k3s},
		{"tcp", 10249, "kube-proxy", false}, {"tcp", 10256, "kube-proxy", false},
	}
	ports = append(ports, podNetworkPorts(s)...)
	if s.isEtcd() {
		ports = append(ports, port{"tcp", 2379, "etcd", true}, port{"tcp", 2380, "etcd", true})
	}
	if s.isEtcd() && !s.RKE1 {
		ports = append(ports, port{"tcp", 2381, "etcd's metrics", true}, port{"tcp", 2382, "etcd's HTTP client port", compareVersions(s.version(), 1, 28) >= 0})
	}
	if !s.RKE1 {
		ports = append(ports, port{"tcp", 10010, "containerd's streams", !s.config().OwnSnapshotter}, port{"tcp", 6444, "the proxy to the servers", !s.isServer() || s.distribution() == k3s})
	}
	if s.has(role.ControlPlane) {
		ports = append(ports, port{"tcp", 10257, "the controller manager", true}, port{"tcp", 10259, "the scheduler", true})
	}
	if s.isServer() && s.mayBe(rke2) {
		ports = append(ports, port{"tcp", 9345, "RKE2's supervisor", s.distribution() == rke2})
	}
	if s.has(role.Worker) {
		ports = append(ports, port{"tcp", 80, "the ingress", false}, port{"tcp", 443, "the ingress", false})
	}
	return ports
}

// podNetworkPorts returns the ports that the cluster's network plugin opens on each node, or those of the usual ones.
func podNetworkPorts(s *Subject) []port {
	n := s.network()
	health, tunnel := port{"tcp", 9099, "Canal or Calico", n.Plugin != ""}, port{"udp", 8472, "the pod network", n.Plugin != ""}
	if s.distribution() == rke2 && (n.Plugin == "calico" || n.Plugin == "flannel") {
		tunnel.number = 4789
	}
	switch {
	case n.Plugin == "calico" && s.RKE1:
		return []port{health}
	case n.Plugin == "", n.Plugin == "canal", n.Plugin == "calico":
		return []port{health, tunnel}
	case n.Plugin == "cilium", n.Plugin == "flannel" && cmp.Or(n.Backend, "vxlan") == "vxlan":
		return []port{tunnel}
	}
	return nil
}

// loopbackPorts are those that their programs open only on loopback, so that a listener on another address is not in the way.
var loopbackPorts = []uint64{6444, 9099, 10010, 10248, 10249}

// onLoopback matches the local address, in /proc/net, of a socket that listens on loopback or on every address.
var onLoopback = regexp.MustCompile(`^(0+|0*(FFFF0000)?[0-9A-F]{6}7F|0{24}01000000)$`)

// readListeners maps "tcp/80" to the socket's inode.
func readListeners(root hostfs.Root) map[string]string {
	found := map[string]string{}
	for protocol, listening := range map[string]string{"tcp": "0A", "udp": "07"} {
		for line := range strings.Lines(root.Text("/proc/net/"+protocol) + "\n" + root.Text("/proc/net/"+protocol+"6")) {
			if fields := strings.Fields(line); len(fields) > 9 && fields[3] == listening {
				address, hex, _ := strings.Cut(fields[1], ":")
				number, _ := strconv.ParseUint(hex, 16, 16)
				if !slices.Contains(loopbackPorts, number) || onLoopback.MatchString(address) {
					found[fmt.Sprint(protocol, "/", number)] = fields[9]
				}
			}
		}
	}
	return found
}

func ownerOf(ctx context.Context, root hostfs.Root, inode string) string {
	if inode == "0" {
		return "the kernel"
	}
	for _, process := range root.Match("/proc/[0-9]*") {
		holds := func(fd string) bool {
			link, _ := os.Readlink(root.Literal(fd))
			return link == "socket:["+inode+"]"
		}
		if ctx.Err() == nil && slices.ContainsFunc(root.Match(process+"/fd/*"), holds) {
			return fmt.Sprintf("%s (pid %s)", root.Text(process+"/comm"), path.Base(process))
		}
	}
	return "a process that cannot be seen"
}

func checkPorts(ctx context.Context, s *Subject) Result {
	if s.Occupied {
		return skipped("a cluster's services hold their ports")
	}
	if !s.Root.Exists("/proc/net/tcp") {
		return unreadable("/proc/net/tcp")
	}
	listeners, ports, verdict := readListeners(s.Root), portsOfRoles(s), warned
	var taken []string
	for _, p := range ports {
		key := fmt.Sprint(p.protocol, "/", p.number)
		if inode, ok := listeners[key]; ok {
			taken = append(taken, fmt.Sprintf("%s, for %s, is held by %s", key, p.user, ownerOf(ctx, s.Root, inode)))
			// The kernel holds a VXLAN port for a link, and can share it with the cluster's own.
			if p.needed && (inode != "0" || p.protocol != "udp") {
				verdict = failed
			}
		}
	}
	if len(taken) > 0 {
		return verdict(strings.Join(taken, "; "), "Stop that program, or move it to another port.")
	}
	return passed("the %d ports of these roles are free", len(ports))
}
