package netcheck

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
)

const (
	tcp, udp    = "tcp", "udp"
	kubeletPort = 10250
	// maxExtraPorts keeps the results that hosts exchange under maxStatus.
	maxExtraPorts = 16
)

// Port is a port on which hosts of some roles must reach hosts of others.
type Port struct {
	Number   uint16 `json:"port"`
	Protocol string `json:"protocol"`
	Use      string `json:"use"`

	from, to []string
	// onSomeNodes means that in a running cluster only some of the nodes listen on the port.
	onSomeNodes bool
	// forOtherPlugins means that the cluster needs the port only if its plugin is not the one that was assumed.
	forOtherPlugins bool
}

func (p Port) String() string { return fmt.Sprintf("%d/%s", p.Number, p.Protocol) }

func (p Port) neededBetween(from, to Host) bool { return from.hasAny(p.from) && to.hasAny(p.to) }

func betweenAll(number uint16, protocol, use string) Port {
	return Port{Number: number, Protocol: protocol, Use: use, from: allRoles, to: allRoles}
}

// Network is what decides which ports a cluster needs.
type Network struct {
	// Distribution is rke2, k3s or rke1.
	Distribution string
	// CNI names the plugins, with commas, and Backend is how they carry traffic. Both are as the operator gave them.
	CNI, Backend string
	WireGuard    bool
	// Seen is what Rancher or this node shows of the network. It fills in what the operator has left open.
	Seen node.Network
	// Extra holds more ports to test between all hosts, such as 30000/tcp.
	Extra []string
}

// Ports lists the ports that the cluster's hosts use between them, sorted by number.
//
// RKE2's are from rancher/rke2-docs 0588300, docs/install/requirements.md. Its health and metrics ports (2381, 9098 and 9099)
// and the NodePort range are left out, because a cluster forms and runs pods without them.
func (n Network) Ports() ([]Port, error) {
	servers := []string{role.Etcd, role.ControlPlane}
	api := Port{Number: 6443, Protocol: tcp, Use: "the Kubernetes API", from: allRoles, to: []string{role.ControlPlane}}
	ports := []Port{
		{Number: 2379, Protocol: tcp, Use: "etcd's clients", from: servers, to: []string{role.Etcd}},
		{Number: 2380, Protocol: tcp, Use: "etcd's peers", from: []string{role.Etcd}, to: []string{role.Etcd}},
		betweenAll(kubeletPort, tcp, "the kubelet"),
	}
	switch n.Distribution {
	case node.RKE2:
		ports = append(ports, api, Port{Number: 9345, Protocol: tcp, Use: "RKE2's supervisor", from: allRoles, to: servers})
	case node.K3s:
		// K3s serves its supervisor on the API's port, so a server that has only the etcd role listens there too.
		api.to = servers
		ports = append(ports, api)
	case node.RKE1:
		ports = append(ports, api)
	default:
		return nil, badNetwork("the distribution %s is none of rke2, k3s and rke1", n.Distribution)
	}
	pods, err := n.podPorts()
	if err != nil {
		return nil, err
	}
	extra, err := parsePorts(n.Extra)
	if err != nil {
		return nil, err
	}
	// An extra port comes first, so that it widens a port which is already listed for some roles only.
	ports = slices.Concat(extra, ports, pods)
	slices.SortStableFunc(ports, func(a, b Port) int {
		return cmp.Or(cmp.Compare(a.Number, b.Number), cmp.Compare(a.Protocol, b.Protocol))
	})
	return slices.CompactFunc(ports, func(a, b Port) bool { return a.String() == b.String() }), nil
}

func parsePorts(texts []string) ([]Port, error) {
	if len(texts) > maxExtraPorts {
		return nil, fault.Usage.New("netcheck-bad-network", "%d extra ports are more than the limit of %d", len(texts), maxExtraPorts).
			Fix("For a range, test its first and last port.")
	}
	var ports []Port
	for _, text := range texts {
		digits, protocol, _ := strings.Cut(text, "/")
		number, err := strconv.ParseUint(digits, 10, 16)
		protocol = cmp.Or(protocol, tcp)
		if err != nil || number == 0 || protocol != tcp && protocol != udp {
			return nil, badNetwork("the port %s is not of the form 30000/tcp or 30000/udp", text)
		}
		ports = append(ports, betweenAll(uint16(number), protocol, "a port given with --port"))
	}
	return ports, nil
}

func badNetwork(format, value string) error {
	return fault.Usage.New("netcheck-bad-network", format, secret.Quote(value)).Fix("See: nodegate netcheck --help")
}
