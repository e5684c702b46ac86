package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"time"

	"github.com/docker/docker/api/types/image"
	"github.com/docker/go-units"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
)

const (
	reportEvery = 5 * time.Second
	// The engine reports even while it unpacks, so silence this long is a stalled download.
	stallLimit = 3 * time.Minute
)

var pullPace = retry.Policy{First: time.Second, Max: 30 * time.Second, Within: 5 * time.Minute}

// The engine passes on a registry's refusal only as text.
var finalErrors = []struct {
	sign   *regexp.Regexp
	remedy string
}{
	{regexp.MustCompile(`(?i)no space left`), "Free space in Docker's data root."},
	{regexp.MustCompile(`(?i)x509:|HTTP response to HTTPS`), "Put the registry's CA in /etc/docker/certs.d/HOST/ca.crt."},
	{regexp.MustCompile(`(?i)unauthorized|denied|authentication required|no basic auth|incorrect username|forbidden`),
		"Check the image's name, and give the registry's login under registries in the config."},
	{regexp.MustCompile(`(?i)no matching manifest`), "Use an image that is published for this architecture."},
	{regexp.MustCompile(`(?i)manifest unknown|name unknown|not found`), "Check the name and tag. A mirror must hold this exact version."},
}

func (e Engine) pull(ctx context.Context, name string) error {
	auth, err := e.authFor(name)
	if err != nil {
		return err
	}
	started := time.Now()
	err = pullPace.Do(ctx, func() error {
		err := e.pullOnce(ctx, name, auth)
		if err == nil || ctx.Err() != nil {
			return err
		}
		for _, final := range finalErrors {
			if final.sign.MatchString(err.Error()) {
				return fault.New(fault.Check, "pulling %s: %w", name, err).Fix(final.remedy)
			}
		}
		e.Log.Warnf("pulling %s failed, trying again: %v", name, err)
		return err
	})
	if err != nil && !fault.Known(err) {
		return fault.New(fault.Timeout, "gave up pulling %s: %w", name, err).
			Fix("Check that Docker itself can reach the registry; it has proxy settings of its own. Or bake the image into the template.")
	}
	if err == nil {
		e.Log.Infof("pulled %s in %s", name, time.Since(started).Round(100*time.Millisecond))
	}
	return err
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
	for decoder := json.NewDecoder(stream); ; {
		var m pullMessage
		if err := decoder.Decode(&m); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return errors.Join(err, context.Cause(ctx))
		}
		if m.Error != "" {
			return errors.New(m.Error)
		}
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
	}
}
