package node

import (
	"encoding/base64"
	"encoding/json"
	"path"
	"regexp"
	"strings"

	"github.com/nodegate/nodegate/internal/secret"
)

// This file reads what Rancher plans for an RKE2 or K3s host: the plan, the Secret that carries it, and the config
// that it leaves on the host. A plan holds the cluster's tokens, so it is never logged or saved.

// Plan is what Rancher's agent is to do on a host.
type Plan struct {
	// Distribution is "rke2" or "k3s". It is empty if the plan installs neither.
	Distribution string
	// InstallerImage installs the distribution, and Version is the release that its tag names, such as v1.32.5+rke2r1.
	InstallerImage, Version string
	Config
	// Files maps each path that the plan writes to its content, which may hold secrets.
	Files map[string]string
	// Env holds the variables of the plan's instructions, which may hold secrets too.
	Env map[string]string
	// Probes maps the name of each of the plan's probes to the URL that it asks.
	Probes map[string]string

	requests map[string]probe
}

var (
	installerImage = regexp.MustCompile(`system-agent-installer-(rke2|k3s)|(rke2)r\d+$|(k3s)\d+$`)
	versionTag     = regexp.MustCompile(`:(v\d[\w.-]*)-(rke2r\d+|k3s\d+)$`)
)

// parse decodes a plan. What cannot be decoded is left empty: the plan's checksum still shows whether it was applied.
func parse(raw []byte) *Plan {
	var wire struct {
		Files        []struct{ Path, Content string }
		Instructions []struct {
			Image string
			Env   []string
		}
		Probes map[string]struct{ HTTPGet probe }
	}
	_ = json.Unmarshal(raw, &wire)
	p := &Plan{Files: map[string]string{}, Env: map[string]string{}, Probes: map[string]string{}, requests: map[string]probe{}}
	for _, file := range wire.Files {
		content, _ := base64.StdEncoding.DecodeString(file.Content)
		p.Files[path.Clean(file.Path)] = string(content)
	}
	for name, probe := range wire.Probes {
		p.Probes[name], p.requests[name] = probe.HTTPGet.URL, probe.HTTPGet
	}
	for _, instruction := range wire.Instructions {
		for _, pair := range instruction.Env {
			name, value, _ := strings.Cut(pair, "=")
			p.Env[name] = value
		}
		if m := installerImage.FindStringSubmatch(instruction.Image); m != nil && p.InstallerImage == "" {
			p.InstallerImage, p.Distribution = instruction.Image, m[1]+m[2]+m[3]
		}
	}
	// An image tag cannot hold a plus sign, so Rancher writes a dash in its place.
	if m := versionTag.FindStringSubmatch(p.InstallerImage); m != nil {
		p.Version = m[1] + "+" + m[2]
	}
	p.Config = p.configFrom(p.Files)
	return p
}

// HasKubelet reports whether Rancher expects a kubelet on the host. It does on all but a K3s node with only the etcd role.
func (p *Plan) HasKubelet() bool {
	_, probed := p.Probes["kubelet"]
	return probed
}

// Unit returns the unit that runs the distribution on a server or on a worker. It is empty if the plan installs nothing.
func (p *Plan) Unit(server bool) string {
	switch {
	case p.Distribution == "":
		return ""
	case !server:
		return p.Distribution + "-agent"
	case p.Distribution == "k3s":
		return p.Distribution
	}
	return p.Distribution + "-server"
}

var secretSetting = regexp.MustCompile(`(?i)(?:token|password|secret[\w-]*|access-key|auth)"?\s*:\s*["']?([^\s"',]+)`)

// Secrets lists the secrets in the plan's files and variables.
func (p *Plan) Secrets() (secrets []secret.Value) {
	for name, value := range p.Env {
		secrets = append(secrets, secret.InVariable(name, value))
	}
	for _, content := range p.Files {
		for _, m := range secretSetting.FindAllStringSubmatch(content, -1) {
			secrets = append(secrets, secret.Value(m[1]))
		}
	}
	return secrets
}
