package test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

const (
	workloadSecret = "Tr0ub4dor-x91"
	// failedContainer is what the kubelet logs of a container that does not start.
	failedContainer = "E0101 10:00:00.000000 900 kuberuntime_manager.go:1256] container &Container{Name:app,Image:shop:1,Command:[],Args:[]," +
		"Env:[]EnvVar{EnvVar{Name:DB,Value:" + workloadSecret + ",ValueFrom:nil,},},} start failed in pod app_shop(1): ErrImagePull\n"
)

// bundleWithout makes a bundle on a host that has a finding, fails if a secret is in it, and returns all its text.
func (h host) bundleWithout(secret string) string {
	h.t.Helper()
	path := filepath.Join(h.t.TempDir(), "bundle.tar.gz")
	h.run(3, "doctor", "--bundle", path)
	text, err := exec.Command("tar", "-xzOf", path).Output()
	kit.Must(h.t, err)
	for line := range strings.Lines(string(text)) {
		if strings.Contains(line, secret) {
			h.t.Errorf("the bundle has the line %s", line)
		}
	}
	return string(text)
}

func TestBundleHoldsNoWorkloadsSecret(t *testing.T) {
	t.Parallel()
	t.Run("in a log file, a failed plan and the settings", func(t *testing.T) {
		h, _, cluster := newRKE2(t, sim.V215)
		cluster.AddMachine("server", "etcd", "controlplane")
		kit.Write(t, h.path(stock.FailureFile), "tar: no space left for "+workloadSecret)
		h.Start("join", "--command", commandOf(cluster), "--roles", "worker").Wait()
		kit.Write(t, h.path("var/lib/rancher/rke2/agent/logs/kubelet.log"), failedContainer)
		kit.Write(t, h.path("etc/nodegate/config.yaml"), "env: {SITE_DSN: "+workloadSecret+"}")
		kit.Contains(t, h.bundleWithout(workloadSecret), "plan-failed", "tar: no space left", "SITE_DSN", "kuberuntime_manager.go:1256", "ErrImagePull")
	})
	t.Run("in the evidence of findings", func(t *testing.T) {
		h, _, cluster := joinedHost(t, sim.Options{})
		h.settle(cluster)
		h.Docker.Log("kubelet", "too many learner members for "+workloadSecret+"\n"+failedContainer)
		kit.Must(t, h.Docker.Client.ContainerStop(t.Context(), "kubelet", container.StopOptions{}))
		kit.Contains(t, h.bundleWithout(workloadSecret), "learner-seat", "too many learner members", "the container kubelet is exited")
		if said := h.run(3, "health").Stdout; strings.Contains(said, workloadSecret) || !strings.Contains(said, "ErrImagePull") {
			t.Errorf("health says: %s", said)
		}
	})
}
