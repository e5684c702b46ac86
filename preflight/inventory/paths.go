package inventory

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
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

// pathSorter sorts a host's files into Paths and Held, once its containers, units and processes are known.
type pathSorter struct {
	host *Host
	// These are as the scanner found them.
	prefixes, kubeletDirs, joinConfigs []string
	// seen holds every name in Paths and Held.
	seen map[string]bool
}

// noBase is the list of base directories for groups whose dir is absolute.
var noBase = []string{""}

// readDistributionPaths finds the files of RKE2, K3s and the system agent. It adds the data before the config files,
// which Standalone relies on.
func (s *pathSorter) readDistributionPaths(ctx context.Context) {
	h := s.host
	var freeDataDirs []string
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(h.dataDirs()))) {
		if reason := s.dataDirUser(ctx, dir); reason != "" {
			s.holdDataDir(dir, reason)
		} else if firstExisting(h.Root, dir+"/agent", dir+"/server") != "" {
			freeDataDirs = append(freeDataDirs, dir)
		}
	}
	before := len(h.Paths)
	s.add(freeDataDirs, dataGroups...)
	s.add(h.agentDirs(), agentIdentity, agentPlans)
	s.add(noBase, agentID)
	s.add([]string{"/etc/rancher/rke2", "/etc/rancher/k3s"}, configGroups...)
	h.Distributed = h.Distributed || len(h.Paths) > before || h.Distribution() != ""
	if !h.Distributed {
		return
	}
	s.add(freeDataDirs, usedDataGroups...)
	s.add(h.agentDirs(), agentInterlock)
	s.add(noBase, usedGroups...)
	for _, file := range s.joinConfigs {
		s.addPath(Path{Name: file, Disposal: Quarantine, Identity: true})
	}
	s.addPodNamespaces()
	for _, pod := range h.Root.Match("/var/log/pods/cattle-system_rancher-*") {
		if h.Distribution() != "" && h.Root.Exists(pod+"/rancher") {
			h.RancherPod, _, _ = strings.Cut(strings.TrimPrefix(path.Base(pod), "cattle-system_"), "_")
		}
	}
}

// holdDataDir keeps a data directory's datastore, certificates and tokens, and the config files that hold its tokens too.
func (s *pathSorter) holdDataDir(dir, reason string) {
	h := s.host
	data := find(h.Root, []string{dir}, slices.Concat(dataGroups, usedDataGroups)...)
	if len(data) == 0 {
		return
	}
	s.hold(data, reason)
	if h.outside.clusterContainerUsing(dir) == "" && slices.ContainsFunc(data, func(p Path) bool { return IsDatastore(p.Name) }) {
		h.ownDataHeld = true
	}
	for _, name := range distributions {
		if !slices.Contains(h.dataDirsOf(name), dir) {
			continue
		}
		configDir := "/etc/rancher/" + name
		s.hold(find(h.Root, []string{configDir}, configGroups...), reason)
		for _, file := range s.joinConfigs {
			if within(file, configDir) {
				s.hold([]Path{{Name: file}}, reason)
			}
		}
	}
}

// addPodNamespaces adds the pods' network namespaces. Podman names its own in the same way, so one that an outsider is in stays.
func (s *pathSorter) addPodNamespaces() {
	h := s.host
	if !h.Root.Live() {
		return
	}
	for _, name := range h.Root.Match("/run/netns/cni-*") {
		id, err := identify(name)
		if err != nil {
			continue
		}
		namespace := fmt.Sprintf("net:[%d]", id.inode)
		if slices.ContainsFunc(h.outside.processes, func(t *task) bool { return t.netNamespace == namespace }) {
			continue
		}
		if reason := h.outside.unreadableOutsider(); reason != "" {
			s.hold([]Path{{Name: name}}, reason)
		}
		s.addPath(Path{Name: name, Disposal: Detach})
	}
}

// prefixes lists RKE1's possible prefix paths. The empty one stands for none.
func (s *scanner) prefixes() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(noBase, s.guessedPrefixes, s.host.Prefixes))))
}

func (s *scanner) kubeletDirs() []string {
	dirs := slices.Clone(s.host.KubeletDirs)
	for _, prefix := range s.prefixes() {
		dirs = append(dirs, prefix+"/var/lib/kubelet")
	}
	return dirs
}

