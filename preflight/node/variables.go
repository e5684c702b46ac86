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
)

// UnitVariables returns the variables that the unit of Rancher's agent, of RKE2 or of K3s gets at its next start. It reads
// the files that those units name, in systemd's order, in which a file of variables overrides an Environment line.
func UnitVariables(root hostfs.Root, unit string) map[string]string {
	name, variables := strings.TrimSuffix(unit, ".service"), map[string]string{}
	own := "/etc/systemd/system/" + name
	for _, file := range slices.Concat(
		[]string{"/etc/systemd/system.conf"}, root.Match("/etc/systemd/system.conf.d/*.conf"), []string{own + ".service"},
		root.Match("/etc/systemd/system/service.d/*.conf"), root.Match(own+".service.d/*.conf"),
	) {
		for _, line := range environmentLine.FindAllStringSubmatch(root.Text(file), -1) {
			for _, pair := range assignment.FindAllStringSubmatch(line[1], -1) {
				variables[pair[1]] = pair[2]
			}
		}
	}
	for _, file := range []string{
		"/etc/default/" + name, "/etc/sysconfig/" + name, "/usr/lib/systemd/system/" + name + ".env",
		"/usr/local/lib/systemd/system/" + name + ".env", own + ".env", own + ".service.env",
	} {
		for line := range strings.Lines(root.Text(file)) {
			if key, value, found := strings.Cut(strings.TrimSpace(line), "="); found && !strings.ContainsAny(key, "#; ") {
				variables[key] = strings.Trim(value, `"'`)
			}
		}
	}
	return variables
}
