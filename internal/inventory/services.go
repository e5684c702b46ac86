package inventory

import (
	"os"
	"path"
	"regexp"
	"strings"
)

var (
	kubernetesUnit    = regexp.MustCompile(`^(kubelet|rke2-.*|k3s.*|k0s.*|rancher-system-agent|snap\.microk8s\..*|snap\.k8s\..*)\.service$`)
	kubernetesProcess = regexp.MustCompile(`^(kubelet|kubelite|rke2|k3s|k3s-server|k3s-agent|k0s|rancher-system-)$`)
	etcdUnit          = regexp.MustCompile(`^etcd.*\.service$`)
)

// readServices looks for a Kubernetes outside Docker, and reports whether the host runs an etcd of its own.
func (h *Host) readServices() (etcd bool) {
	for _, dir := range h.Root.Match("/etc/systemd/system/*.wants") {
		for _, link := range h.Root.Match(dir + "/*.service") {
			unit := path.Base(link)
			if kubernetesUnit.MatchString(unit) {
				addOnce(&h.Others, "the enabled unit "+unit)
			}
			etcd = etcd || etcdUnit.MatchString(unit)
		}
	}
	if !h.Root.Live() {
		return etcd
	}
	// Containers have mount namespaces of their own. That leaves out RKE's kubelet, and the K3s inside a Rancher container.
	own, _ := os.Readlink("/proc/self/ns/mnt")
	first, _ := os.Readlink("/proc/1/ns/mnt")
	for _, dir := range h.Root.Match("/proc/[0-9]*") {
		comm, _ := os.ReadFile(dir + "/comm")
		name := strings.TrimSpace(string(comm))
		if name != "etcd" && !kubernetesProcess.MatchString(name) {
			continue
		}
		if namespace, err := os.Readlink(dir + "/ns/mnt"); err != nil || namespace != own && namespace != first {
			continue
		}
		if name == "etcd" {
			etcd = true
		} else {
			addOnce(&h.Others, "the process "+name+" (pid "+path.Base(dir)+")")
		}
	}
	return etcd
}
