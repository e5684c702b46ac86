package images

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/go-units"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
)

const (
	reportEvery = 5 * time.Second
	// The engine reports even while it unpacks, so silence this long is a stalled download.
	stallLimit = 3 * time.Minute
)

func (e Engine) pull(ctx context.Context, name string) error {
	ref, err := parse(name)
	if err != nil {
		return err
	}
	_, tagged := ref.(reference.Tagged)
	return e.fetch(ctx, ref, e.origins(ref), func(from origin) error {
		if from.ref != ref && !tagged {
			return errors.New("not found: Docker cannot give a mirror's image another digest name")
		}
		if err := e.pullOnce(ctx, reference.FamiliarString(from.ref), e.loginFor(reference.Domain(from.ref))); err != nil {
			return e.withPause(ctx, from, err)
		}
		if from.ref == ref {
			return nil
		}
		return e.Docker.Tag(ctx, from.ref.String(), ref.String())
	})
}

func (e Engine) origins(ref reference.Named) []origin {
	return append(e.ownMirror(ref), origin{ref: ref})
}

var rateLimited = regexp.MustCompile(`(?i)toomanyrequests|too many requests|rate limit`)

// withPause adds to a rate limit the pause that the registry asks for. Docker does not pass that on, so the registry is
// asked once more, directly.
func (e Engine) withPause(ctx context.Context, from origin, err error) error {
	if !rateLimited.MatchString(err.Error()) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	watcher := &answerWatcher{}
	_, _ = e.open(ctx, from, "", watcher)
	return watcher.explain(fmt.Errorf("the registry limits pulls (status 429): %w", err))
}

// loadArchives loads each archive into Docker, unless all its images are there already.
func (e Engine) loadArchives(ctx context.Context) error {
	defer indexOf(e.Root).save()
	for _, file := range e.Archives {
		// Docker reads more formats than nodegate does, and whatever the name, so only Docker may refuse an archive.
		contents, unread := indexOf(e.Root).read(ctx, file)
		if unread != nil && e.Checksums[file] != "" {
			contents.SHA256, _ = checksumOf(file)
		}
		if err := e.verifyChecksum(file, contents.SHA256); err != nil {
			return err
		}
		if unread == nil && e.holdsAll(ctx, contents.Images) {
			continue
		}
		retry.Say(ctx, "archive-copying", file+" to be loaded")
		if err := e.load(ctx, file); err != nil {
			return fault.Check.New("archive-damaged", "loading %s: %w", file, err).Fix("It must be whole, in the format of docker save, and fit on the disk.")
		}
		e.Log.Infof("loaded %s", file)
	}
	return nil
}

func (e Engine) holdsAll(ctx context.Context, images []archiveImage) bool {
	return !slices.ContainsFunc(images, func(image archiveImage) bool {
		arch, _ := e.Docker.ImageArchitecture(ctx, image.Name)
		return arch == ""
	})
}

func (e Engine) load(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return e.Docker.Load(ctx, file)
}

func (e Engine) pullOnce(ctx context.Context, name string, auth docker.Login) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallLimit, func() { cancel(fmt.Errorf("no progress for %s", stallLimit)) })
	defer stall.Stop()

	layers, reported := map[string]docker.Progress{}, time.Now()
	err := e.Docker.Pull(ctx, name, auth, func(m docker.Progress) {
		stall.Reset(stallLimit)
		if m.Status == "Downloading" {
			layers[m.ID] = m
		}
		if time.Since(reported) >= reportEvery {
			var current, total int64
			for _, layer := range layers {
				current, total = current+layer.ProgressDetail.Current, total+layer.ProgressDetail.Total
			}
			e.Log.Infof("pulling %s: %s of %s", name, units.HumanSize(float64(current)), units.HumanSize(float64(total)))
			reported = time.Now()
		}
	})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
