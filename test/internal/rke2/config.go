// Package rke2 stands in for the rke2 program of a worker, and for the image that installs it. It lays the host out as
// RKE2 does, and then runs a real containerd, kubelet and kube-proxy. Package realnode has the server's side.
package rke2

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"
)

// Parts is the directory of a guest that holds what RKE2 would unpack from its images: bin, cni and images.
const Parts = "/opt/node-parts"

// Image is the one container image in Parts. It holds busybox, and by default waits until it is told to end.
const Image = "parts.invalid/busybox:1"

// config holds the keys of RKE2's config that the stand-in follows.
type config struct {
	Server        string   `json:"server"`
	Token         string   `json:"token"`
	DataDir       string   `json:"data-dir"`
	NodeName      string   `json:"node-name"`
	NodeLabels    []string `json:"node-label"`
	NodeTaints    []string `json:"node-taint"`
	KubeletArgs   []string `json:"kubelet-arg"`
	KubeProxyArgs []string `json:"kube-proxy-arg"`
	// CNI "none" leaves the node without a network plugin, and so NotReady.
	CNI string `json:"cni"`
}

// readConfig reads RKE2's config files in RKE2's order, in which a later file's key replaces an earlier one's.
func readConfig() (c config, err error) {
	dropIns, _ := filepath.Glob("/etc/rancher/rke2/config.yaml.d/*.yaml")
	for _, file := range append([]string{"/etc/rancher/rke2/config.yaml"}, dropIns...) {
		raw, err := os.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err = errors.Join(err, yaml.Unmarshal(raw, &c)); err != nil {
			return c, fmt.Errorf("%s: %w", file, err)
		}
	}
	hostname, err := os.Hostname()
	c.NodeName = cmp.Or(c.NodeName, hostname)
	c.DataDir = cmp.Or(c.DataDir, os.Getenv("RKE2_DATA_DIR"), "/var/lib/rancher/rke2")
	return c, err
}

// agentFile returns the path of a file in the data directory's "agent" folder.
func (c config) agentFile(name string) string { return filepath.Join(c.DataDir, "agent", name) }

// program returns the path of one of the programs that RKE2 unpacks.
func (c config) program(name string) string { return filepath.Join(c.DataDir, "bin", name) }

// writeFiles writes each file, by its path, and makes the directories above it.
func writeFiles(files map[string]string) (err error) {
	for path, content := range files {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o600))
	}
	return err
}
