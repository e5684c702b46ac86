package seal

import (
	"encoding/json"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/preflight/node"
)

// This file finds the registry logins that container runtimes keep, and the passwords in the host's proxy settings.

// proxyFiles are other programs' files that may have a proxy's URL, besides the bystanders.
var proxyFiles = []string{
	"/etc/docker/daemon.json", "/etc/sysconfig/proxy", "/etc/apt/apt.conf", "/etc/apt/apt.conf.d/*", "/etc/dnf/dnf.conf", "/etc/yum.conf",
	"/etc/default/rke2*", "/etc/default/k3s*", "/etc/default/docker", "/etc/default/rancher-system-agent",
	"/etc/sysconfig/rke2*", "/etc/sysconfig/k3s*", "/etc/sysconfig/docker", "/etc/sysconfig/rancher-system-agent",
	"/etc/systemd/system/*.env", "/etc/systemd/system/*.service.d/*", "/usr/local/lib/systemd/system/*.env",
}

func (p *places) addLoginPlaces() {
	addAll := func(r role, patterns ...string) {
		for _, pattern := range patterns {
			// A plain name is queued without a look, so that a folder which cannot be read is reported.
			names := []string{pattern}
			if strings.Contains(pattern, "*") {
				names = p.root.Glob(pattern)
			}
			for _, name := range names {
				p.add(name, r)
			}
		}
	}
	for _, c := range slices.Clone(p.queue) {
		if c.role == asPassword {
			p.addCopies(c.real)
		}
	}
	for _, dir := range []string{"/etc/rancher/agent", "/etc/rancher/rke2", "/etc/rancher/k3s"} {
		addAll(asRegistries, dir+"/registries.yaml", dir+"/*registries*")
	}
	for _, name := range node.PrivateRegistries(p.root) {
		p.add(name, asRegistries)
	}
	dockerDirs := slices.Clone(p.kubeletDirs)
	if dir := os.Getenv("DOCKER_CONFIG"); path.IsAbs(dir) && p.root.Live() {
		dockerDirs = append(dockerDirs, dir)
	}
	for _, home := range p.homes {
		dockerDirs = append(dockerDirs, path.Join(home, ".docker"), path.Join(home, "snap/docker/current/.docker"), path.Join(home, ".config/helm/registry"))
		addAll(asDockerConfig, path.Join(home, ".dockercfg"), path.Join(home, ".config/containers/auth.json"))
	}
	for _, dir := range dockerDirs {
		addAll(asDockerConfig, dir+"/config.json", dir+"/*config.json*")
	}
	containerdDirs := []string{"/etc/containerd"}
	for _, dir := range p.dataDirs {
		containerdDirs = append(containerdDirs, dir+"/agent/etc/containerd")
	}
	for _, dir := range containerdDirs {
		addAll(asContainerd, dir+"/config.toml", dir+"/*.toml*", dir+"/*.d/*.toml*", dir+"/certs.d/*/*.toml*")
		addAll(asClientKey, dir+"/certs.d/*/*.key")
	}
	addAll(asClientKey, "/etc/docker/certs.d/*/*.key")
	addAll(asBystander, proxyFiles...)
}

var (
	// storedLogin matches a login in any of the three formats. tomlLogin matches one that is a whole line of containerd's config.
	storedLogin = regexp.MustCompile(`(?i)\b(auth|password|identity_?token|registrytoken|authorization)["']?[ \t]*[:=][ \t]*\[?["']*[^\s"',}{\]]`)
	tomlLogin   = regexp.MustCompile(`(?im)^[ \t#]*["']?(username|password|auth|identitytoken|authorization)["']?[ \t]*=[ \t]*` +
		`\[?("(?:\\.|[^"\\\n])+"|'[^'\n]+')\]?[ \t]*(#.*)?\r?(\n|\z)`)
)

// judgeStore takes the logins out of a runtime's file, and keeps its mirrors and other settings.
func (f *finder) judgeStore(c candidate, before string) verdict {
	after, obstacle := f.passwords.withoutLogins(before), ""
	switch c.role {
	case asRegistries:
		after = f.withoutRegistriesAuth(after)
	case asDockerConfig:
		after, obstacle = withoutDockerAuths(after)
	default:
		after = tomlLogin.ReplaceAllStringFunc(after, func(line string) string {
			// A field of K3s's template is filled in from registries.yaml.
			if strings.Contains(line, "{{") {
				return line
			}
			return ""
		})
	}
	if storedLogin.MatchString(after) || f.passwords.hasLogin(after) {
		obstacle = "It cannot be edited safely. Take the login out yourself, or pass --keep-logins."
	}
	if obstacle != "" {
		return verdict{holds: true, obstacle: obstacle}
	}
	return rewritten(before, after)
}

// withoutRegistriesAuth drops each registry's "auth", and queues its client key. Text that does not parse comes back as it is.
func (f *finder) withoutRegistriesAuth(text string) string {
	after, _ := editYAML(&f.tokens, text, func(settings *yaml.Node, drop func(*yaml.Node, ...string)) bool {
		for _, registry := range valuesOf(lookUp(settings, "configs")) {
			f.passwords.isPassword(lookUp(lookUp(registry, "auth"), "password").Value)
			drop(registry, "auth")
			if key := lookUp(lookUp(registry, "tls"), "key_file").Value; path.IsAbs(key) {
				f.places.add(key, asClientKey)
			}
		}
		return false
	})
	return after
}

// withoutDockerAuths empties "auths". A login that a credential helper holds is out of reach, which obstacle then says.
func withoutDockerAuths(text string) (after, obstacle string) {
	var settings map[string]json.RawMessage
	var auths map[string]map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &settings) != nil || json.Unmarshal(settings["auths"], &auths) != nil || len(auths) == 0 {
		return text, ""
	}
	for registry, login := range auths {
		if len(login) == 0 && (settings["credsStore"] != nil || settings["credHelpers"] != nil) {
			return text, "A credential helper holds it. Run docker logout " + registry + " as that user, or pass --keep-logins."
		}
	}
	settings["auths"] = json.RawMessage("{}")
	// What was just parsed can be written again.
	out, _ := json.MarshalIndent(settings, "", "\t")
	return string(out) + "\n", ""
}

// isSharedStore reports whether a runtime's file may serve other hosts too, as in a home on NFS or behind a link.
func (p *places) isSharedStore(c candidate) bool {
	disk, err := p.root.FreeSpace(c.real)
	return err != nil || p.root.IsSymlink(c.name) || p.root.IsSymlink(path.Dir(c.name)) || slices.Contains(
		[]uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.V9FS_MAGIC}, uint32(disk.Type))
}
