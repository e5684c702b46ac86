package inventory

import (
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/nodegate/nodegate/internal/secret"
)

// Where Rancher's system agent keeps its identity.
const (
	AgentConfigDir = "/etc/rancher/agent"
	AgentVarDir    = "/var/lib/rancher/agent"
	ConnectionFile = "rancher2_connection_info.json"
	NodePassword   = "/etc/rancher/node/password"
)

var distributions = []string{"rke2", "k3s"}

// Connection is how a system agent reaches its plan.
type Connection struct {
	Server                string
	Token                 secret.Value
	Namespace, SecretName string
}

// ParseConnection reads a connection file, or the answer that it is made from.
func ParseConnection(raw []byte) (*Connection, bool) {
	var file struct{ KubeConfig, Namespace, SecretName string }
	if json.Unmarshal(raw, &file) != nil || file.Namespace == "" || file.SecretName == "" {
		return nil, false
	}
	config, err := clientcmd.Load([]byte(file.KubeConfig))
	if err != nil {
		return nil, false
	}
	c := &Connection{Namespace: file.Namespace, SecretName: file.SecretName}
	for _, cluster := range config.Clusters {
		c.Server = cluster.Server
	}
	for _, user := range config.AuthInfos {
		c.Token = secret.Value(user.Token)
	}
	return c, c.Server != "" && c.Token != ""
}

func (h *Host) dataDirs() []string {
	return slices.Concat([]string{"/var/lib/rancher/rke2", "/var/lib/rancher/k3s"}, h.DataDirs)
}

func (h *Host) agentDirs() []string {
	return slices.Concat([]string{AgentVarDir, AgentConfigDir + "/var"}, h.AgentDirs)
}

var (
	dataDirOption = regexp.MustCompile(`(?:--data-dir|\s'?-d|_DATA_DIR)['"]?(?:=|[\s\\]+)['"]?(/[^\s'"]+)`)
	kubeletRoot   = regexp.MustCompile(`"(?:--)?root-dir=(/[^"]+)"`)
	comment       = regexp.MustCompile(`(?m)^\s*[#;].*$`)
)

// readDistribution finds the directories that RKE2, K3s and their agent were told to use, and the agent's connection.
func (h *Host) readDistribution() {
	addDir := func(list *[]string, dir string) {
		if dir = path.Clean(dir); path.IsAbs(dir) && dir != "/" {
			addOnce(list, dir)
		}
	}
	for _, name := range distributions {
		dir := "/etc/rancher/" + name
		for _, file := range append([]string{dir + "/config.yaml"}, h.Root.Match(dir+"/config.yaml.d/*.y*ml")...) {
			raw, _ := h.Root.ReadFile(file)
			var config struct {
				DataDir  string `json:"data-dir"`
				NodeName string `json:"node-name"`
				Server   string `json:"server"`
				Token    string `json:"token"`
				// Each is a string or a list.
				KubeletArg     json.RawMessage `json:"kubelet-arg"`
				MoreKubeletArg json.RawMessage `json:"kubelet-arg+"`
			}
			// A file that does not parse gives no hints.
			_ = yaml.Unmarshal(raw, &config)
			addDir(&h.DataDirs, config.DataDir)
			// A setting alone does not show that a kubelet ever used the directory.
			if m := kubeletRoot.FindSubmatch(slices.Concat(config.KubeletArg, config.MoreKubeletArg)); m != nil && h.Root.Exists(string(m[1])+"/cpu_manager_state") {
				addDir(&h.KubeletDirs, string(m[1]))
			}
			if config.NodeName != "" {
				h.DistributionNode = config.NodeName
			}
			if config.Server != "" || config.Token != "" {
				h.joinConfigs = append(h.joinConfigs, file)
			}
		}
		for _, file := range slices.Concat(h.Root.Match("/etc/systemd/system/"+name+"*"), h.Root.Match("/etc/default/"+name+"*")) {
			raw, _ := h.Root.ReadFile(file)
			if m := dataDirOption.FindSubmatch(comment.ReplaceAll(raw, nil)); m != nil {
				addDir(&h.DataDirs, string(m[1]))
			}
		}
	}

	var agent struct{ ConnectionInfoFile string }
	if raw, err := h.Root.ReadFile(AgentConfigDir + "/config.yaml"); err == nil && yaml.Unmarshal(raw, &agent) == nil && h.Root.Exists(agent.ConnectionInfoFile) {
		addDir(&h.AgentDirs, path.Dir(agent.ConnectionInfoFile))
	}
	for _, dir := range h.agentDirs() {
		raw, _ := h.Root.ReadFile(dir + "/" + ConnectionFile)
		if c, ok := ParseConnection(raw); ok {
			h.Connection = c
		}
	}
}

// These follow the data directory. Snapshots, local-path volumes, staged images, containerd's
// image store, programs and an operator's own manifests are all beside them, and stay.
var dataGroups = []group{
	{"/server/db", []string{"etcd", "etcd-tmp", "state.db", "state.db-shm", "state.db-wal"}, Quarantine, true},
	{"/server", []string{"tls", "cred"}, Quarantine, true},
	{"/agent", []string{"client-*.crt", "client-*.key", "server-ca.crt", "serving-kubelet.*", "*.kubeconfig"}, Quarantine, true},
}

