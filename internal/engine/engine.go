// Package engine finds the host's Docker engine.
package engine

import (
	"context"
	"errors"
	"io"
	"net"
	"os"

	"github.com/docker/docker/client"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
)

// Signs of an engine that may only be starting.
var installed = []string{
	"/var/run/docker.sock", "/usr/bin/dockerd", "/usr/sbin/dockerd", "/usr/local/bin/dockerd", "/opt/bin/dockerd",
	"/snap/docker", "/usr/lib/systemd/system/docker.service", "/etc/systemd/system/docker.service",
}

// Find returns a client for the engine, or nil if the host has none. It does not connect.
// Under --root only DOCKER_HOST counts, so that work on an image never reaches the build machine's containers.
func Find(root hostfs.Root) (*client.Client, error) {
	if os.Getenv(client.EnvOverrideHost) == "" && (!root.Live() || !isInstalled(root)) {
		return nil, nil
	}
	docker, err := client.NewClientWithOpts(
		client.WithTLSClientConfigFromEnv(), client.WithHostFromEnv(), client.WithAPIVersionNegotiation())
	if err != nil {
		return nil, fault.New(fault.Usage, "%s: %w", client.EnvOverrideHost, err)
	}
	return docker, nil
}

func isInstalled(root hostfs.Root) bool {
	for _, path := range installed {
		if root.Exists(path) {
			return true
		}
	}
	return false
}

// IsOutage reports whether err means that the engine did not answer, rather than that it said no.
func IsOutage(err error) bool {
	_, network := errors.AsType[net.Error](err)
	return network || client.IsErrConnectionFailed(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, context.Canceled)
}
