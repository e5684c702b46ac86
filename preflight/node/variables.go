package node

import (
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
)

var (
	// environmentLine matches a line of systemd's own files that sets variables, and assignment one of those variables.
	environmentLine = regexp.MustCompile(`(?m)^[ \t]*(?:Default)?Environment=(.*)`)
	assignment      = regexp.MustCompile(`(\w+)=["']?([^\s"']*)`)
	// fileLine matches a line that names a file of variables.
	fileLine = regexp.MustCompile(`(?m)^[ \t]*EnvironmentFile=-?(\S+)`)
)

// UnitVariables returns the variables that the unit of Rancher's agent, of RKE2 or of K3s gets at its next start. It reads
// the files that those units name, in systemd's order, in which a file of variables overrides an Environment line.
func UnitVariables(root hostfs.Root, unit string) map[string]string {
	name, variables := strings.TrimSuffix(unit, ".service"), map[string]string{}
	own := "/etc/systemd/system/" + name
	files := []string{
		"/etc/default/" + name, "/etc/sysconfig/" + name, "/usr/lib/systemd/system/" + name + ".env",
		"/usr/local/lib/systemd/system/" + name + ".env", own + ".env", own + ".service.env",
	}
	definition := own + ".service"
	if !root.Exists(definition) {
		definition = "/usr/local/lib/systemd/system/" + name + ".service"
	}
	for _, file := range slices.Concat(
		[]string{"/etc/systemd/system.conf"}, root.Match("/etc/systemd/system.conf.d/*.conf"), []string{definition},
		root.Match("/etc/systemd/system/service.d/*.conf"), root.Match(own+".service.d/*.conf"),
	) {
		text := root.Text(file)
		// Rancher's installer of RKE2 saves the cluster's proxy in a file below the data directory, and adds that file to the unit.
		for _, line := range fileLine.FindAllStringSubmatch(text, -1) {
			files = append(files, strings.ReplaceAll(line[1], "%N", name))
		}
		for _, line := range environmentLine.FindAllStringSubmatch(text, -1) {
			for _, pair := range assignment.FindAllStringSubmatch(line[1], -1) {
				variables[pair[1]] = pair[2]
			}
		}
	}
	for _, file := range files {
		for line := range strings.Lines(root.Text(file)) {
			if key, value, found := strings.Cut(strings.TrimSpace(line), "="); found && !strings.ContainsAny(key, "#; ") {
				variables[key] = strings.Trim(value, `"'`)
			}
		}
	}
	return variables
}
