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
func Containers(ctx context.Context, docker *Client) ([]Container, error) {
	return docker.ContainerList(ctx, container.ListOptions{All: true})
}

// RunningContainers lists the containers that are up.
func RunningContainers(ctx context.Context, docker *Client) ([]Container, error) {
	return docker.ContainerList(ctx, container.ListOptions{})
}

// Labelled lists every container that has the label, with any value.
func Labelled(ctx context.Context, docker *Client, label string) ([]Container, error) {
	return docker.ContainerList(ctx, container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("label", label))})
}

// Inspect returns the details of the container with this name or id.
func Inspect(ctx context.Context, docker *Client, id string) (Details, error) {
	return docker.ContainerInspect(ctx, id)
}

// Log returns the last lines of a container's output and errors, up to 1 MiB. If maxAge is not zero, older lines are left out.
func Log(ctx context.Context, docker *Client, id string, lines int, maxAge time.Duration) (string, error) {
	options := container.LogsOptions{ShowStdout: true, ShowStderr: true, Tail: strconv.Itoa(lines)}
	if maxAge > 0 {
		options.Since = maxAge.String()
	}
	stream, err := docker.ContainerLogs(ctx, id, options)
	if err != nil {
		return "", err
	}
	defer stream.Close()
	var text bytes.Buffer
	_, err = stdcopy.StdCopy(&text, &text, io.LimitReader(stream, 1<<20))
	return text.String(), err
}

// Create makes a container without starting it, and returns its id.
func Create(ctx context.Context, docker *Client, spec *RunSpec) (string, error) {
	created, err := docker.ContainerCreate(ctx, &spec.Config, &spec.Host, nil, nil, spec.Name)
	return created.ID, err
}

// Start starts a container.
func Start(ctx context.Context, docker *Client, id string) error {
	return docker.ContainerStart(ctx, id, container.StartOptions{})
}

// Stop asks a container to end, and kills it if it has not done so after this many seconds.
func Stop(ctx context.Context, docker *Client, id string, seconds int) error {
	return docker.ContainerStop(ctx, id, container.StopOptions{Timeout: &seconds})
}

// Remove removes a container, even a running one. Its volumes stay.
func Remove(ctx context.Context, docker *Client, id string) error {
	return docker.ContainerRemove(ctx, id, container.RemoveOptions{Force: true})
}

// VolumeDevice returns the device or host directory that a named volume mounts, or "" for an ordinary volume.
func VolumeDevice(ctx context.Context, docker *Client, name string) (string, error) {
	volume, err := docker.VolumeInspect(ctx, name)
	return volume.Options["device"], err
}
