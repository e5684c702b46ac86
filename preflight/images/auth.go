package images

import (
	"os"
	"strings"

	"github.com/distribution/reference"
	dockerconfig "github.com/docker/cli/cli/config"
	"github.com/docker/docker/api/types/registry"
)

const (
	hub = "docker.io"
	// The key under which "docker login" saves a Docker Hub login.
	hubKey = "https://index.docker.io/v1/"
)

// registryHost gives one name to the ways that people write a registry.
func registryHost(text string) string {
	text = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(text), "https://"), "http://")
	host, _, _ := strings.Cut(text, "/")
	if host == "index."+hub || host == "registry-1."+hub {
		return hub
	}
	return host
}

// authFor returns the engine's auth header for an image.
func (e Engine) authFor(name string) (string, error) {
	ref, err := parse(name)
	if err != nil {
		return "", err
	}
	return registry.EncodeAuthConfig(e.loginFor(reference.Domain(ref)))
}

func (e Engine) loginFor(host string) registry.AuthConfig {
	for key, login := range e.Logins {
		if registryHost(key) == host {
			return registry.AuthConfig{Username: login.Username, Password: string(login.Password), ServerAddress: host}
		}
	}
	saved, err := e.savedLogin(host)
	if err != nil {
		e.Log.Warnf("pulling from %s without a login, since Docker's saved ones cannot be read: %v", host, err)
	}
	return saved
}

func (e Engine) savedLogin(host string) (auth registry.AuthConfig, err error) {
	dir := os.Getenv("DOCKER_CONFIG")
	if dir == "" {
		// Not $HOME, which a unit does not have.
		if dir, err = e.Root.Path("/root/.docker"); err != nil {
			return auth, err
		}
	}
	file, err := dockerconfig.Load(dir)
	if err != nil {
		return auth, err
	}
	if host == hub {
		host = hubKey
	}
	saved, err := file.GetAuthConfig(host)
	return registry.AuthConfig{
		Username: saved.Username, Password: saved.Password, ServerAddress: saved.ServerAddress,
		IdentityToken: saved.IdentityToken, RegistryToken: saved.RegistryToken,
	}, err
}