// These count only where that distribution is known to have run.
var usedDataGroups = []group{
	{"/server", []string{"node-token", "agent-token"}, Unlink, false},
	{"/server", []string{"token", "agent-token"}, Quarantine, true},
	{"/server/manifests", []string{"rancher"}, Quarantine, false},
	{"/agent", []string{"pod-manifests"}, Quarantine, true},
	{"/agent/etc", []string{"*-load-balancer.json"}, Quarantine, true},
	// With a stale stamp, the installer would enable the unit and never start it.
	{"", []string{"restart_stamp"}, Delete, false},
	{"/system-agent-installer", []string{"rke2_restart_stamp"}, Delete, false},
}

var agentIdentity = group{"", []string{ConnectionFile, ConnectionFile + ".tmp", "applied"}, Quarantine, true}

var identityGroups = []group{
	{AgentConfigDir, []string{"cattle-id"}, Quarantine, true},
	{"/etc/rancher/rke2/config.yaml.d", []string{"50-rancher.yaml"}, Quarantine, true},
	{"/etc/rancher/k3s/config.yaml.d", []string{"50-rancher.yaml"}, Quarantine, true},
	{"/etc/rancher/rke2", []string{"rke2.yaml"}, Quarantine, false},
	{"/etc/rancher/k3s", []string{"k3s.yaml"}, Quarantine, false},
}

var usedGroups = []group{
	{path.Dir(NodePassword), []string{path.Base(NodePassword)}, Quarantine, false},
	{AgentConfigDir, []string{"config.yaml"}, Quarantine, false},
	{"/var/lib/rancher/capr", []string{"idempotence"}, Delete, false},
	{"/etc/systemd/system", []string{
		AgentUnit, "rancher-system-agent.env", "k3s.service", "k3s.service.env", "k3s-agent.service", "k3s-agent.service.env",
	}, Quarantine, false},
	{"/run", []string{"k3s"}, Delete, false},
}

func (h *Host) readDistributionPaths() {
	// A Rancher container runs a K3s of its own, and often keeps it in this host's /var/lib/rancher.
	free := func(dirs []string) []string {
		return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(dirs))), h.bystanderHolds)
	}
	dataDirs, agentDirs := free(h.dataDirs()), free(h.agentDirs())
	found := h.add(dataDirs, dataGroups...)
	found = h.add(agentDirs, agentIdentity) || found
	found = h.add([]string{""}, identityGroups...) || found
	if h.Distributed = h.Distributed || found || h.Distribution() != ""; !h.Distributed {
		return
	}
	h.add(slices.DeleteFunc(dataDirs, func(dir string) bool { return !h.Root.Exists(dir+"/agent") && !h.Root.Exists(dir+"/server") }), usedDataGroups...)
	// In a custom directory, names as plain as these could be anyone's.
	h.add(agentDirs, group{"", []string{"interlock"}, Delete, false})
	h.add(free([]string{AgentVarDir}), group{"", []string{"work", "tmp"}, Delete, false})
	h.add([]string{""}, usedGroups...)
	for _, file := range h.joinConfigs {
		h.add([]string{""}, group{path.Dir(file), []string{path.Base(file)}, Quarantine, true})
	}
	for _, name := range h.Root.Match("/run/netns/cni-*") {
		// Podman names its namespaces the same way, but its containers are still in them.
		var info unix.Stat_t
		if h.Root.Live() && unix.Stat(name, &info) == nil && !h.usedNetworks[fmt.Sprintf("net:[%d]", info.Ino)] {
			h.Paths = append(h.Paths, Path{Name: name, Disposal: Detach})
		}
	}
	for _, pod := range h.Root.Match("/var/log/pods/cattle-system_rancher-*") {
		if h.Distribution() != "" && h.Root.Exists(pod+"/rancher") {
			h.RancherPod, _, _ = strings.Cut(strings.TrimPrefix(path.Base(pod), "cattle-system_"), "_")
		}
	}
}

// bystanderHolds reports whether a Rancher container has its data in dir.
func (h *Host) bystanderHolds(dir string) bool {
	return slices.ContainsFunc(h.Bystanders, func(c Container) bool {
		return c.Name == h.RancherContainer && slices.ContainsFunc(c.Sources, func(source string) bool {
			return strings.HasPrefix(dir+"/", source+"/") || strings.HasPrefix(source, dir+"/")
		})
	})
}

// Standalone reports whether RKE2 or K3s is in service here without Rancher having set it up.
// The agent's connection then says nothing about it: it is an imported cluster's, or an earlier one's.
func (h *Host) Standalone() bool {
	if h.Connection != nil && !strings.HasPrefix(h.Connection.SecretName, "custom-") {
		return h.Distribution() != ""
	}
	return slices.ContainsFunc(distributions, func(name string) bool {
		inService := slices.ContainsFunc(h.Units, func(u Unit) bool { return strings.HasPrefix(u.Name, name) && len(u.Links) > 0 }) ||
			slices.ContainsFunc(h.Processes, func(p Process) bool { return p.Kind == Kubelet && strings.HasPrefix(p.Name, name) })
		hasRun := slices.ContainsFunc(h.Paths, func(p Path) bool { return p.Identity && strings.HasPrefix(p.Name, "/var/lib/rancher/"+name+"/") })
		installed := slices.ContainsFunc(h.Units, func(u Unit) bool { return strings.HasPrefix(u.Name, name) })
		return (inService || hasRun && installed) && !h.Root.Exists("/etc/rancher/"+name+"/config.yaml.d/50-rancher.yaml")
	})
}

// Kubeconfigs lists where the kubelet of RKE2 or K3s may keep its credentials.
func (h *Host) Kubeconfigs() (files []string) {
	for _, dir := range h.dataDirs() {
		files = append(files, dir+"/agent/kubelet.kubeconfig")
	}
	return files
}
