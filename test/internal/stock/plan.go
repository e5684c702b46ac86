package stock

import (
	"context"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
)

// Plan is the answer of /v3/connect/config.
type Plan struct {
	Certs     string               `json:"certs,omitempty"`
	Processes map[string]Container `json:"processes,omitempty"`
}

// Container is a process of a plan.
type Container struct {
	Image string   `json:"image"`
	Args  []string `json:"args"`
	Binds []string `json:"binds"`
}

// Deploy starts the container. Like RKE, it keeps one of that name if it is already there.
func (c Container) Deploy(ctx context.Context, docker *client.Client, name string) error {
	host := &container.HostConfig{NetworkMode: "host", Binds: c.Binds}
	if name != "share-mnt" {
		host.RestartPolicy.Name = container.RestartPolicyAlways
	}
	config := &container.Config{Image: c.Image, Cmd: c.Args, Labels: map[string]string{"io.rancher.rke.container.name": name}}
	if _, err := docker.ContainerCreate(ctx, config, host, nil, nil, name); err != nil && !cerrdefs.IsConflict(err) {
		return err
	}
	return docker.ContainerStart(ctx, name, container.StartOptions{})
}
