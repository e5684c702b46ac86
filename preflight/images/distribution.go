package images

import (
	"regexp"
	"strings"
)

// DistributionImages lists the images that a Kubernetes version such as v1.30.4+rke2r1 implies.
func DistributionImages(version string) (distribution string, images []string) {
	tag := strings.ReplaceAll(version, "+", "-")
	switch {
	case strings.Contains(tag, "-rke2r"):
		return "rke2", []string{"rancher/system-agent-installer-rke2:" + tag, "rancher/rke2-runtime:" + tag}
	case strings.Contains(tag, "-k3s"):
		return "k3s", []string{"rancher/system-agent-installer-k3s:" + tag}
	}
	return "", nil
}

var installerImage = regexp.MustCompile(`(^|/)system-agent-installer-(rke2|k3s)[^/]*$`)
