package node

import (
	"regexp"
	"slices"
)

// The distributions of Kubernetes that Rancher sets up.
const (
	RKE1 = "rke1"
	RKE2 = "rke2"
	K3s  = "k3s"
)

// distributionSigns matches the versions of each distribution, and the images that only it runs.
// An image's tag alone proves little, since RKE2's etcd has a K3s tag.
var distributionSigns = []struct {
	name           string
	version, image *regexp.Regexp
}{
	{RKE1, regexp.MustCompile(`-rancher`), regexp.MustCompile(`/(hyperkube|rke-tools):`)},
	{RKE2, regexp.MustCompile(`[+-]rke2r`), regexp.MustCompile(`/(system-agent-installer-rke2|rke2-[a-z-]+|hardened-[a-z0-9-]+):|:v[\d.]+-rke2r\d`)},
	{K3s, regexp.MustCompile(`[+-]k3s`), regexp.MustCompile(`/(system-agent-installer-k3s|k3s|k3s-upgrade):|rancher/local-path-provisioner:`)},
}

// DistributionsOf returns the distribution that a Kubernetes version such as v1.30.4+rke2r1 names.
// If the version names none, it returns each distribution that some of the images are particular to.
func DistributionsOf(version string, images ...string) (found []string) {
	for _, sign := range distributionSigns {
		if sign.version.MatchString(version) {
			return []string{sign.name}
		}
		if slices.ContainsFunc(images, sign.image.MatchString) {
			found = append(found, sign.name)
		}
	}
	return found
}

// DistributionOf returns the one distribution that DistributionsOf finds. It returns "" if there is none, or there are several.
func DistributionOf(version string, images ...string) string {
	if found := DistributionsOf(version, images...); len(found) == 1 {
		return found[0]
	}
	return ""
}
