package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/client"
)

// Login is a login to a registry.
type Login = registry.AuthConfig

// Progress is one message of a pull or a load.
type Progress struct {
	// ID names the layer that the message is about.
	ID, Status     string
	ProgressDetail struct{ Current, Total int64 }
}

// ImageArchitecture returns the architecture that a local image is built for, or "" if the engine does not have the image.
func (c *Client) ImageArchitecture(ctx context.Context, name string) (string, error) {
	details, err := c.api.ImageInspect(ctx, name)
	if cerrdefs.IsNotFound(err) {
		return "", nil
	}
	return details.Architecture, err
}

// ImageNames lists the name and tag of every local image.
func (c *Client) ImageNames(ctx context.Context) (names []string, err error) {
	local, err := c.api.ImageList(ctx, image.ListOptions{})
	for _, summary := range local {
		names = append(names, summary.RepoTags...)
	}
	return names, err
}

// Tag gives a local image one more name.
func (c *Client) Tag(ctx context.Context, name, newName string) error {
	return c.api.ImageTag(ctx, name, newName)
}

// Pull has the engine pull an image, and calls report with each message of progress.
func (c *Client) Pull(ctx context.Context, name string, login Login, report func(Progress)) error {
	auth, err := registry.EncodeAuthConfig(login)
	if err != nil {
		return err
	}
	stream, err := c.api.ImagePull(ctx, name, image.PullOptions{RegistryAuth: auth})
	if err != nil {
		return err
	}
	defer stream.Close()
	return follow(stream, report)
}

// Load has the engine import an archive in the format of "docker save".
func (c *Client) Load(ctx context.Context, archive io.Reader) error {
	reply, err := c.api.ImageLoad(ctx, archive, client.ImageLoadWithQuiet(true))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	return follow(reply.Body, func(Progress) {})
}

// follow reads the engine's messages to their end. The engine reports a failure in one of them, after a status of 200.
func follow(stream io.Reader, report func(Progress)) error {
	const maxMessage = 1 << 20
	limited := &io.LimitedReader{R: stream}
	decoder := json.NewDecoder(limited)
	for {
		var message struct {
			Progress
			// Error is the deprecated form of ErrorDetail.
			Error       string
			ErrorDetail struct{ Message string }
		}
		limited.N = maxMessage
		err := decoder.Decode(&message)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case message.ErrorDetail.Message != "" || message.Error != "":
			return errors.New(cmp.Or(message.ErrorDetail.Message, message.Error))
		}
		report(message.Progress)
	}
}
