package inventory

import (
	"encoding/json"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// Plugin is a network plugin that can also run without Kubernetes. The zero value is none.
type Plugin string

// The plugins, by the names that messages use.
const (
	Flannel Plugin = "flannel"
	Calico  Plugin = "Calico"
	Cilium  Plugin = "Cilium"
	Weave   Plugin = "Weave"
)

// pluginSigns lists what shows that a plugin is set up outside the cluster, where it would run in pods.
var pluginSigns = []struct {
	plugin                  Plugin
	programs, units, images []string
}{
	{
		plugin: Flannel, programs: []string{"flanneld", "flanneld-amd64", "flanneld-arm64"},
		units: []string{"flanneld.service", "flannel.service"}, images: []string{"coreos/flannel", "flannel/flannel", "flannel-io/flannel"},
	},
	{
		plugin: Calico, programs: []string{"calico-node", "calico-felix"},
		units: []string{"calico-node.service", "calico-felix.service", "calico.service"}, images: []string{"calico/node"},
	},
	{plugin: Cilium, programs: []string{"cilium-agent"}, units: []string{"cilium.service"}, images: []string{"cilium/cilium"}},
	{plugin: Weave, programs: []string{"weaver"}, units: []string{"weave.service"}, images: []string{"weaveworks/weave"}},
}

// findStandalonePlugins looks for network plugins among other people's processes, units and containers.
func (s *scanner) findStandalonePlugins() {
	h := s.host
	h.standalonePlugins = map[Plugin]string{}
	commands := map[string][]string{}
	services := h.units().enabledServices()
	for _, name := range services {
		commands[name] = h.units().commandOf(name)
	}
	for _, signs := range pluginSigns {
		var found []string
		for _, name := range services {
			// Flatcar installs flanneld.service on every host, so a unit counts only if it is enabled.
			if slices.Contains(signs.units, name) || runsProgram(commands[name], signs.programs...) {
				found = append(found, "the enabled unit "+name)
			}
		}
		for _, c := range h.outside.containers {
			if slices.Contains(signs.images, c.repository) {
				found = append(found, c.name)
			}
		}
		for _, t := range h.outside.processes {
			if slices.Contains(signs.programs, t.Name) {
				found = append(found, t.String())
			}
		}
		if len(found) > 0 {
			h.standalonePlugins[signs.plugin] = string(signs.plugin) + " is set up here outside the cluster: " + found[0]
		}
	}
}

// PodNetworks maps the name of each CNI network that a cluster's plugin defines to the plugin that can also define it alone.
var PodNetworks = map[string]Plugin{
	"k8s-pod-network": "", "multus-cni-network": "", "cbr0": Flannel, "weave": Weave, "cilium": Cilium,
}

// cniConfig is a file in /etc/cni/net.d. A .conf file is one plugin's settings, and a .conflist has a list of them.
type cniConfig struct {
	Name string
	cniPlugin
	Plugins []cniPlugin

	text string
}

type cniPlugin struct{ Type, Bridge string }

// readCNIConfig returns a config with no name for a file that cannot be read or parsed.
func readCNIConfig(root hostfs.Root, file string) cniConfig {
	config := cniConfig{text: root.Text(file)}
	_ = json.Unmarshal([]byte(config.text), &config)
	return config
}

// isClusters reports whether the config defines a cluster's network. Cilium's chained configs have other names.
func (c cniConfig) isClusters() bool {
	_, known := PodNetworks[c.Name]
	return known || c.Name != "" && (strings.Contains(c.text, `"kubeconfig"`) || strings.Contains(c.text, `"cilium-cni"`))
}

// addCNIConfigs judges each file that has the name of a cluster's CNI config by its content. One that defines a cluster's
// network proves that a cluster was here, and one that defines another network stays. The rest go only with a known cluster.
func (s *pathSorter) addCNIConfigs() {
	for _, g := range cniGroups {
		for _, p := range find(s.host.Root, noBase, g) {
			switch config := readCNIConfig(s.host.Root, p.Name); {
			case s.host.standalonePlugins[g.plugin] != "":
			case config.isClusters():
				s.addPath(p)
			case config.Name != "":
				s.hold([]Path{p}, "it defines the network "+config.Name+", which is not a cluster's")
			}
		}
	}
}

// FlannelRange is a range of pod addresses, of which flannel gave each node a subnet with a prefix of NodeBits.
type FlannelRange struct {
	Network  netip.Prefix `json:"network"`
	NodeBits int          `json:"nodeBits"`
}

// readPluginHints notes what tells the plugins' routes from an operator's, since those files go before the routes do.
func (s *scanner) readPluginHints() {
	h := s.host
	h.Calico = h.Calico || h.Root.Exists("/var/lib/calico")
	env := strings.Fields(h.Root.Text("/run/flannel/subnet.env"))
	for _, family := range []string{"FLANNEL_", "FLANNEL_IPV6_"} {
		network, _ := netip.ParsePrefix(LastValue(env, family+"NETWORK"))
		subnet, _ := netip.ParsePrefix(LastValue(env, family+"SUBNET"))
		found := FlannelRange{Network: network, NodeBits: subnet.Bits()}
		if network.IsValid() && subnet.IsValid() && !slices.Contains(h.FlannelRanges, found) {
			h.FlannelRanges = append(slices.Clip(h.FlannelRanges), found)
		}
	}
}

// NetworkUsers is everything outside the cluster that has a claim on links and firewall rules, with the hints that tell
// the cluster's routes from theirs.
type NetworkUsers struct {
	Hints
	// OwnBIRD means that a BIRD runs outside the cluster.
	OwnBIRD bool
	// Plugins maps each plugin that is set up without Kubernetes to a sentence that says so.
	Plugins map[Plugin]string
	// Namespaces are the network namespaces that are not the cluster's.
	Namespaces []NamespaceUser
	// Bridges are the bridges that other CNI networks are configured to use.
	Bridges []BridgeUser
	// Unknown is set if Namespaces may be incomplete, and says why.
	Unknown string
}

// NamespaceUser is a network namespace, as a file that can be opened, and a description of who uses it.
type NamespaceUser struct{ File, Who string }

// BridgeUser is a CNI config that uses a bridge, with the subnets that it hands out.
type BridgeUser struct {
	Bridge, File string
	Subnets      []netip.Prefix
}

var subnetSetting = regexp.MustCompile(`"subnet"\s*:\s*"([^"]+)"`)

// NetworkUsersOf returns who else uses the host's network.
func NetworkUsersOf(h *Host) NetworkUsers {
	users := NetworkUsers{Hints: h.Hints, Plugins: h.standalonePlugins, Unknown: h.outside.unreadableOutsider()}
	// The host's own namespace is left out, and so is that of a process which could not be read.
	seen := map[string]bool{"": true, procLink(1, "ns/net"): true}
	for _, t := range h.outside.processes {
		users.OwnBIRD = users.OwnBIRD || t.Name == "bird" || t.Name == "bird6"
		if !seen[t.netNamespace] {
			seen[t.netNamespace] = true
			users.Namespaces = append(users.Namespaces, NamespaceUser{File: procFile(t.PID, "ns/net"), Who: t.String()})
		}
	}
	for _, file := range h.Root.Match("/run/netns/*") {
		if !strings.HasPrefix(file, "/run/netns/cni-") {
			users.Namespaces = append(users.Namespaces, NamespaceUser{File: file, Who: "the network namespace " + file})
		}
	}
	for _, file := range h.Root.Match(cniConfigDir + "/*") {
		config := readCNIConfig(h.Root, file)
		for _, plugin := range append(config.Plugins, config.cniPlugin) {
			if plugin.Type != "bridge" || config.isClusters() {
				continue
			}
			user := BridgeUser{Bridge: plugin.Bridge, File: file}
			if user.Bridge == "" {
				user.Bridge = "cni0"
			}
			for _, m := range subnetSetting.FindAllStringSubmatch(config.text, -1) {
				if subnet, err := netip.ParsePrefix(m[1]); err == nil {
					user.Subnets = append(user.Subnets, subnet)
				}
			}
			users.Bridges = append(users.Bridges, user)
		}
	}
	return users
}
