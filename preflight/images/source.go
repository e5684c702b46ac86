package images

import (
	"cmp"
	"net/url"

	"github.com/distribution/reference"
	"github.com/docker/go-units"
	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// Registry is how to use one registry.
type Registry struct {
	Username string
	Password secret.Value
	CAFile   string
	// Mirror, a host with an optional path, is tried first.
	Mirror string
}

// Source says where images come from.
type Source struct {
	Root hostfs.Root
	// Registries' logins come before those in the host's registries.yaml, and those that "docker login" has saved.
	Registries map[string]Registry
	// Archives are local files in the format of "docker save". Checksums holds the SHA-256, in hex, that any of them must have.
	Archives  []string
	Checksums map[string]string
	// Env holds the proxy variables for requests that do not go through Docker.
	Env map[string]string
	Log logrus.FieldLogger

	// onHost is set once it is known which image is pulled.
	onHost *hostRegistries
}

func (s Source) registry(host string) (r Registry) {
	// A "docker login" and the config may spell one registry in two ways.
	for key, each := range s.Registries {
		if registryHost(key) == host {
			r.CAFile, r.Mirror = cmp.Or(r.CAFile, each.CAFile), cmp.Or(r.Mirror, each.Mirror)
			if each.Username != "" {
				r.Username, r.Password = each.Username, each.Password
			}
		}
	}
	return r
}

// origin is one place that may have an image.
type origin struct {
	// ref is the image's name there.
	ref reference.Named
	// endpoint is set for a mirror in registries.yaml. Its scheme and path replace https and /v2 in each request.
	endpoint *url.URL
	// standsFor is the registry that the image is named after. It tells a mirror of several registries which one is meant.
	standsFor string
}

// ownMirror returns the mirror that nodegate's settings give for an image's registry, if they give one.
func (s Source) ownMirror(ref reference.Named) []origin {
	mirror := s.registry(reference.Domain(ref)).Mirror
	if mirrored, err := parse(mirror + ref.String()[len(reference.Domain(ref)):]); mirror != "" && err == nil {
		return []origin{{ref: mirrored}}
	}
	return nil
}

// loginFor returns the first login that is known for a registry, or an empty one.
func (s Source) loginFor(host string) docker.Login {
	if r := s.registry(host); r.Username != "" {
		return docker.Login{Username: r.Username, Password: string(r.Password), ServerAddress: host}
	}
	if login := s.hostRegistries().access(host).login(host); login != (docker.Login{}) {
		return login
	}
	saved, err := s.savedLogin(host)
	if err != nil {
		s.Log.Warnf("pulling from %s without a login, since Docker's saved ones cannot be read: %v", host, err)
	}
	return saved
}

// freeBytes returns the space that is left for a folder. It is the most there can be if the disk cannot be measured.
func (s Source) freeBytes(dir string) int64 {
	stat, err := s.Root.FreeSpace(dir)
	if err != nil || stat.Blocks == 0 {
		return 1 << 62
	}
	return int64(stat.Bavail) * stat.Bsize
}

func (s Source) needSpace(dir string, needed int64) error {
	if free := s.freeBytes(dir); free < needed {
		return fault.Check.New("images-no-space", "the images need at least %s in %s, which has %s free",
			units.BytesSize(float64(needed)), dir, units.BytesSize(float64(free))).Fix("Free space or grow the disk. Nothing was downloaded.")
	}
	return nil
}
