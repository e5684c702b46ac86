package inventory

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// Disposal is what cleanup does with a path.
type Disposal int

// The disposals.
const (
	// Delete is for what a cluster makes again by itself.
	Delete Disposal = iota
	// Unlink is for symlinks, and leaves anything else of that name.
	Unlink
	// Quarantine is for etcd data, certificates and settings.
	Quarantine
	// Detach is for a mount point that goes with its mount.
	Detach
)

// MovingSuffix marks a path on its way into a quarantine on another file system.
const MovingSuffix = ".nodegate-moving"

// Path is something that a cluster made.
type Path struct {
	Name     string
	Disposal Disposal
	// Identity means that a new cluster cannot work while this is in place.
	Identity bool
}

// group is entries of one directory. The directory itself always stays:
// it may be an operator's disk, and may hold an operator's files.
type group struct {
	dir      string
	entries  []string
	disposal Disposal
	identity bool
}

var rkeCertificates = group{"/etc/kubernetes/ssl", []string{
	"kube-ca*.pem", "kube-apiserver*.pem", "kube-controller-manager*.pem", "kube-scheduler*.pem", "kube-proxy*.pem", "kube-node*.pem",
	"kube-etcd-*.pem", "kube-kubelet-*.pem", "kube-admin*.pem", "kube-service-account-token*.pem", "kubecfg-kube-*.yaml",
}, Quarantine, true}

// These follow the kubelet's directory. Their names are proof enough that a kubelet made them.
var kubeletGroups = []group{
	{"", []string{"pki"}, Quarantine, true},
	{"", []string{
		"pods", "plugins", "plugins_registry", "plugin-containers", "pod-resources", "device-plugins",
		"cpu_manager_state", "memory_manager_state", "dra_manager_state", "allocated_pods_state", "actuated_pods_state",
	}, Delete, false},
}

// These follow RKE's prefix path, and are proof too.
var runtimeGroups = []group{
	{"/var/lib/cni/networks", []string{"cbr0", "k8s-pod-network"}, Delete, false},
	{"/var/lib", []string{"cri-dockerd", "dockershim"}, Delete, false},
}

var cniConfigs = group{"/etc/cni/net.d", []string{
	"10-canal.conflist", "10-calico.conflist", "10-calico.conf", "10-flannel.conflist", "10-flannel.conf", "10-weave.conflist", "calico-kubeconfig",
	"05-cilium.conflist", "05-cilium.conf", "00-multus.conf",
}, Quarantine, false}

// Other software uses these names too, so they count only where a cluster is known to have been.
var networkGroups = []group{
	{"/var/lib", []string{"calico"}, Delete, false},
	{"/var/lib/weave", []string{"weave-netdata.db"}, Delete, false},
	{"/var/lib/cni", []string{"flannel"}, Delete, false},
	{"/run", []string{"calico", "flannel"}, Delete, false},
	{"/run/secrets", []string{"kubernetes.io"}, Delete, false},
	{"/var/log", []string{"pods"}, Delete, false},
	{"/var/log/containers", []string{"*_*_*-*.log"}, Unlink, false},
}

// These count only where RKE is known to have been.
var rkeGroups = []group{
	{"/etc/kubernetes/ssl", []string{"encryption.yaml"}, Quarantine, true},
	{"/etc/kubernetes/ssl/certs", []string{"serverca"}, Quarantine, false},
	{"/etc/kubernetes", []string{".tmp"}, Quarantine, true},
	{"/var/lib/rancher/rke/log", []string{"*.log"}, Unlink, false},
}

var rkeEtcd = group{"/var/lib/etcd", []string{"member"}, Quarantine, true}

// The prefixes that RKE picks by itself, on Flatcar and on Boot2Docker.
var usualPrefixes = []string{"/opt/rke", "/mnt/sda1/rke"}

