package inventory

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Disposal is what cleanup does with a path.
type Disposal int

const (
	// Delete is for what a cluster makes again by itself.
	Delete Disposal = iota
	// Unlink deletes a symlink, and leaves anything else of that name.
	Unlink
	// Quarantine is for etcd data, certificates and settings, which are moved and never deleted.
	Quarantine
	// Detach is for a mount point, which is unmounted and then deleted.
	Detach
)

// MovingSuffix marks a path on its way into a quarantine on another file system.
const MovingSuffix = ".nodegate-moving"

// Path is a file or directory that a cluster made.
type Path struct {
	Name     string
	Disposal Disposal
	// Identity means that a new cluster cannot work while this is in place.
	Identity bool
	// Login means that it may hold the cluster's logins, and that it is only a copy of what Rancher has.
	Login bool
}

// HeldPath is a path that cleanup leaves, because something else uses it or may use it.
type HeldPath struct{ Name, Reason string }

// noBase is the list of base directories for groups whose dir is absolute.
var noBase = []string{""}

// readDistributionPaths finds the files of RKE2, K3s and the system agent. It adds the data before the config files,
// which Standalone relies on.
func (h *Host) readDistributionPaths(ctx context.Context) {
	var freeDataDirs []string
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(h.dataDirs()))) {
		if reason := h.dataDirUser(ctx, dir); reason != "" {
			h.holdDataDir(dir, reason)
		} else if h.firstExisting(dir+"/agent", dir+"/server") != "" {
			freeDataDirs = append(freeDataDirs, dir)
		}
	}
	before := len(h.Paths)
	h.add(freeDataDirs, dataGroups...)
	h.add(h.agentDirs(), agentIdentity, agentPlans)
	h.add(noBase, agentID)
	h.add([]string{"/etc/rancher/rke2", "/etc/rancher/k3s"}, configGroups...)
	h.Distributed = h.Distributed || len(h.Paths) > before || h.Distribution() != ""
	if !h.Distributed {
		return
	}
	h.add(freeDataDirs, usedDataGroups...)
	h.add(h.agentDirs(), agentInterlock)
	h.add(noBase, usedGroups...)
	for _, file := range h.joinConfigs {
		h.addPath(Path{Name: file, Disposal: Quarantine, Identity: true})
	}
	h.addPodNamespaces()
	for _, pod := range h.Root.Match("/var/log/pods/cattle-system_rancher-*") {
		if h.Distribution() != "" && h.Root.Exists(pod+"/rancher") {
			h.RancherPod, _, _ = strings.Cut(strings.TrimPrefix(path.Base(pod), "cattle-system_"), "_")
		}
	}
}

// holdDataDir keeps a data directory's datastore, certificates and tokens, and the config files that hold its tokens too.
func (h *Host) holdDataDir(dir, reason string) {
	data := h.find([]string{dir}, slices.Concat(dataGroups, usedDataGroups)...)
	if len(data) == 0 {
		return
	}
	h.hold(data, reason)
	if h.clusterContainerUsing(dir) == "" && slices.ContainsFunc(data, func(p Path) bool { return IsDatastore(p.Name) }) {
		h.ownDataHeld = true
	}
	for _, name := range distributions {
		if !slices.Contains(h.dataDirsOf(name), dir) {
			continue
		}
		configDir := "/etc/rancher/" + name
		h.hold(h.find([]string{configDir}, configGroups...), reason)
		for _, file := range h.joinConfigs {
			if within(file, configDir) {
				h.hold([]Path{{Name: file}}, reason)
			}
		}
	}
}

// addPodNamespaces adds the pods' network namespaces. Podman names its own in the same way, so one that an outsider is in stays.
func (h *Host) addPodNamespaces() {
	if !h.Root.Live() {
		return
	}
	for _, name := range h.Root.Match("/run/netns/cni-*") {
		var info unix.Stat_t
		if unix.Stat(name, &info) != nil {
			continue
		}
		namespace := fmt.Sprintf("net:[%d]", info.Ino)
		if slices.ContainsFunc(h.outsiders, func(t *task) bool { return t.netNamespace == namespace }) {
			continue
		}
		if reason := h.unreadableOutsider(); reason != "" {
			h.hold([]Path{{Name: name}}, reason)
		}
		h.addPath(Path{Name: name, Disposal: Detach})
	}
}

// prefixes lists RKE1's possible prefix paths. The empty one stands for none.
func (h *Host) prefixes() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(noBase, h.guessedPrefixes, h.Prefixes))))
}

func (h *Host) kubeletDirs() []string {
	dirs := slices.Clone(h.KubeletDirs)
	for _, prefix := range h.prefixes() {
		dirs = append(dirs, prefix+"/var/lib/kubelet")
	}
	return dirs
}

