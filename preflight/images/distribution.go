package images

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/nodegate/nodegate/preflight/node"
)

// agentFolder is where Rancher's system agent looks for the installer image, whatever its other directories are.
const agentFolder = "/var/lib/rancher/agent/images"

var installerImage = regexp.MustCompile(`(^|/)system-agent-installer-(rke2|k3s)[^/]*$`)

// Folder returns the folder that RKE2 or K3s imports from. An empty dataDir stands for the distribution's usual one.
func Folder(distribution, dataDir string) string {
	return cmp.Or(dataDir, "/var/lib/rancher/"+distribution) + "/agent/images"
}

// DistributionImages lists the images that a version of RKE2 or K3s, such as v1.30.4+rke2r1, implies.
func DistributionImages(version string) (distribution string, images []string) {
	tag := strings.ReplaceAll(version, "+", "-")
	switch node.DistributionOf(version) {
	case node.RKE2:
		return node.RKE2, []string{"rancher/system-agent-installer-rke2:" + tag, "rancher/rke2-runtime:" + tag}
	case node.K3s:
		return node.K3s, []string{"rancher/system-agent-installer-k3s:" + tag}
	}
	return "", nil
}
