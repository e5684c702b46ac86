package inventory

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
)

const defaultDockerData = "/var/lib/docker"

var dockerDataOption = regexp.MustCompile(`(?:--data-root|--graph|[\s"']-g)[=\s]+["']?(/[^\s"']+)`)

// dockerDataDirs lists every directory in which the host's settings may make Docker keep its containers.
// ok is false if those settings cannot be read.
func (u unitFiles) dockerDataDirs() (dirs []string, ok bool) {
	var daemon struct {
		DataRoot string `json:"data-root"`
		Graph    string `json:"graph"`
	}
	const daemonFile = "/etc/docker/daemon.json"
	if u.root.Exists(daemonFile) && u.root.Text(daemonFile) != "" && readJSON(u.root, daemonFile, &daemon) != nil {
		return nil, false
	}
	dirs = []string{defaultDockerData, "/var/snap/docker/common/var-lib-docker"}
	addDir(&dirs, cmp.Or(daemon.DataRoot, daemon.Graph))
	for _, file := range append(u.dropIns("docker.service"), u.file("docker.service"), "/etc/default/docker", "/etc/sysconfig/docker") {
		text := commentLine.ReplaceAllString(u.root.Text(file), "")
		if strings.Contains(text, "--config-file") {
			return nil, false
		}
		for _, m := range dockerDataOption.FindAllStringSubmatch(text, -1) {
			addDir(&dirs, m[1])
		}
	}
	// With user namespaces, Docker keeps everything in a folder that is named UID.GID.
	for _, dir := range slices.Clone(dirs) {
		dirs = append(dirs, u.root.Match(dir+"/[0-9]*.[0-9]*")...)
	}
	return dirs, true
}

// readSwitchedOffDocker reads the containers of a Docker that is installed, but neither runs nor starts at boot.
// It reports whether its files prove that none of them is a cluster's. Such a Docker need not be started for a join.
func (s *scanner) readSwitchedOffDocker() bool {
	h := s.host
	s.readUnits()
	if slices.ContainsFunc([]string{"docker.service", "docker.socket", "snap.docker.dockerd.service"}, h.Enabled) {
		return false
	}
	if h.Root.Live() && slices.ContainsFunc(readTasks(), func(t *task) bool { return strings.HasPrefix(t.Name, "dockerd") }) {
		return false
	}
	dirs, ok := h.units().dockerDataDirs()
	if !ok {
		return false
	}
	hasStore := false
	for _, dir := range dirs {
		store, err := h.Root.Path(dir + "/containers")
		if err == nil {
			_, err = os.ReadDir(store)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false
		}
		hasStore = hasStore || err == nil
		found, hasClusters := readDockerRecords(h.Root, dir)
		h.outside.containers = append(h.outside.containers, found...)
		if hasClusters {
			return false
		}
	}
	// A Docker that has never run has no store. If RKE1 was here, Docker has run, and its store is somewhere unknown.
	return hasStore || !h.RKE && len(find(h.Root, s.prefixes(), rkeCertificates)) == 0
}