// readRKEPaths finds RKE1's certificates, settings and etcd data.
func (h *Host) readRKEPaths(ctx context.Context) {
	prefixes := h.prefixes()
	h.RKE = h.RKE || len(h.find(prefixes, rkeCertificates)) > 0
	for _, prefix := range prefixes {
		h.holdForeignEtcd(ctx, prefix)
	}
	if h.RKE {
		h.add(prefixes, rkeCertificates, rkeEncryptionKey)
		h.add(prefixes, rkeGroups...)
		h.add(prefixes, rkeEtcd)
	}
}

// holdForeignEtcd keeps the etcd data below one prefix path, unless it is RKE1's and nothing else uses it.
func (h *Host) holdForeignEtcd(ctx context.Context, prefix string) {
	data := h.find([]string{prefix}, rkeEtcd)
	if len(data) == 0 {
		return
	}
	reason := "nothing shows that this etcd was a cluster's"
	if h.RKE {
		reason = h.rkeEtcdUser(ctx, prefix, data[0].Name)
	}
	if reason == "" {
		return
	}
	h.hold(data, reason)
	h.StrangeEtcd = append(h.StrangeEtcd, data[0].Name)
	// If RKE1 ran etcd here, the data may be useless without its keys. A worker's certificates have nothing to do with it.
	if h.hasRKEEtcdCertificate(prefix) {
		h.ownDataHeld = true
		h.hold(h.find([]string{prefix}, rkeCertificates, rkeEncryptionKey), reason)
	}
}

func (h *Host) hasRKEEtcdCertificate(prefix string) bool {
	return len(h.Root.Match(prefix+rkeCertificates.dir+"/kube-etcd-*.pem")) > 0
}

// readNodePaths finds what any cluster leaves: the files of the kubelet, of the container runtime and of the network plugin.
func (h *Host) readNodePaths() {
	h.add(h.kubeletDirs(), kubeletGroups...)
	h.add(h.prefixes(), runtimeGroups...)
	h.addCNIConfigs()
	h.Cluster = h.Cluster || h.RKE || h.Distributed || len(h.Paths) > 0
	if h.Cluster {
		h.add(noBase, cniGroups...)
		h.add(noBase, networkGroups...)
	}
}

// find lists the entries of the groups that exist below the base directories.
func (h *Host) find(bases []string, groups ...group) (found []Path) {
	for _, base := range bases {
		for _, g := range groups {
			for _, name := range h.Root.Match(base + g.dir + "/*") {
				// An entry whose move was cut off is listed under its own name, so that the move is finished.
				name = strings.TrimSuffix(name, MovingSuffix)
				if g.matches(name) && (g.disposal != Unlink || h.Root.IsSymlink(name)) {
					found = append(found, Path{Name: name, Disposal: g.disposal, Identity: g.identity, Login: g.login})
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

// add puts the existing entries of the groups into Paths, or into Held if a standalone network plugin owns them.
func (h *Host) add(bases []string, groups ...group) {
	for _, g := range groups {
		found := h.find(bases, g)
		if reason := h.standalonePlugins[g.plugin]; reason != "" {
			h.hold(found, reason)
		}
		for _, p := range found {
			h.addPath(p)
		}
	}
}

// addPath adds a path to Paths, unless it is already listed or held, is to be kept, or is in the data of another container's cluster.
func (h *Host) addPath(p Path) {
	if reason := h.clusterContainerUsing(p.Name); reason != "" {
		h.hold([]Path{p}, reason)
	}
	if !h.seenPaths[p.Name] && !slices.Contains(h.Keep, p.Name) {
		h.seenPaths[p.Name] = true
		h.Paths = append(h.Paths, p)
	}
}

// hold puts paths into Held, which keeps them out of Paths from then on.
func (h *Host) hold(paths []Path, reason string) {
	for _, p := range paths {
		if !h.seenPaths[p.Name] {
			h.seenPaths[p.Name] = true
			h.Held = append(h.Held, HeldPath{Name: p.Name, Reason: reason})
		}
	}
}

// matchAll lists the paths that match any of the patterns, which may have wildcards in their last element only.
func (h *Host) matchAll(patterns ...string) (found []string) {
	for _, pattern := range patterns {
		found = append(found, h.Root.Match(pattern)...)
	}
	return found
}

// firstExisting returns the first of the paths that exists, or "".
func (h *Host) firstExisting(names ...string) string {
	if i := slices.IndexFunc(names, h.Root.Exists); i >= 0 {
		return names[i]
	}
	return ""
}

// within reports whether name is dir or lies below it. Both are clean, absolute paths.
func within(name, dir string) bool {
	return dir == "/" || name == dir || strings.HasPrefix(name, dir+"/")
}

// overlap reports whether either path is within the other.
func overlap(a, b string) bool { return within(a, b) || within(b, a) }
