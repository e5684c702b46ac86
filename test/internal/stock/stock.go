// Package stock stands in for the programs in Rancher's images. It shares no code with nodegate's own client,
// so it serves as the control.
package stock

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/client"
)

// The stand-in images.
const (
	AgentImage   = "rancher/rancher-agent:v2.8.5"
	KubeletImage = "rancher/hyperkube:v1.28.10-rancher1"
	EtcdImage    = "rancher/mirrored-coreos-etcd:v3.5.10"
)

// Process is a container's main process.
type Process struct {
	Args, Env []string
	Hostname  string
	Log       io.Writer
	Docker    *client.Client
	// Root is where the process sees the host's files.
	Root string
	// HealthAddress is the host's 127.0.0.1:10248.
	HealthAddress string
}

// Run acts as the image's entry point would.
func (p Process) Run(ctx context.Context, image string) error {
	switch {
	case strings.Contains(image, "rancher-agent"):
		return p.agent(ctx)
	case image == "system-agent":
		Agent{Root: p.Root, Hostname: p.Hostname, Log: p.Log, Kubelet: p.HealthAddress}.Run(ctx)
	case strings.Contains(image, "hyperkube"):
		return p.kubelet(ctx)
	}
	<-ctx.Done()
	return nil
}

func (p Process) getenv(name string) string {
	for _, pair := range slices.Backward(p.Env) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

func (p Process) logf(level, format string, args ...any) {
	fmt.Fprintf(p.Log, "time=%q level=%s msg=%q\n", time.Now().Format(time.RFC3339), level, fmt.Sprintf(format, args...))
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
