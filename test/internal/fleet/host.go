package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/nodegate/nodegate/test/internal/fakedocker"
	"github.com/nodegate/nodegate/test/internal/stock"
)

// Host is a folder, a simulated Docker engine and a stand-in system agent. It needs no root.
type Host struct {
	Name, Root string
	// Address is only ever registered, never dialled.
	Address string
	Docker  *fakedocker.Engine
	// Env is added to nodegate's environment.
	Env []string

	binary, health string
	stopAgent      context.CancelFunc
}

var hostCount atomic.Uint32

// NewHost makes a host in a new folder below dir.
func NewHost(binary, dir, name string) (*Host, error) {
	dir, err := os.MkdirTemp(dir, "")
	if err != nil {
		return nil, err
	}
	n := hostCount.Add(1)
	h := &Host{
		Name: name, Root: filepath.Join(dir, "root"), Address: fmt.Sprintf("198.18.%d.%d", n/250, n%250+1), binary: binary,
		// Each host has a loopback address of its own for its kubelet.
		health: fmt.Sprintf("127.%d.%d.%d:10248", os.Getpid()%250+1, n/250, n%250+1),
	}
	etc := filepath.Join(h.Root, "etc")
	if err := errors.Join(os.MkdirAll(etc, 0o755), os.WriteFile(filepath.Join(etc, "machine-id"), []byte(rand.Text()), 0o644)); err != nil {
		return nil, err
	}
	journal, err := openJournal(dir)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	h.stopAgent = cancel
	go func() {
		defer journal.Close()
		stock.Agent{Root: h.Root, Hostname: name, Log: journal, Kubelet: h.health, Addresses: map[string]string{"127.0.0.1:10248": h.health}}.Run(ctx)
	}()
	h.Docker, err = fakedocker.Start(filepath.Join(dir, "docker.sock"), stock.Process{Hostname: name, Root: h.Root, HealthAddress: h.health})
	return h, err
}

// StopSystemAgent spares a large RKE1 fleet that agent's polling.
func (h *Host) StopSystemAgent() { h.stopAgent() }

// Close stops all that runs on the host.
func (h *Host) Close() {
	h.stopAgent()
	h.Docker.Close()
}

// Environ is what nodegate gets on this host.
func (h *Host) Environ() []string {
	return slices.Concat(BaseEnv(), []string{
		"DOCKER_HOST=" + h.Docker.Host, "NODEGATE_NODE_NAME=" + h.Name, "NODEGATE_ADDRESS=" + h.Address,
		"NODEGATE_KUBELET_HEALTH_URL=http://" + h.health + "/healthz",
		// The folder above the root holds the host's journalctl.
		"PATH=" + filepath.Dir(h.Root) + ":" + os.Getenv("PATH"),
	}, h.Env)
}

// Start runs nodegate on the host.
func (h *Host) Start(args ...string) *Process {
	cmd := exec.Command(h.binary, append([]string{"--root", h.Root}, args...)...)
	cmd.Env = h.Environ()
	return Launch(cmd)
}

// JoinByHand does what pasting the command into a shell would.
func (h *Host) JoinByHand(ctx context.Context, command, roles string, env ...string) error {
	_, args, _ := strings.Cut(command, "--server")
	args = "--server" + args
	args += " --address " + h.Address + " --" + strings.ReplaceAll(roles, ",", " --")
	created, err := h.Docker.Client.ContainerCreate(ctx, &container.Config{Image: stock.AgentImage, Cmd: strings.Fields(args), Env: env}, nil, nil, nil, "")
	if err != nil {
		return err
	}
	return h.Docker.Client.ContainerStart(ctx, created.ID, container.StartOptions{})
}

// HealthAddress is where the host's kubelet listens. No other host has its IP address.
func (h *Host) HealthAddress() string { return h.health }

// KubeletCluster returns the cluster that the host's kubelet runs for and has the certificates of, or nothing.
func (h *Host) KubeletCluster() string { return KubeletCluster(h.health) }

// KubeletCluster asks the stand-in kubelet at an address.
func KubeletCluster(address string) string {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + address + stock.ClusterPath) // The client has a timeout
	if err != nil {
		return ""
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return ""
	}
	return string(body)
}

// Roles gives the usual split: three etcd hosts, two control-plane hosts, and workers.
func Roles(i int) string {
	switch {
	case i < 3:
		return "etcd"
	case i < 5:
		return "controlplane"
	}
	return "worker"
}
