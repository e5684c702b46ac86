package images

import (
	"cmp"
	"regexp"
	"slices"
)

// This file knows where each kind of cluster looks for images, and which kind a list of images is meant for.

// The kinds of cluster. RKE1 keeps its images in Docker.
const (
	RKE1 = "RKE1"
	RKE2 = "rke2"
	K3s  = "k3s"
)

// AgentFolder is where Rancher's system agent looks for the installer image, whatever its other directories are.
const AgentFolder = "/var/lib/rancher/agent/images"

// Folder returns the folder that RKE2 or K3s imports from. An empty dataDir stands for the distribution's usual one.
func Folder(distribution, dataDir string) string {
	return cmp.Or(dataDir, "/var/lib/rancher/"+distribution) + "/agent/images"
}

// signs matches the images that only one kind of cluster runs. A tag alone proves little, since RKE2's etcd has a K3s tag.
var signs = []struct {
	kind  string
	image *regexp.Regexp
}{
	{RKE1, regexp.MustCompile(`/(hyperkube|rke-tools):`)},
	{RKE2, regexp.MustCompile(`/(system-agent-installer-rke2|rke2-[a-z-]+|hardened-[a-z0-9-]+):|:v[\d.]+-rke2r\d`)},
	{K3s, regexp.MustCompile(`/(system-agent-installer-k3s|k3s|k3s-upgrade):|rancher/local-path-provisioner:`)},
}

// KindsOf returns each kind of cluster that some of the images are particular to.
func KindsOf(images []string) (kinds []string) {
	for _, sign := range signs {
		if slices.ContainsFunc(images, sign.image.MatchString) {
			kinds = append(kinds, sign.kind)
		}
	}
	return kinds
}
