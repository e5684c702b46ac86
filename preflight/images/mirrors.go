package images

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"go.yaml.in/yaml/v2"

	"github.com/nodegate/nodegate/internal/docker"
)

// registriesFiles lists where Rancher's system agent looks for mirrors and logins. It uses only the first file that exists
// (rancher/system-agent v0.15.0, pkg/image/util.go).
var registriesFiles = []string{"/etc/rancher/agent/registries.yaml", "/etc/rancher/rke2/registries.yaml", "/etc/rancher/k3s/registries.yaml"}

// This file reads a registries.yaml as RKE2 does, and with the same YAML parser (rancher/wharfie v0.7.1, pkg/registries).
// That library's own client is not used, since it takes no proxy, CA or root from its caller, and hides Retry-After.

// hostRegistries is a registries.yaml. In both maps, the key "*" stands for every registry that has no key of its own.
type hostRegistries struct {
	Mirrors map[string]struct {
		Endpoint []string
		// Rewrite maps a regular expression for a repository's path to its replacement.
		Rewrite map[string]string
	}
	Configs map[string]access
}

// access says how to reach one registry.
type access struct {
	Auth struct {
		Username, Password string
		// Auth is "username:password" in base64.
		Auth          string
		IdentityToken string `yaml:"identity_token"`
	}
	TLS struct {
		CAFile             string `yaml:"ca_file"`
		CertFile           string `yaml:"cert_file"`
		KeyFile            string `yaml:"key_file"`
		InsecureSkipVerify bool   `yaml:"insecure_skip_verify"`
	}
}

func (s Source) hostRegistries() (r hostRegistries) {
	i := slices.IndexFunc(registriesFiles, s.Root.Exists)
	if i >= 0 && yaml.Unmarshal([]byte(s.Root.Text(registriesFiles[i])), &r) != nil {
		// The parser's message is left out, since it may quote a password.
		s.Log.Warnf("%s is not a valid registries.yaml, so its mirrors and logins are not used", registriesFiles[i])
		return hostRegistries{}
	}
	return r
}

// entryFor returns a registry's own entry, or else the one for every registry.
func entryFor[T any](entries map[string]T, host string) T {
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		if strings.TrimSuffix(registryHost(key), ":443") == strings.TrimSuffix(host, ":443") {
			return entries[key]
		}
	}
	return entries["*"]
}

func (r hostRegistries) access(host string) access { return entryFor(r.Configs, host) }

func (a access) login(host string) docker.Login {
	login := docker.Login{Username: a.Auth.Username, Password: a.Auth.Password, IdentityToken: a.Auth.IdentityToken}
	if pair, err := base64.StdEncoding.DecodeString(a.Auth.Auth); err == nil && login.Username == "" {
		login.Username, login.Password, _ = strings.Cut(string(pair), ":")
	}
	if login != (docker.Login{}) {
		login.ServerAddress = host
	}
	return login
}

// hostMirrors returns the mirrors that the host's registries.yaml gives for an image, in its order.
func (s Source) hostMirrors(ref reference.Named) (origins []origin) {
	home := reference.Domain(ref)
	mirror := entryFor(s.hostRegistries().Mirrors, home)
	for _, address := range mirror.Endpoint {
		endpoint, err := parseEndpoint(address)
		if err != nil {
			continue
		}
		from := origin{ref: ref, endpoint: endpoint}
		if host := registryHost(endpoint.Host); host != home {
			// Parse takes the name as it is. Docker's rules would read a host with no dot and no port as a Docker Hub user.
			name, _ := reference.Parse(host + "/" + rewritten(reference.Path(ref), mirror.Rewrite) + strings.TrimPrefix(ref.String(), ref.Name()))
			mirrored, ok := name.(reference.Named)
			if !ok || reference.Domain(mirrored) != host {
				continue
			}
			from.ref, from.standsFor = mirrored, home
		}
		origins = append(origins, from)
	}
	return origins
}

// rewritten applies the first rule that changes a repository's path.
func rewritten(repository string, rules map[string]string) string {
	for _, pattern := range slices.Sorted(maps.Keys(rules)) {
		if from, err := regexp.Compile(pattern); err == nil && from.ReplaceAllString(repository, rules[pattern]) != repository {
			return from.ReplaceAllString(repository, rules[pattern])
		}
	}
	return repository
}

// parseEndpoint reads a mirror's address. Without a scheme it is HTTPS, except on this machine at a port other than 443.
func parseEndpoint(address string) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		address = "//" + address
	}
	u, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	if u.Scheme == "" && isLoopback(u) && u.Port() != "" && u.Port() != "443" {
		u.Scheme = "http"
	}
	u.Scheme, u.Path = cmp.Or(u.Scheme, "https"), cmp.Or(strings.TrimSuffix(path.Clean("/"+u.Path), "/"), "/v2")
	return u, nil
}

func isLoopback(u *url.URL) bool {
	return u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
}
