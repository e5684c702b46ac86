package engine

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/realnode"
	"github.com/nodegate/nodegate/test/kit"
)

// holdPort returns a script that has systemd listen on the port. The port is taken by the time that the script ends.
func holdPort(port int) string {
	return fmt.Sprintf("systemd-run --quiet --socket-property=ListenStream=0.0.0.0:%d sleep infinity", port)
}

func mountOver(dir, options string) string {
	return fmt.Sprintf("mkdir -p %[1]s; mount -t tmpfs -o %[2]s tmpfs %[1]s", dir, options)
}

// Each host is checked, and then joined with every check waived, to see what really happens.
func TestChecksPredictKubelet(t *testing.T) {
	t.Parallel()
	cluster := newRealCluster(t, newRancher(t), "prod")
	for i, c := range []struct {
		name, script string
		// fails is the check that must fail. It is empty for a host that can run pods.
		fails string
	}{
		{"sysctl-read-only", "echo 0 >/run/sysctls/panic; mount -o remount,bind,ro /proc/sys/kernel/panic", "kubelet-sysctls"},
		{"kubelet-port", holdPort(10250), "ports"},
		{"api-port", holdPort(6443), "ports"},
		{"stream-port", holdPort(10010), "ports"},
		{"data-noexec", mountOver("/var/lib/rancher", "noexec"), "noexec"},
		{"cni-noexec", mountOver("/opt/cni", "noexec"), "noexec"},
		{"cni-read-only", mountOver("/opt/cni", "ro"), "writable"},
		{"kubelet-read-only", mountOver("/var/lib/kubelet", "ro"), "writable"},
		{"data-full", mountOver("/var/lib/rancher", "size=20m"), "disk"},
		{"no-default-route", "ip route del default", "default-route"},

		{"plain", "true", ""},
		{"odd-mounts", mountOver("/var/lib/kubelet", "noexec") + "; " + mountOver("/tmp", "noexec") + "; " + holdPort(80), ""},
		{"no-resolv-conf", "rm /etc/resolv.conf", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			node := newRealNode(t, c.name)
			node.configure(cluster)
			node.sh(c.script)
			check := node.Try("nodegate check --kubernetes-version " + realnode.Version)
			if (check.Code == 0) != (c.fails == "") || c.fails != "" && !strings.Contains(check.Stdout, "fail     "+c.fails) {
				t.Errorf("want %q to fail, got %s", c.fails, check)
			}

			port := webPort + 1 + i
			node.startJoin("--ignore-check all --address " + node.Address)
			kit.Eventually(t, "the installer to end", func() bool {
				return node.text("/root/join.code") != "" || strings.Contains(node.text("/root/join.log"), "waiting for the agent to apply")
			})
			kit.Must(t, cluster.RunWebPod(t.Context(), realnode.WebPod{Name: c.name, Node: c.name, NodePort: port}))
			// A healthy node serves its pod well within this time. Only a node that is expected to fail is given up on.
			ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
			defer cancel()
			if c.fails == "" {
				ctx = t.Context()
			}
			if _, err := realnode.Fetch(ctx, node.Address, port, "/name"); (err == nil) != (check.Code == 0) {
				t.Errorf("check exited %d, and asking the pod gave: %v", check.Code, err)
			}
		})
	}
}
