package seal

import (
	"bufio"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// trace is a kind of secret that stays on a node after its cleanup. seal reports each and removes none:
// they are mixed with images or users' data, or an operator may have put them there.
type trace struct {
	what string
	// patterns are the files to look at. They may have wildcards.
	patterns []string
	// sign is the content that shows the secret. If it is nil, any file or non-empty folder counts.
	sign   *regexp.Regexp
	advice string
	// bakedIn means that a template may hold this on purpose. --keep-tokens then accepts it, unless the host has been a node.
	bakedIn bool
}

const containerdDatabase = "/io.containerd.metadata.v1.bolt/meta.db"

var (
	// containerd's database keeps each container's environment, in free pages even after the container is deleted.
	podSign        = regexp.MustCompile(`KUBERNETES_SERVICE_HOST=|CATTLE_TOKEN=|/var/lib/kubelet/pods/`)
	containerSign  = regexp.MustCompile(`"io\.kubernetes\.pod\.name"|"io\.rancher\.rke\.container\.name"|"Image":"[^"]*rancher/rancher-agent`)
	cloudSign      = regexp.MustCompile(`(?i)(password|secret|token|key)"?[ \t]*[:=][ \t]*["']?[^\s"',}]`)
	joinTokenSign  = regexp.MustCompile(`(?m)(^|[{,])\s*"?((agent-)?token|etcd-s3-secret-key)"?: *["']?\w|(RKE2|K3S)_(AGENT_)?TOKEN=["']?\w`)
	kubeconfigSign = regexp.MustCompile(`(?s)server: https://127\.0\.0\.1:6443\s.*client-key-data: \S`)
)

// traces lists what to look for, given RKE2's and K3s's data directories and RKE's prefix paths.
func traces(dataDirs, prefixes []string, dockerDir string) []trace {
	const fresh = " Or build the template from a host that has never been a node."
	return []trace{{
		what:     "pods' Secrets and files",
		patterns: below(dataDirs, "/agent/containerd"+containerdDatabase, "/agent/containerd/io.containerd.snapshotter.*/snapshots"),
		advice:   "They cannot be parted from the images. Delete all of agent/containerd, and stage images with nodegate pull." + fresh,
	}, {
		what: "pods' Secrets", sign: podSign,
		patterns: []string{"/var/lib/containerd" + containerdDatabase, dockerDir + "/containerd/daemon" + containerdDatabase},
		advice:   "Stop Docker and containerd, and delete containerd's folder with any images that it holds." + fresh,
	}, {
		what: "a cluster's container", sign: containerSign, patterns: []string{dockerDir + "/containers/*/config.v2.json"},
		advice: "Only the image's own Docker can remove it. Run seal there, or name that engine in DOCKER_HOST.",
	}, {
		what: "a copy of a cluster's datastore",
		patterns: append(below(dataDirs, "/server/db/snapshots", "/server/db/etcd-old-*"),
			"/opt/rke/etcd-snapshots", "/opt/rke/etcd-snapshots-restore"),
		advice: "It holds every Secret of that cluster, and may be its only backup. Move it off this host.",
	}, {
		what:     "pods' volumes",
		patterns: append(below(dataDirs, "/storage/pvc-*"), "/opt/local-path-provisioner/pvc-*", "/var/lib/longhorn/replicas"),
		advice:   "This is users' data. Move it off this host, or delete it yourself.",
	}, {
		what: "a cluster's admin key", sign: kubeconfigSign, patterns: []string{"/root/.kube/config", "/home/*/.kube/config"},
		advice: "It is a copy of this node's kubeconfig. Delete it yourself.",
	}, {
		what: "cloud credentials", sign: cloudSign, bakedIn: true,
		patterns: slices.Concat(below(prefixes, "/etc/kubernetes/cloud-config"), below(dataDirs, "/etc/config-files/cloud-provider-config")),
		advice:   "Rancher writes this file again on each node. Delete it yourself.",
	}, {
		what: "an RKE2 or K3s token", sign: joinTokenSign, bakedIn: true,
		patterns: slices.Concat(
			below([]string{"/etc/rancher/rke2", "/etc/rancher/k3s"}, "/*config.y*ml*", "/config.yaml.d/*"),
			below([]string{"/etc/default", "/etc/sysconfig"}, "/rke2*", "/k3s*"),
			below([]string{"/etc/systemd/system", "/usr/lib/systemd/system", "/usr/local/lib/systemd/system"},
				"/rke2*.env", "/k3s*.env", "/rke2*.d/*", "/k3s*.d/*")),
		advice: "Rancher gives each node this setting. Take it out yourself.",
	}}
}

// below joins each folder with each name.
func below(dirs []string, names ...string) (paths []string) {
	for _, dir := range dirs {
		for _, name := range names {
			paths = append(paths, dir+name)
		}
	}
	return paths
}

// findTraces lists the secrets that a host keeps from its time as a node, leaving out what its cleanup will remove.
func (s *Search) findTraces(host *inventory.Host) (found []Residue) {
	root := host.Root
	s.wasNode = s.wasNode || host.Cluster || len(root.Match(state.Quarantines+"/*")) > 0
	s.dataDirs = distinct(s.dataDirs, host.DataDirs, []string{"/var/lib/rancher/rke2", "/var/lib/rancher/k3s"})
	s.prefixes = distinct(s.prefixes, host.Prefixes, []string{"", "/opt/rke"})
	s.kubeletDirs = distinct(s.kubeletDirs, host.KubeletDirs, below(s.prefixes, "/var/lib/kubelet"))

	for _, t := range traces(s.dataDirs, s.prefixes, dockerDir(root)) {
		if t.bakedIn && s.KeepTokens && !s.wasNode {
			continue
		}
		for _, pattern := range t.patterns {
			for _, name := range root.Glob(pattern) {
				if !cleanupRemoves(host, name) && shows(root, name, t.sign) {
					found = append(found, Residue{What: t.what + " in " + name, Advice: t.advice})
				}
			}
		}
	}
	return found
}

func distinct(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

func cleanupRemoves(host *inventory.Host, name string) bool {
	return slices.ContainsFunc(host.Paths, func(p inventory.Path) bool { return p.Name == name }) ||
		slices.ContainsFunc(host.Containers, func(c inventory.Container) bool { return c.ID == path.Base(path.Dir(name)) })
}

func dockerDir(root hostfs.Root) string {
	var daemon struct {
		DataRoot string `json:"data-root"`
	}
	if json.Unmarshal([]byte(root.Text("/etc/docker/daemon.json")), &daemon) != nil || !path.IsAbs(daemon.DataRoot) {
		return "/var/lib/docker"
	}
	return path.Clean(daemon.DataRoot)
}

// shows reports whether a path holds the secret that sign describes. What cannot be read may hold it, and so counts.
// The file is streamed, since a database can be of any size.
func shows(root hostfs.Root, name string, sign *regexp.Regexp) bool {
	full, err := root.Path(name)
	if err != nil {
		return true
	}
	info, err := os.Stat(full)
	switch {
	case err != nil:
		return !errors.Is(err, fs.ErrNotExist)
	case info.IsDir():
		entries, err := os.ReadDir(full)
		return sign == nil && (err != nil || len(entries) > 0)
	case !info.Mode().IsRegular() || info.Size() == 0:
		return false
	case sign == nil:
		return true
	}
	file, err := os.Open(full)
	if err != nil {
		return true
	}
	defer file.Close()
	return sign.MatchReader(bufio.NewReader(file))
}
