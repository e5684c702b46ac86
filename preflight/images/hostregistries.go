package images

import (
	"encoding/base64"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"sigs.k8s.io/yaml"

	"github.com/nodegate/nodegate/internal/docker"
)

// registriesFiles lists where Rancher's system agent looks for mirrors and logins. It uses only the first file that exists
// (rancher/system-agent v0.15.0, pkg/image/util.go).
var registriesFiles = []string{"/etc/rancher/agent/registries.yaml", "/etc/rancher/rke2/registries.yaml", "/etc/rancher/k3s/registries.yaml"}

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
		IdentityToken string `json:"identity_token"`
	}
	TLS struct {
		CAFile             string `json:"ca_file"`
		CertFile           string `json:"cert_file"`
		KeyFile            string `json:"key_file"`
		InsecureSkipVerify bool   `json:"insecure_skip_verify"`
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
	mirror := entryFor(s.hostRegistries().Mirrors, reference.Domain(ref))
	repository := reference.Path(ref)
	for _, pattern := range slices.Sorted(maps.Keys(mirror.Rewrite)) {
		if from, err := regexp.Compile(pattern); err == nil && from.MatchString(repository) {
			repository = from.ReplaceAllString(repository, mirror.Rewrite[pattern])
			break
		}
	}
	for _, endpoint := range mirror.Endpoint {
		if !strings.Contains(endpoint, "://") {
			endpoint = "https://" + endpoint
		}
		u, err := url.Parse(endpoint)
		if err != nil {
			continue
		}
		// A host with no dot and no port would be read as a Docker Hub user, and the image pulled from there.
		mirrored, err := parse(u.Host + "/" + repository + strings.TrimPrefix(ref.String(), ref.Name()))
		if err == nil && reference.Domain(mirrored) == registryHost(u.Host) {
			origins = append(origins, origin{ref: mirrored, apiPath: strings.TrimSuffix(path.Clean("/"+u.Path), "/"), plainHTTP: u.Scheme == "http"})
		}
	}
	return origins
}
