package docker

import (
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// containerdRoot matches the key root before the first table of containerd's config. Plugins have keys of that name too.
var containerdRoot = regexp.MustCompile(`\A(?:[ \t]*(?:[^\[\s].*)?\n)*?[ \t]*root\s*=\s*["'](/[^"']*)`)

// ImageDir returns the folder in which an engine keeps its images. With containerd's image store, which a new install of
// Docker 29 has, that is containerd's folder. It is below the engine's own only if the engine started containerd itself.
func ImageDir(root hostfs.Root, info Info) string {
	inContainerd := slices.Contains(info.DriverStatus, [2]string{"driver-type", "io.containerd.snapshotter.v1"})
	if !inContainerd || info.Containerd != nil && strings.Contains(info.Containerd.Address, "docker/containerd/") {
		return info.DockerRootDir
	}
	if set := containerdRoot.FindStringSubmatch(root.Text("/etc/containerd/config.toml")); set != nil {
		return set[1]
	}
	return "/var/lib/containerd"
}
