package netcheck

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/test/kit"
)

func neededPodPorts(t *testing.T, n Network) string {
	ports, err := n.podPorts()
	kit.Must(t, err)
	return fmt.Sprint(slices.DeleteFunc(ports, func(p Port) bool { return p.forOtherPlugins }), len(n.notTested()))
}

func TestPortsFollowTheClustersSettings(t *testing.T) {
	// want is the ports, and how many things cannot be tested.
	for _, c := range []struct{ distribution, settings, charts, want string }{
		{"rke2", `{}`, `{}`, "[5473/tcp 4789/udp] 0"},
		{"rke2", `{"cni": ["multus", "cilium"]}`, `{"rke2-cilium": {"encryption": {"enabled": true, "type": "wireguard"}}}`, "[4240/tcp 8472/udp 51871/udp] 0"},
		{"rke2", `{"cni": "cilium"}`, `{"rke2-cilium": {"tunnelProtocol": "geneve"}}`, "[4240/tcp 6081/udp] 0"},
		{"rke2", `{"cni": "cilium"}`, `{"rke2-cilium": {"routingMode": "native"}}`, "[4240/tcp] 0"},
		{"rke2", `{"cni": "multus,canal"}`, `{"rke2-canal": {"flannel": {"backend": "wireguard"}}, "rke2-calico": {}}`, "[51820/udp] 0"},
		{"rke2", `{}`, `{"rke2-calico": {"installation": {"calicoNetwork": {"bgp": "Enabled"}}}}`, "[179/tcp 5473/tcp 4789/udp] 0"},
		{"rke2", `{"cni": "antrea"}`, `{}`, "[] 1"},
		{"k3s", `{}`, `{}`, "[8472/udp] 0"},
		{"k3s", `{"flannel-backend": "wireguard-native", "cluster-cidr": "10.42.0.0/16,fd00::/56"}`, `{}`, "[51820/udp 51821/udp] 0"},
		{"k3s", `{"flannel-backend": "none"}`, `{}`, "[] 1"},
	} {
		var charts map[string]json.RawMessage
		kit.Must(t, json.Unmarshal([]byte(c.charts), &charts))
		seen := node.NetworkOfCluster(c.distribution, c.settings).WithCharts(charts)
		if got := neededPodPorts(t, Network{Distribution: c.distribution, Seen: seen}); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestPortsFollowWhatANodeShows(t *testing.T) {
	const rke2, k3s = "/etc/rancher/rke2/config.yaml.d/50-rancher.yaml", "/etc/rancher/k3s/config.yaml.d/50-rancher.yaml"
	for want, files := range map[string]map[string]string{
		"[4789/udp] 0":                    {rke2: `{"cni": "flannel"}`},
		"[8472/udp] 0":                    {rke2: "{}", "/etc/cni/net.d/00-multus.conf": "", "/etc/cni/net.d/10-canal.conflist": ""},
		"[4240/tcp 8472/udp 51871/udp] 0": {rke2: "{}", "/etc/cni/net.d/05-cilium.conflist": "", "/sys/class/net/cilium_wg0/mtu": ""},
		"[51820/udp] 0":                   {k3s: "{}", "/var/lib/rancher/k3s/agent/etc/flannel/net-conf.json": `{"Backend": {"Type": "wireguard"}}`},
		"[179/tcp] 1":                     {"/etc/kubernetes/ssl/kube-ca.pem": "", "/etc/cni/net.d/10-calico.conflist": ""},
	} {
		root, err := hostfs.At(t.TempDir())
		kit.Must(t, err)
		for name, content := range files {
			kit.Write(t, root.Literal(name), content)
		}
		distribution, seen := node.NetworkOnNode(root)
		if got := neededPodPorts(t, Network{Distribution: distribution, Seen: seen}); got != want {
			t.Errorf("%v: got %s, want %s", files, got, want)
		}
	}
}

func TestPeersFilesAsPeopleWriteThem(t *testing.T) {
	const clean = "[{192.0.2.1 192.0.2.1 [etcd controlplane]} {192.0.2.2 192.0.2.2 [worker]}]"
	for text, want := range map[string]string{
		"\ufeff# servers\r\n192.0.2.1 = etcd, Control-Plane\r\n\r\n192.0.2.2=worker # one\r\n": clean,
		"192.0.2.1=etcd,controlplane, 192.0.2.2=worker;":                                       clean,
		"192.0.2.1=\"etcd,controlplane\"\t'192.0.2.2=worker',":                                 clean,
		"":                                 "is empty",
		"# none\n":                         "only comments",
		"192.0.2.1\n192.0.2.2=master":      `line 2: unknown role "master"`,
		"192.0.2.1=\n":                     "line 1: no role follows",
		"192.0.2.1\n\ufeff192.0.2.2":       `line 2: the peer "\ufeff192.0.2.2"`,
		"192.0.2.1\n\n192.0.2.1=worker":    "line 3: the peers",
		"192.0.2.1\n192.0.2.2 # caf\xe9\n": "line 2 is not UTF-8",
	} {
		file := t.TempDir() + "/peers"
		kit.Write(t, file, text)
		if got := fmt.Sprint(ReadHosts(t.Context(), nil, file)); !strings.Contains(got, want) {
			t.Errorf("%q: want %s, got %s", text, want, got)
		}
	}
}