func (h *Host) readPaths() {
	prefixes := slices.Concat([]string{""}, usualPrefixes, h.Prefixes)
	slices.Sort(prefixes)
	prefixes = slices.Compact(prefixes)

	if h.add(prefixes, rkeCertificates) {
		h.RKE = true
	}
	kubeletDirs := slices.Clone(h.KubeletDirs)
	for _, prefix := range prefixes {
		kubeletDirs = append(kubeletDirs, prefix+"/var/lib/kubelet")
	}
	h.add(kubeletDirs, kubeletGroups...)
	for _, c := range h.Bystanders {
		// Such as K3s in Docker. Monitoring agents mount it read-only, or only a part of it.
		if i := slices.IndexFunc(c.Writable, func(source string) bool { return slices.Contains(kubeletDirs, source) }); i >= 0 && !h.Has(Kubelet) {
			addOnce(&h.Others, "the container "+c.Name+", which writes to "+c.Writable[i])
		}
	}
	h.add(prefixes, runtimeGroups...)
	h.add([]string{""}, cniConfigs)
	if h.Cluster = h.Cluster || h.RKE || h.Distributed || len(h.Paths) > 0; h.Cluster {
		h.add([]string{""}, networkGroups...)
	}
	if h.RKE {
		h.add(prefixes, rkeGroups...)
	}
	for _, prefix := range prefixes {
		dir := prefix + rkeEtcd.dir
		if h.RKE && (!h.hasOwnEtcd() || prefix != "") && !h.bystanderMounts(dir) {
			h.add([]string{prefix}, rkeEtcd)
		} else if h.Root.Exists(dir + "/member") {
			h.StrangeEtcd = append(h.StrangeEtcd, dir+"/member")
			h.Held = append(h.Held, HeldPath{Name: dir + "/member", Reason: "nothing shows that this etcd was a cluster's"})
		}
	}
}

func (h *Host) bystanderMounts(dir string) bool {
	return slices.ContainsFunc(h.Bystanders, func(c Container) bool {
		return slices.ContainsFunc(c.Sources, func(source string) bool { return strings.HasPrefix(source+"/", dir+"/") })
	})
}

// add notes the entries that exist, and reports whether there were any.
func (h *Host) add(prefixes []string, groups ...group) (found bool) {
	for _, prefix := range prefixes {
		for _, g := range groups {
			for _, name := range h.Root.Match(prefix + g.dir + "/*") {
				name = strings.TrimSuffix(name, MovingSuffix)
				if g.matches(name) && (g.disposal != Unlink || h.Root.IsSymlink(name)) {
					found = true
					h.note(Path{Name: name, Disposal: g.disposal, Identity: g.identity})
				}
			}
		}
	}
	return found
}

func (g group) matches(name string) bool {
	return slices.ContainsFunc(g.entries, func(pattern string) bool {
		ok, _ := path.Match(pattern, path.Base(name))
		return ok
	})
}

func (h *Host) note(p Path) {
	if !h.noted[p.Name] && !slices.Contains(h.Keep, p.Name) {
		h.noted[p.Name] = true
		h.Paths = append(h.Paths, p)
	}
}

var datastore = regexp.MustCompile(`/(etcd/member|server/db/(etcd|state\.db))$`)

// IsDatastore reports whether a path is where a cluster keeps its data.
func IsDatastore(name string) bool { return datastore.MatchString(name) }

// HasEtcdData reports whether a cluster's etcd data is here.
func (h *Host) HasEtcdData() bool {
	return slices.ContainsFunc(h.Paths, func(p Path) bool { return IsDatastore(p.Name) })
}

// HeldPath is a path that cleanup leaves, because something else uses it or may use it.
type HeldPath struct{ Name, Reason string }

// DatastoreOf returns the datastore that a side file belongs to, such as SQLite's write-ahead log. Any other path is returned as it is.
func DatastoreOf(name string) string {
	for _, suffix := range []string{"-wal", "-shm", "-tmp"} {
		if main := strings.TrimSuffix(name, suffix); IsDatastore(main) {
			return main
		}
	}
	return name
}
