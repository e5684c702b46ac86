package images

import (
	"os"
	"strings"

	"github.com/nodegate/nodegate/internal/docker"

	dockerconfig "github.com/docker/cli/cli/config"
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

func (s Source) savedLogin(host string) (auth docker.Login, err error) {
	dir := os.Getenv("DOCKER_CONFIG")
	if dir == "" {
		// Use root's home by its path, because a unit has no $HOME.
		if dir, err = s.Root.Path("/root/.docker"); err != nil {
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
	return docker.Login{
		Username: saved.Username, Password: saved.Password, ServerAddress: saved.ServerAddress,
		IdentityToken: saved.IdentityToken, RegistryToken: saved.RegistryToken,
	}, err
}
