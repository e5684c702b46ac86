package inventory

import (
	"bytes"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// AgentUnit is the unit of Rancher's system agent, on RKE2 and K3s hosts.
const AgentUnit = "rancher-system-agent.service"

// clusterUnits are the units that cleanup stops. The agent is first, because it would start the others again.
var clusterUnits = []string{AgentUnit, "rke2-server.service", "rke2-agent.service", "k3s.service", "k3s-agent.service"}

// unitDirs are the directories that hold unit files. Of two files with one name, systemd uses the first.
var unitDirs = []string{"/etc/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}

// Unit is an installed unit of RKE2, K3s or the system agent.
type Unit struct {
	Name string
	// Links are the symlinks that enable it. A disabled unit has none.
	Links []string
}

// unitFiles reads systemd's units from their files.
type unitFiles struct {
	root hostfs.Root
	// enabled maps the name of each enabled unit to the links that enable it.
	enabled map[string][]string
}

func (h *Host) units() unitFiles { return unitFiles{h.Root, h.enabled} }

// readUnits finds the units from their files, which also works under --root.
func (s *scanner) readUnits() {
	h := s.host
	h.enabled = map[string][]string{}
	for _, dir := range matchAll(h.Root, "/etc/systemd/system/*.wants", "/etc/systemd/system/*.requires") {
		for _, link := range h.Root.Match(dir + "/*") {
			name := path.Base(link)
			h.enabled[name] = append(h.enabled[name], link)
		}
	}
	for _, name := range clusterUnits {
		if h.Enabled(name) || len(h.units().installed(name)) > 0 {
			h.Units = append(h.Units, Unit{Name: name, Links: h.enabled[name]})
		}
	}
}

// Enabled reports whether a unit starts at boot.
func (h *Host) Enabled(unit string) bool { return len(h.enabled[unit]) > 0 }

// enabledServices lists the enabled services by name. It leaves out a link whose unit has been uninstalled.
func (u unitFiles) enabledServices() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(u.enabled)), func(name string) bool {
		return !strings.HasSuffix(name, ".service") || u.file(name) == ""
	})
}

// installed lists the names of the unit files that match any of the patterns.
func (u unitFiles) installed(patterns ...string) (names []string) {
	for _, dir := range unitDirs {
		for _, pattern := range patterns {
			for _, file := range u.root.Match(dir + "/" + pattern) {
				addOnce(&names, path.Base(file))
			}
		}
	}
	return names
}

// file returns the file that defines a unit, or "". A link that enables the unit may lead to a file anywhere.
func (u unitFiles) file(name string) string {
	var candidates []string
	for _, dir := range unitDirs {
		candidates = append(candidates, dir+"/"+name)
	}
	return firstExisting(u.root, append(candidates, u.enabled[name]...)...)
}

// dropIns lists a unit's drop-in files, in the order in which systemd applies them.
func (u unitFiles) dropIns(name string) (files []string) {
	for _, dir := range slices.Backward(unitDirs) {
		files = append(files, u.root.Match(dir+"/"+name+".d/*.conf")...)
	}
	slices.SortStableFunc(files, func(a, b string) int { return strings.Compare(path.Base(a), path.Base(b)) })
	return files
}

// commandOf returns the words of a unit's ExecStart, without quotes. It returns none if they cannot be read.
func (u unitFiles) commandOf(name string) (words []string) {
	for _, file := range append([]string{u.file(name)}, u.dropIns(name)...) {
		raw, _ := u.root.ReadFile(file)
		options, _ := unit.DeserializeOptions(bytes.NewReader(raw))
		for _, option := range options {
			if option.Name != "ExecStart" {
				continue
			}
			// An empty value clears the commands that were given before it.
			if option.Value == "" {
				words = nil
			}
			words = append(words, strings.FieldsFunc(option.Value, func(r rune) bool { return strings.ContainsRune(" \t\r\n\\'\";", r) })...)
		}
	}
	return words
}

// runsProgram reports whether a command starts one of the programs, directly or through a wrapper such as "sh -c".
// An argument such as /var/lib/kubelet does not count, since it is in no bin directory.
func runsProgram(command []string, programs ...string) bool {
	for i, word := range command {
		if slices.Contains(programs, path.Base(word)) && (i == 0 || strings.HasSuffix(path.Dir(word), "bin")) {
			return true
		}
	}
	return false
}

// startsNode reports whether a command starts a node with this program, as "k3s server" does and "k3s etcd-snapshot" does not.
func startsNode(command []string, program string) bool {
	for i, word := range command {
		if path.Base(word) != program {
			continue
		}
		rest := command[i+1:]
		verb := slices.IndexFunc(rest, func(w string) bool { return !strings.HasPrefix(w, "-") })
		// A variable may hold any subcommand.
		if verb >= 0 && (slices.Contains([]string{"server", "agent", "controller", "worker"}, rest[verb]) || i == 0 && rest[verb][0] == '$') {
			return true
		}
	}
	return false
}
