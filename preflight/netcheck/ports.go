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
	// CNI is canal, calico, cilium, flannel or none. If it is empty, it is the distribution's default.
	CNI       string
	WireGuard bool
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

// PodNetworkAmong returns the plugin in a cluster's list that carries pods' traffic between hosts. For a list that has none
// whose ports are known it returns "none", and for an empty list it returns nothing, which stands for the default.
func PodNetworkAmong(plugins []string) string {
	for _, plugin := range plugins {
		if plugin = strings.TrimSpace(plugin); slices.Contains([]string{"canal", "calico", "cilium", "flannel"}, plugin) {
			return plugin
		}
	}
	if len(plugins) > 0 {
		return "none"
	}
	return ""
}

func (n Network) cni() string {
	if n.Distribution == node.K3s {
		return cmp.Or(n.CNI, "flannel")
	}
	return cmp.Or(n.CNI, "canal")
}

func (n Network) podPorts() ([]Port, error) {
	const vxlan, wireGuard = "the pod network (VXLAN)", "the pod network (WireGuard)"
	var ports []Port
	tunnel, encrypted := betweenAll(8472, udp, vxlan), betweenAll(51820, udp, wireGuard)
	switch cni := n.cni(); {
	case cni == "none":
		return nil, nil
	case cni == "calico" && n.Distribution == node.RKE1:
		tunnel = betweenAll(179, tcp, "Calico's BGP")
	case cni == "calico":
		typha := betweenAll(5473, tcp, "Calico's Typha")
		typha.onSomeNodes = true
		ports, tunnel.Number = append(ports, typha), 4789
	case cni == "cilium":
		ports, encrypted.Number = append(ports, betweenAll(4240, tcp, "Cilium's health checks")), 51871
	case cni == "flannel" && n.Distribution == node.RKE2:
		tunnel.Number = 4789
	case cni != "flannel" && cni != "canal":
		return nil, badNetwork("the CNI %s is none of canal, calico, cilium, flannel and none", cni)
	}
	switch {
	case !n.WireGuard:
		return append(ports, tunnel), nil
	case n.cni() == "canal" || n.cni() == "flannel":
		// Flannel's WireGuard backend takes the place of its VXLAN backend.
		return append(ports, encrypted), nil
	}
	return append(ports, tunnel, encrypted), nil
}

// notTested says which of the pod network's traffic no port stands for.
func (n Network) notTested() []string {
	switch {
	case n.cni() == "none" && len(n.Extra) == 0:
		return []string{"The pod network, because its plugin is not known. Give its ports with --port."}
	case n.cni() == "calico" && n.Distribution == node.RKE1:
		return []string{"IP-in-IP (protocol 4), which Calico on RKE1 may use for the traffic of pods."}
	}
	return nil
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
