package joincmd

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/registration"
)

const installer = "system-agent-install.sh"

// download is a curl or wget of Rancher's installer.
type download struct {
	server string
	file   string
	env    map[string]string
}

var outputOption = regexp.MustCompile(`^(-[a-zA-Z]*[oO]|--output|--output-document)$`)

func parseDownload(c call) *download {
	if !c.is("curl") && !c.is("wget") {
		return nil
	}
	d := &download{file: installer, env: c.env}
	for i, arg := range c.args {
		if server, ok := strings.CutSuffix(arg, "/"+installer); ok && strings.Contains(arg, "://") {
			d.server = server
		} else if i > 0 && outputOption.MatchString(c.args[i-1]) {
			d.file = arg
		}
	}
	if d.server == "" {
		return nil
	}
	return d
}

func (d *download) savedAs(word string) bool {
	return path.Base(word) == path.Base(d.file)
}

// isRunBy reports whether c starts the saved installer.
func (d *download) isRunBy(c call) bool {
	return d != nil && (d.savedAs(c.args[0]) || c.isShell() && len(c.args) > 1 && d.savedAs(c.args[1]))
}

// parseInstaller reads the call that runs the installer.
func parseInstaller(d *download, run call) (*Command, error) {
	c := &Command{Method: registration.SystemAgent, Server: d.server, Env: maps.Clone(d.env)}
	maps.Copy(c.Env, run.env)
	args := run.args[1:]
	if run.isShell() && len(args) > 0 && (args[0] == "-s" || d.savedAs(args[0])) {
		args = args[1:]
	}
	if len(args) > 0 && slices.Contains([]string{"-", "--"}, args[0]) {
		args = args[1:]
	}
	return c, c.readAgentArgs(args)
}
