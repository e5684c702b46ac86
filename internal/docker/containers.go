package docker

import (
	"bytes"
	"context"
	"io"
	"strconv"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/pkg/stdcopy"
)

// Containers lists every container, running or not.
func (c *Client) Containers(ctx context.Context) ([]Container, error) {
	return c.api.ContainerList(ctx, container.ListOptions{All: true})
}

// RunningContainers lists the containers that are up.
func (c *Client) RunningContainers(ctx context.Context) ([]Container, error) {
	return c.api.ContainerList(ctx, container.ListOptions{})
}

// Labelled lists every container that has the label, with any value.
func (c *Client) Labelled(ctx context.Context, label string) ([]Container, error) {
	return c.api.ContainerList(ctx, container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("label", label))})
}

// Inspect returns the details of the container with this name or id.
func (c *Client) Inspect(ctx context.Context, id string) (Details, error) {
	return c.api.ContainerInspect(ctx, id)
}

// Log returns the last lines of a container's output and errors, up to 1 MiB. If maxAge is not zero, older lines are left out.
func (c *Client) Log(ctx context.Context, id string, lines int, maxAge time.Duration) (string, error) {
	options := container.LogsOptions{ShowStdout: true, ShowStderr: true, Tail: strconv.Itoa(lines)}
	if maxAge > 0 {
		options.Since = maxAge.String()
	}
	stream, err := c.api.ContainerLogs(ctx, id, options)
	if err != nil {
		return "", err
	}
	defer stream.Close()
	var text bytes.Buffer
	_, err = stdcopy.StdCopy(&text, &text, io.LimitReader(stream, 1<<20))
	return text.String(), err
}

// Create makes a container without starting it, and returns its id.
func (c *Client) Create(ctx context.Context, spec *RunSpec) (string, error) {
	created, err := c.api.ContainerCreate(ctx, &spec.Config, &spec.Host, nil, nil, spec.Name)
	return created.ID, err
}

// Start starts a container.
func (c *Client) Start(ctx context.Context, id string) error {
	return c.api.ContainerStart(ctx, id, container.StartOptions{})
}

// Stop asks a container to end, and kills it if it has not done so after this many seconds.
func (c *Client) Stop(ctx context.Context, id string, seconds int) error {
	return c.api.ContainerStop(ctx, id, container.StopOptions{Timeout: &seconds})
}

// Remove removes a container, even a running one. Its volumes stay.
func (c *Client) Remove(ctx context.Context, id string) error {
	return c.api.ContainerRemove(ctx, id, container.RemoveOptions{Force: true})
}

// VolumeDevice returns the device or host directory that a named volume mounts, or "" for an ordinary volume.
func (c *Client) VolumeDevice(ctx context.Context, name string) (string, error) {
	volume, err := c.api.VolumeInspect(ctx, name)
	return volume.Options["device"], err
}
