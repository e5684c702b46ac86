// Package images makes sure that the images a join needs are on the host.
package images

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"golang.org/x/sync/errgroup"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
)

// The engine downloads three layers at a time, so more pulls would only queue.
const parallelPulls = 3

// Engine stages images in Docker.
type Engine struct {
	Source
	Docker *docker.Client
}

// Missing lists the images that are absent or built for another architecture.
func (e Engine) Missing(ctx context.Context, names []string) ([]string, error) {
	version, err := e.Docker.Version(ctx)
	if err != nil {
		return nil, err
	}
	var missing, seen []string
	for _, name := range names {
		ref, err := parse(name)
		if err != nil {
			return nil, err
		}
		if slices.Contains(seen, ref.String()) {
			continue
		}
		seen = append(seen, ref.String())
		arch, err := e.Docker.ImageArchitecture(ctx, name)
		if err != nil {
			return nil, err
		}
		if arch != "" && arch != version.Arch {
			e.Log.Warnf("the local %s is built for %s, and this host is %s", name, arch, version.Arch)
		}
		if arch != version.Arch {
			missing = append(missing, name)
			e.noteOtherAgents(ctx, ref)
		}
	}
	return missing, nil
}

func parse(name string) (reference.Named, error) {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return nil, fault.Usage.New("image-name", "image %s: %w", secret.Quote(name), err).Fix("Write it as in registry.example.test/team/name:tag.")
	}
	return ref, nil
}

// noteOtherAgents explains a slow first boot: Rancher was upgraded after the template was baked.
func (e Engine) noteOtherAgents(ctx context.Context, wanted reference.Named) {
	const agent = "rancher-agent"
	if path.Base(wanted.Name()) != agent {
		return
	}
	local, _ := e.Docker.ImageNames(ctx)
	var others []string
	for _, tag := range local {
		if ref, err := parse(tag); err == nil && path.Base(ref.Name()) == agent && ref.String() != wanted.String() {
			others = append(others, tag)
		}
	}
	if len(others) > 0 {
		e.Log.Warnf("this host holds the agent %s, but the command names %s; if it came from a template, bake that again",
			strings.Join(others, ", "), reference.FamiliarString(wanted))
	}
}

// Ensure loads the archives, pulls what is still missing, and returns what it pulled.
func (e Engine) Ensure(ctx context.Context, names []string) ([]string, error) {
	missing, err := e.Missing(ctx, names)
	if err == nil && len(e.Archives) > 0 {
		if err = e.loadArchives(ctx); err == nil {
			missing, err = e.Missing(ctx, missing)
		}
	}
	if err != nil || len(missing) == 0 {
		return nil, err
	}
	version, err := e.Docker.Version(ctx)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(e.installCAs(), e.checkSpace(ctx, missing, version.Arch)); err != nil {
		return nil, err
	}
	retry.Say(ctx, "images-pulling", describe(missing)+" to be pulled")
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelPulls)
	for _, name := range missing {
		group.Go(func() error {
			if err := e.pull(ctx, name); err != nil {
				return err
			}
			arch, err := e.Docker.ImageArchitecture(ctx, name)
			if err == nil && arch != version.Arch {
				return wrongArchitecture(name, arch, version.Arch)
			}
			return err
		})
	}
	return missing, group.Wait()
}

func wrongArchitecture(image, built, host string) error {
	return fault.Check.New("image-architecture", "%s is built for %s, and this host is %s", image, built, host).
		Fix("Use an image that is published for this architecture. A mirror may hold only one.")
}

// installCAs puts the registries' CAs where the engine looks at each pull.
func (e Engine) installCAs() error {
	for key, r := range e.Registries {
		if r.CAFile == "" {
			continue
		}
		ca, err := hostfs.ReadText(r.CAFile)
		if err == nil {
			err = e.Root.WriteFile("/etc/docker/certs.d/"+registryHost(key)+"/nodegate-ca.crt", []byte(ca), 0o644)
		}
		if err != nil {
			return fmt.Errorf("installing the CA of %s: %w", key, err)
		}
	}
	return nil
}

// checkSpace reads manifests only when space is short, because Docker Hub counts each as a pull.
func (e Engine) checkSpace(ctx context.Context, missing []string, arch string) error {
	const generous, least = 2 << 30, 100 << 20
	info, err := e.Docker.Info(ctx)
	dir := docker.ImageDir(e.Root, info)
	if err != nil || !e.Root.Live() || e.freeBytes(dir) > generous*int64(len(missing)) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	needed := int64(least)
	for _, name := range missing {
		ref, _ := parse(name)
		if image, err := e.open(ctx, e.origins(ref)[0], arch, &answerWatcher{}); err == nil {
			// Layers take at least twice their size once unpacked.
			needed += 2 * compressedSize(image)
		}
	}
	return e.needSpace(dir, needed)
}

func describe(names []string) string {
	if len(names) == 1 {
		return names[0]
	}
	return fmt.Sprintf("%d images", len(names))
}
