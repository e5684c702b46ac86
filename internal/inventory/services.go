package inventory

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// AgentUnit is Rancher's agent on RKE2 and K3s hosts.
const AgentUnit = "rancher-system-agent.service"

// The units that cleanup stops. The agent is first, because it would put the others back.
var clusterUnits = []string{AgentUnit, "rke2-server.service", "rke2-agent.service", "k3s.service", "k3s-agent.service"}

var otherKubernetesUnit = regexp.MustCompile(`^(kubelet|k3s-.*|k0s.*|snap\.microk8s\..*|snap\.k8s\..*)\.service$`)

var unitDirs = []string{"/etc/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}

// Unit is an installed unit of RKE2, K3s or their agent.
type Unit struct {
	Name string
	// Links enable it.
	Links []string
}

func (h *Host) readUnits() {
	h.enabled = map[string][]string{}
	for _, dir := range slices.Concat(h.Root.Match("/etc/systemd/system/*.wants"), h.Root.Match("/etc/systemd/system/*.requires")) {
		for _, link := range h.Root.Match(dir + "/*") {
			unit := path.Base(link)
			h.enabled[unit] = append(h.enabled[unit], link)
			if otherKubernetesUnit.MatchString(unit) && !slices.Contains(clusterUnits, unit) {
				addOnce(&h.Others, "the enabled unit "+unit)
			}
		}
	}
	for _, unit := range clusterUnits {
		if len(h.enabled[unit]) > 0 || slices.ContainsFunc(unitDirs, func(dir string) bool { return h.Root.Exists(dir + "/" + unit) }) {
			h.Units = append(h.Units, Unit{Name: unit, Links: h.enabled[unit]})
		}
	}
}

// Enabled reports whether a unit starts at boot.
func (h *Host) Enabled(unit string) bool { return len(h.enabled[unit]) > 0 }

// Runs reports whether a program runs on the host, outside any container.
func (h *Host) Runs(program string) bool { return h.programs[program] }

// Distribution names what shows that RKE2, K3s or their agent is in service here, or is empty.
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
	// Rancher's cleaner leaves its own container behind, once the cluster has let the node go.
	return h.Distribution() != "" || slices.ContainsFunc(h.Containers, func(c Container) bool { return c.Name != Cleaner })
}

// hasOwnEtcd reports whether the host runs an etcd as a service of its own.
func (h *Host) hasOwnEtcd() bool {
	for unit := range h.enabled {
		if strings.HasPrefix(unit, "etcd") {
			return true
		}
	}
	return h.Runs("etcd")
}
