package inventory

import (
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

var distributions = []string{"rke2", "k3s"}

// rancherConfig is the file in which Rancher's plan configures a distribution. Only a host that Rancher set up has it.
func rancherConfig(distribution string) string {
	return "/etc/rancher/" + distribution + "/config.yaml.d/50-rancher.yaml"
}

func defaultDataDir(distribution string) string { return "/var/lib/rancher/" + distribution }

func (h *Host) dataDirs() []string {
	return slices.Concat([]string{defaultDataDir("rke2"), defaultDataDir("k3s")}, h.DataDirs)
}

// dataDirsOf lists where one distribution may keep its data. A custom directory may be either distribution's.
func (h *Host) dataDirsOf(distribution string) []string {
	return append([]string{defaultDataDir(distribution)}, h.customDataDirs()...)
}

func (h *Host) customDataDirs() []string {
	return slices.DeleteFunc(slices.Clone(h.DataDirs), func(dir string) bool {
		return dir == defaultDataDir("rke2") || dir == defaultDataDir("k3s")
	})
}

func (h *Host) agentDirs() []string {
	return slices.Concat([]string{AgentVarDir, AgentConfigDir + "/var"}, h.AgentDirs)
}

var (
	dataDirOption = regexp.MustCompile(`(?:--data-dir|\s'?-d|_DATA_DIR)['"]?(?:=|[\s\\]+)['"]?(/[^\s'"]+)`)
	kubeletRoot   = regexp.MustCompile(`"(?:--)?root-dir=(/[^"]+)"`)
	commentLine   = regexp.MustCompile(`(?m)^\s*[#;].*$`)
)

// readDistributionConfig finds the directories that RKE2, K3s and the system agent were told to use, and the agent's connection.
func (s *scanner) readDistributionConfig() {
	h := s.host
	for _, name := range distributions {
		dir := "/etc/rancher/" + name
		for _, file := range matchAll(h.Root, dir+"/config.yaml", dir+"/config.yaml.d/*.y*ml") {
			s.readConfigFile(file)
		}
		for _, unit := range h.units().starting(name) {
			environment := []string{
				"/etc/systemd/system/" + unit + ".env", "/etc/default/" + strings.TrimSuffix(unit, ".service"),
				"/etc/sysconfig/" + strings.TrimSuffix(unit, ".service"),
			}
			for _, file := range slices.Concat([]string{h.units().file(unit)}, h.units().dropIns(unit), environment) {
				raw, _ := h.Root.ReadFile(file)
				if m := dataDirOption.FindSubmatch(commentLine.ReplaceAll(raw, nil)); m != nil {
					addDir(&h.DataDirs, string(m[1]))
				}
				s.externalRuntime = s.externalRuntime || strings.Contains(string(raw), "--container-runtime-endpoint")
			}
		}
	}

	var agent struct{ ConnectionInfoFile string }
	raw, _ := h.Root.ReadFile(AgentConfigDir + "/config.yaml")
	if yaml.Unmarshal(raw, &agent) == nil && h.Root.Exists(agent.ConnectionInfoFile) {
		addDir(&h.AgentDirs, path.Dir(agent.ConnectionInfoFile))
	}
	for _, dir := range h.agentDirs() {
		raw, _ := h.Root.ReadFile(dir + "/" + ConnectionFile)
		if c, ok := ParseConnection(raw); ok {
			h.Connection, c.File = c, dir+"/"+ConnectionFile
		}
	}
}

// starting lists the units that can start a distribution: those with its usual names, installed or not,
// and any other that runs it. A backup job with a similar name is left out, since its options may name a copy of the data.
func (u unitFiles) starting(distribution string) []string {
	names := slices.DeleteFunc(slices.Clone(clusterUnits), func(name string) bool { return !strings.HasPrefix(name, distribution) })
	for _, name := range u.installed(distribution + "*.service") {
		if startsNode(u.commandOf(name), distribution) {
			addOnce(&names, name)
		}
	}
	return names
}

// readConfigFile reads one of RKE2's or K3s's config files. A file that does not parse gives no hints.
func (s *scanner) readConfigFile(file string) {
	h := s.host
	var config struct {
		DataDir  string `json:"data-dir"`
		NodeName string `json:"node-name"`
		Server   string `json:"server"`
		Token    string `json:"token"`
		Runtime  string `json:"container-runtime-endpoint"`
		// Each of these is a string or a list of strings.
		KubeletArg     json.RawMessage `json:"kubelet-arg"`
		MoreKubeletArg json.RawMessage `json:"kubelet-arg+"`
	}
	raw, _ := h.Root.ReadFile(file)
	_ = yaml.Unmarshal(raw, &config)
	addDir(&h.DataDirs, config.DataDir)
	// The setting alone does not show that a kubelet ever used the directory. The state file that every kubelet writes does.
	m := kubeletRoot.FindSubmatch(slices.Concat(config.KubeletArg, config.MoreKubeletArg))
	if m != nil && h.Root.Exists(string(m[1])+"/cpu_manager_state") {
		addDir(&h.KubeletDirs, string(m[1]))
	}
	if config.NodeName != "" {
		h.DistributionNode = config.NodeName
	}
	if config.Server != "" || config.Token != "" {
		s.joinConfigs = append(s.joinConfigs, file)
	}
	s.externalRuntime = s.externalRuntime || config.Runtime != ""
}

// addDir adds a configured directory to a list, unless it is relative or is the root.
func addDir(list *[]string, dir string) {
	dir = path.Clean(dir)
	if path.IsAbs(dir) && dir != "/" {
		addOnce(list, dir)
	}
}

// Distribution names something that shows RKE2, K3s or the system agent to be running or enabled here. It returns "" if nothing does.
func (h *Host) Distribution() string {
	for _, unit := range h.Units {
		if len(unit.Links) > 0 {
			return "the enabled unit " + unit.Name
		}
	}
	if len(h.Processes) > 0 {
		return h.Processes[0].String()
	}
	return ""
}

// Active reports whether anything of a cluster runs here, or would at boot.
func (h *Host) Active() bool {
	// Rancher's cleaner does not count. It leaves its own container behind once the cluster has let the node go.
	return h.Distribution() != "" || slices.ContainsFunc(h.Containers, func(c Container) bool { return c.Name != Cleaner })
}

// Standalone reports whether the host has an RKE2 or K3s that Rancher did not set up. That is one which is running
// or enabled, or which has run and is still installed. The system agent's connection says nothing about such a cluster:
// it belongs to an imported cluster, or to an earlier one.
//
// Cleanup moves Rancher's config file only after the data, so a cleanup that was cut off does not make this true.
func (h *Host) Standalone() bool {
	// Rancher names the plans of a custom cluster's nodes custom-*. Any other plan is an imported cluster's.
	if h.Connection != nil && !strings.HasPrefix(h.Connection.SecretName, "custom-") && h.Distribution() != "" {
		return true
	}
	provisioned := func(name string) bool { return h.Root.Exists(rancherConfig(name)) }
	return slices.ContainsFunc(distributions, func(name string) bool {
		dirs := h.dataDirsOf(name)
		if slices.ContainsFunc(distributions, provisioned) {
			// A custom data directory is then taken to be that of the distribution which Rancher set up.
			dirs = []string{defaultDataDir(name)}
		}
		return !provisioned(name) && (h.inService(name) || h.hasRunIn(dirs) && h.isInstalled(name))
	})
}

func (h *Host) inService(distribution string) bool {
	return slices.ContainsFunc(h.Units, func(u Unit) bool { return strings.HasPrefix(u.Name, distribution) && len(u.Links) > 0 }) ||
		slices.ContainsFunc(h.Processes, func(p Process) bool { return p.Role == DistributionRole && strings.HasPrefix(p.Name, distribution) })
}

func (h *Host) isInstalled(distribution string) bool {
	return firstExisting(h.Root, append(inBinDirs(distribution), "/opt/"+distribution+"/bin/"+distribution)...) != "" ||
		slices.ContainsFunc(h.units().starting(distribution), func(name string) bool { return h.units().file(name) != "" })
}

// hasRunIn reports whether one of the data directories holds a datastore or a node's certificates.
// The data of a Rancher container does not count, because the host's own programs did not make it.
func (h *Host) hasRunIn(dataDirs []string) bool {
	return slices.ContainsFunc(dataDirs, func(dir string) bool {
		return h.outside.clusterContainerUsing(dir) == "" && len(find(h.Root, []string{dir}, dataGroups...)) > 0
	})
}

// RKE1Kubeconfigs lists where the kubelet of RKE1 may keep its credentials.
func (h *Host) RKE1Kubeconfigs() (files []string) {
	for _, prefix := range append([]string{""}, h.Prefixes...) {
		files = append(files, prefix+"/etc/kubernetes/ssl/kubecfg-kube-node.yaml")
	}
	return files
}

// Kubeconfigs lists where the kubelet of RKE2 or K3s may keep its credentials.
func (h *Host) Kubeconfigs() (files []string) {
	for _, dir := range h.dataDirs() {
		files = append(files, dir+"/agent/kubelet.kubeconfig")
	}
	return files
}
