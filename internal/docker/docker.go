// Package docker finds the host's Docker engine and talks to it.
//
// It is the only package that calls Docker's client library, which is no longer developed under its present import path.
// The linter holds that, so that a move to another library changes only this package.
package docker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/docker/docker/client"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
)

// installed lists the files that show that Docker is installed, even while it is stopped or starting.
var installed = []string{
	"/var/run/docker.sock", "/usr/bin/dockerd", "/usr/sbin/dockerd", "/usr/local/bin/dockerd", "/opt/bin/dockerd",
	"/snap/docker", "/usr/lib/systemd/system/docker.service", "/etc/systemd/system/docker.service",
}

// Client is a connection to an engine.
type Client struct{ api *client.Client }

// Find returns a client for the engine, or nil if the host has none. It does not connect. address is DOCKER_HOST.
// Under --root only that address is used, so that work on a disk image never reaches the build machine's containers.
func Find(root hostfs.Root, address string) (*Client, error) {
	if address == "" && (!root.Live() || !isInstalled(root)) {
		return nil, nil
	}
	inner := &http.Client{Transport: &http.Transport{IdleConnTimeout: 30 * time.Second}, CheckRedirect: client.CheckRedirect}
	options := []client.Opt{client.WithHTTPClient(inner), client.WithHost(cmp.Or(address, client.DefaultDockerHost)), client.WithAPIVersionNegotiation()}
	if dir := os.Getenv(client.EnvOverrideCertPath); dir != "" {
		options = append(options, client.WithTLSClientConfig(dir+"/ca.pem", dir+"/cert.pem", dir+"/key.pem"))
	}
	api, err := client.NewClientWithOpts(options...)
	if err != nil {
		return nil, fault.Usage.New("docker-host-invalid", "%s: %w", client.EnvOverrideHost, err)
	}
	// Wrap the transport last, because the options above need the bare one.
	inner.Transport = limited{inner.Transport}
	return &Client{api}, nil
}

// Close releases the client's idle connections.
func (c *Client) Close() error { return c.api.Close() }

// AtUsualSocket reports whether the engine is the host's own, and not one that DOCKER_HOST names.
func (c *Client) AtUsualSocket() bool { return c.api.DaemonHost() == client.DefaultDockerHost }

// Version asks the engine for its version.
func (c *Client) Version(ctx context.Context) (Version, error) {
	return c.api.ServerVersion(ctx)
}

// Info asks the engine for its settings.
func (c *Client) Info(ctx context.Context) (Info, error) { return c.api.Info(ctx) }

// Dial opens a raw connection to the engine's API.
func (c *Client) Dial(ctx context.Context) (net.Conn, error) { return c.api.Dialer()(ctx) }

// limited is a transport that limits the size of the answer to a GET. The answer to any other request is an id,
// or progress that is read as it comes.
type limited struct{ http.RoundTripper }

func (l limited) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := l.RoundTripper.RoundTrip(req)
	if err != nil || req.Method != http.MethodGet {
		return resp, err
	}
	defer resp.Body.Close()
	body, err := hostfs.ReadAtMost(resp.Body, 32<<20)
	if errors.Is(err, hostfs.ErrTooLarge) {
		return nil, fault.Check.New("docker-answer-too-large", "Docker's answer is %w", err).
			Fix("Remove the containers and images that are not needed.")
	}
	if err != nil {
		return nil, err
	}
	whole := *resp
	whole.Body = io.NopCloser(bytes.NewReader(body))
	return &whole, nil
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
