package images

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/go-units"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/nodegate/nodegate/internal/engine"
	"github.com/nodegate/nodegate/internal/fault"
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
	return e.fetch(ctx, ref, func(from reference.Named) error {
		if from != ref && !tagged {
			return errors.New("not found: Docker cannot give a mirror's image another digest name")
		}
		auth := e.loginFor(reference.Domain(from))
		if err := e.pullOnce(ctx, reference.FamiliarString(from), auth); err != nil || from == ref {
			return err
		}
		return engine.Tag(ctx, e.Docker, from.String(), ref.String())
	})
}

// loadArchives skips an archive whose images are all there.
func (e Engine) loadArchives(ctx context.Context) error {
	for _, archive := range e.Archives {
		if e.holdsAll(ctx, archive) {
			continue
		}
		e.Waiting(archive + " to be loaded")
		if err := e.load(ctx, archive); err != nil {
			return fault.New(fault.Check, "loading %s: %w", archive, err).Fix("It must be whole, in the format of docker save, and fit on the disk.")
		}
		e.Log.Infof("loaded %s", archive)
	}
	return nil
}

func (e Engine) holdsAll(ctx context.Context, archive string) bool {
	manifest, err := tarball.LoadManifest(func() (io.ReadCloser, error) {
		file, err := os.Open(archive)
		if err != nil {
			return nil, err
		}
		plain, err := gzip.NewReader(file)
		if err != nil {
			_, err = file.Seek(0, io.SeekStart)
			return file, err
		}
		return struct {
			io.Reader
			io.Closer
		}{plain, file}, nil
	})
	for _, entry := range manifest {
		for _, tag := range entry.RepoTags {
			if arch, _ := e.architecture(ctx, tag); arch == "" {
				return false
			}
		}
	}
	return err == nil
}

func (e Engine) load(ctx context.Context, archive string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	return engine.Load(ctx, e.Docker, file)
}

func (e Engine) pullOnce(ctx context.Context, name string, auth engine.Login) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallLimit, func() { cancel(fmt.Errorf("no progress for %s", stallLimit)) })
	defer stall.Stop()

	layers, reported := map[string]engine.Progress{}, time.Now()
	err := engine.Pull(ctx, e.Docker, name, auth, func(m engine.Progress) {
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
