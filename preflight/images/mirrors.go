package images

import (
	"cmp"
	"errors"
	"maps"
	"net"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
)

// This file decides where the node would look for an image. It follows rancher/wharfie v0.7.1, pkg/registries, and for
// containerd k3s-io/k3s 06ea261, pkg/agent/containerd/config.go, which RKE2 uses too.

// firstEntry returns the entry of the first key that the map has.
func firstEntry[T any](entries map[string]T, keys ...string) (entry T, found bool) {
	for _, key := range keys {
		if entry, found = entries[key]; found {
			break
		}
	}
	return entry, found
}

// ownAccess returns a registry's own entry under configs. Each program knows Docker Hub by a second name, which comes first.
func (r hostRegistries) ownAccess(host string) (access, bool) {
	switch {
	case registryHost(host) != hub:
		return firstEntry(r.Configs, host)
	case r.byContainerd:
		return firstEntry(r.Configs, "registry-1."+hub, hub)
	}
	return firstEntry(r.Configs, "index."+hub, hub)
}

func (r hostRegistries) access(host string) access {
	if own, found := r.ownAccess(host); found {
		return own
	}
	return r.Configs["*"]
}

// mirrorOf returns the entry under mirrors that applies to a registry.
func (r hostRegistries) mirrorOf(host string) mirrorEntry {
	keys := []string{host, host + ":443", host + ":80", "*"}
	switch {
	case r.byContainerd && (len(r.Mirrors[host].Endpoint) > 0 || r.Configs[host] != access{}):
		// A registry with an endpoint, a login or TLS settings gets a hosts.toml of its own, and so never the wildcard's.
		keys = []string{host}
	case r.byContainerd:
		keys = []string{"*", "_default"}
	case host == hub:
		keys = []string{"index." + hub, hub, "*"}
	}
	entry, _ := firstEntry(r.Mirrors, keys...)
	return entry
}

// origins returns the places at which the node would ask for an image, in its order: the mirrors, and then the registry itself.
func (r hostRegistries) origins(ref reference.Named) (origins []origin) {
	home := reference.Domain(ref)
	mirror := r.mirrorOf(home)
	seen := map[string]bool{}
	for i, address := range mirror.Endpoint {
		endpoint, err := parseEndpoint(address)
		if err != nil || seen[endpoint.String()] {
			continue
		}
		seen[endpoint.String()] = true
		from, host, rules := origin{endpoint: endpoint}, endpoint.Host, mirror.Rewrite
		if registryHost(host) == hub {
			host = hub
		}
		if host != home {
			from.standsFor = home
		} else if !r.byContainerd || i == len(mirror.Endpoint)-1 && isDefaultEndpoint(endpoint) {
			// wharfie rewrites nothing at the registry's own host. K3s takes a last endpoint for the default if its URL is the same.
			rules = nil
		}
		if from.ref = renamed(ref, host, rules); from.ref != nil {
			origins = append(origins, from)
		}
	}
	// K3s keeps the default endpoint of a registry that has an entry under configs, whatever the setting says.
	if _, configured := r.Configs[home]; r.byContainerd && r.noDefaultEndpoint && len(origins) > 0 && !configured {
		return origins
	}
	return append(origins, origin{ref: ref})
}

func isDefaultEndpoint(endpoint *url.URL) bool {
	usual, err := parseEndpoint(endpoint.Host)
	return err == nil && usual.String() == endpoint.String()
}

// renamed returns an image's name at a host, after the first rule that changes its path to a valid one. RKE2 tries the rules
// in no fixed order. The result is nil if the host's name is not valid.
func renamed(ref reference.Named, host string, rules map[string]string) reference.Named {
	var paths []string
	repository := reference.Path(ref)
	for _, pattern := range slices.Sorted(maps.Keys(rules)) {
		if from, err := regexp.Compile(pattern); err == nil && from.ReplaceAllString(repository, rules[pattern]) != repository {
			paths = append(paths, from.ReplaceAllString(repository, rules[pattern]))
		}
	}
	for _, path := range append(paths, repository) {
		// Parse takes the name as it is. Docker's rules would read a host with no dot and no port as a Docker Hub user.
		name, _ := reference.Parse(host + "/" + path + strings.TrimPrefix(ref.String(), ref.Name()))
		if named, ok := name.(reference.Named); ok && reference.Domain(named) == host {
			return named
		}
	}
	return nil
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
	if u.Host == "" {
		return nil, errors.New("it has no host")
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
