package images

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/client"
	"github.com/docker/go-units"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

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
		auth, err := registry.EncodeAuthConfig(e.loginFor(reference.Domain(from)))
		if err != nil {
			return err
		}
		if err := e.pullOnce(ctx, reference.FamiliarString(from), auth); err != nil || from == ref {
			return err
		}
		return e.Docker.ImageTag(ctx, from.String(), ref.String())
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
	reply, err := e.Docker.ImageLoad(ctx, file, client.ImageLoadWithQuiet(true))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	return readProgress(reply.Body, func(pullMessage) {})
}

// readProgress follows the engine's stream, which is also where it reports a failure.
func readProgress(stream io.Reader, each func(pullMessage)) error {
	limited := &io.LimitedReader{R: stream}
	for decoder := json.NewDecoder(limited); ; {
		var m pullMessage
		limited.N = 1 << 20
		if err := decoder.Decode(&m); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if m.Error != "" {
			return errors.New(m.Error)
		}
		each(m)
	}
}

type pullMessage struct {
	ID, Status, Error string
	ProgressDetail    struct{ Current, Total int64 }
}

func (e Engine) pullOnce(ctx context.Context, name, auth string) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallLimit, func() { cancel(fmt.Errorf("no progress for %s", stallLimit)) })
	defer stall.Stop()

	stream, err := e.Docker.ImagePull(ctx, name, image.PullOptions{RegistryAuth: auth})
	if err != nil {
		return err
	}
	defer stream.Close()
	layers, reported := map[string]pullMessage{}, time.Now()
	err = readProgress(stream, func(m pullMessage) {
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