// readRKEPaths finds RKE1's certificates, settings and etcd data.
func (s *pathSorter) readRKEPaths(ctx context.Context) {
	h := s.host
	h.RKE = h.RKE || len(find(h.Root, s.prefixes, rkeCertificates)) > 0
	for _, prefix := range s.prefixes {
		s.holdForeignEtcd(ctx, prefix)
	}
	if h.RKE {
		s.add(s.prefixes, rkeCertificates, rkeEncryptionKey)
		s.add(s.prefixes, rkeGroups...)
		s.add(s.prefixes, rkeEtcd)
	}
}

// holdForeignEtcd keeps the etcd data below one prefix path, unless it is RKE1's and nothing else uses it.
func (s *pathSorter) holdForeignEtcd(ctx context.Context, prefix string) {
	h := s.host
	data := find(h.Root, []string{prefix}, rkeEtcd)
	if len(data) == 0 {
		return
	}
	reason := "nothing shows that this etcd was a cluster's"
	if h.RKE {
		reason = s.rkeEtcdUser(ctx, prefix, data[0].Name)
	}
	if reason == "" {
		return
	}
	s.hold(data, reason)
	h.StrangeEtcd = append(h.StrangeEtcd, data[0].Name)
	// If RKE1 ran etcd here, the data may be useless without its keys. A worker's certificates have nothing to do with it.
	if hasRKEEtcdCertificate(h.Root, prefix) {
		h.ownDataHeld = true
		s.hold(find(h.Root, []string{prefix}, rkeCertificates, rkeEncryptionKey), reason)
	}
}

func hasRKEEtcdCertificate(root hostfs.Root, prefix string) bool {
	return len(root.Match(prefix+rkeCertificates.dir+"/kube-etcd-*.pem")) > 0
}

// readNodePaths finds what any cluster leaves: the files of the kubelet, of the container runtime and of the network plugin.
func (s *pathSorter) readNodePaths() {
	h := s.host
	s.add(s.kubeletDirs, kubeletGroups...)
	s.add(s.prefixes, runtimeGroups...)
	s.addCNIConfigs()
	h.Cluster = h.Cluster || h.RKE || h.Distributed || len(h.Paths) > 0
	if h.Cluster {
		s.add(noBase, cniGroups...)
		s.add(noBase, networkGroups...)
	}
}

// find lists the entries of the groups that exist below the base directories.
func find(root hostfs.Root, bases []string, groups ...group) (found []Path) {
	for _, base := range bases {
		for _, g := range groups {
			for _, name := range root.Match(base + g.dir + "/*") {
				// An entry whose move was cut off is listed under its own name, so that the move is finished.
				name = strings.TrimSuffix(name, MovingSuffix)
				if g.matches(name) && (g.disposal != Unlink || root.IsSymlink(name)) {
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
func (s *pathSorter) add(bases []string, groups ...group) {
	for _, g := range groups {
		found := find(s.host.Root, bases, g)
		if reason := s.host.standalonePlugins[g.plugin]; reason != "" {
			s.hold(found, reason)
		}
		for _, p := range found {
			s.addPath(p)
		}
	}
}

// addPath adds a path to Paths, unless it is already listed or held, is to be kept, or is in the data of another container's cluster.
func (s *pathSorter) addPath(p Path) {
	h := s.host
	if reason := h.outside.clusterContainerUsing(p.Name); reason != "" {
		s.hold([]Path{p}, reason)
	}
	if !s.seen[p.Name] && !slices.Contains(h.Keep, p.Name) {
		s.seen[p.Name] = true
		h.Paths = append(h.Paths, p)
	}
}

// hold puts paths into Held, which keeps them out of Paths from then on.
func (s *pathSorter) hold(paths []Path, reason string) {
	for _, p := range paths {
		if !s.seen[p.Name] {
			s.seen[p.Name] = true
			s.host.Held = append(s.host.Held, HeldPath{Name: p.Name, Reason: reason})
		}
	}
}

// matchAll lists the paths that match any of the patterns, which may have wildcards in their last element only.
func matchAll(root hostfs.Root, patterns ...string) (found []string) {
	for _, pattern := range patterns {
		found = append(found, root.Match(pattern)...)
	}
	return found
}

// firstExisting returns the first of the paths that exists, or "".
func firstExisting(root hostfs.Root, names ...string) string {
	if i := slices.IndexFunc(names, root.Exists); i >= 0 {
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
