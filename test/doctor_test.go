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

// apiFlags reach a cluster from any machine.
func apiFlags(c *sim.Cluster) []string {
	return []string{"--command", commandOf(c), "--cluster", c.Name}
}

func (h host) doctor(code int, c *sim.Cluster) string {
	h.t.Helper()
	return h.expect(code, h.withAPI(c).Start(append([]string{"doctor"}, apiFlags(c)...)...).Wait(), c).Stdout
}

func TestDoctorReadsAHostThatAPersonJoined(t *testing.T) {
	t.Parallel()
	for id, line := range map[string]string{
		"dropped-from-provisioning": "Error response from daemon: {\"message\":\"No such container: kubelet\"}",
		"stale-certificates":        `x509: certificate signed by unknown authority (possibly because of "crypto/rsa: verification error" while trying to verify candidate authority certificate "kube-ca")`,
		"node-password":             "Node password rejected, duplicate hostname or contents of '/etc/rancher/node/password' may not match",
		"address-changed":           "this server is a not a member of the etcd cluster. Found [a=https://192.0.2.7:2380], expect: a=192.0.2.9",
	} {
		h := newHost(t, "node")
		h.addContainer("share-mnt", container.Config{Image: stock.AgentImage})
		h.Docker.Log("share-mnt", "Unable to authenticate the request: x509: certificate signed by unknown authority \"kube-ca\"\n")
		kit.Contains(t, h.run(3, "doctor").Stdout, "not-a-node")
		h.Docker.Log("share-mnt", line+"\n")
		h.unchanged(func() {
			found := decode[diagnosis](t, h.run(3, "doctor", "-o", "json")).Findings
			if len(found) != 1 || found[0].ID != id || found[0].Evidence != "share-mnt: "+line || found[0].NextStep == "" {
				t.Errorf("%s: %v", id, found)
			}
		})
	}
}

func TestDoctorOnACluster(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		_, _, cluster := joinedCluster(t, version, allRoles, "etcd", "worker")
		kit.Contains(t, newHost(t, "desk").doctor(0, cluster), "No known cause")
		cluster.Pause(true)
		cluster.SetState("node-1", "unavailable")
		cluster.Remove("node-2")
		late := newHost(t, "late")
		late.join(6, cluster, "--roles", "controlplane", "--timeout", "8s")
		kit.Contains(t, newHost(t, "laptop").doctor(3, cluster), "etcd-unhealthy", "node-1 is unavailable", "node-2 is removing", "late is registering")
		kit.Contains(t, late.run(3, "doctor").Stdout, "join-failed")
	})
}

func TestBundleHoldsNoSecret(t *testing.T) {
	t.Parallel()
	h, _, cluster := settledHost(t)
	h.showNode()
	serverToken := "K10" + strings.Repeat("ab", 32) + "::server:hunter22"
	h.Docker.Log("kubelet", "joining with "+serverToken+"\npassword: swordfish\n"+cluster.SystemToken+"\nAuthorization: Bearer abcdef.0123456789abcdef\n")
	path := filepath.Join(t.TempDir(), "bundle.tar.gz")
	// With no join command, so the token is known only from the host.
	h.run(0, "doctor", "--bundle", path)
	kit.Contains(t, h.run(2, "doctor", "--bundle", path).Stderr, "exists")

	all, err := exec.Command("tar", "-xvzOf", path).CombinedOutput()
	kit.Must(t, err)
	kit.Contains(t, string(all), "nodegate/report.json", `"phase": "joined"`, "nodegate/logs/kubelet.log", "Connecting to wss://")
	for _, secret := range []string{cluster.Token[:20], cluster.SystemToken[:20], "hunter22", "swordfish", "0123456789abcdef"} {
		if strings.Contains(string(all), secret) {
			t.Errorf("%s is in the bundle", secret)
		}
	}
}

func TestDoctorOnABrokenHost(t *testing.T) {
	t.Parallel()
	for file, content := range map[string]string{stateDir + "/state.json": "{", "/etc/nodegate/config.yaml": "rolez: x"} {
		h := newHost(t, "node")
		kit.Write(t, h.path(file), content)
		bundle := filepath.Join(t.TempDir(), "bundle.tar.gz")
		if kit.Contains(t, h.run(3, "doctor", "--bundle", bundle).Stdout, file); !kit.Exists(bundle) {
			t.Errorf("with a damaged %s, no bundle was written", file)
		}
	}
}

func TestDoctorNamesAFailedPlanADeletedMachineAndANodeThatIsDown(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V215)
	cluster.AddMachine("server", "etcd", "controlplane")
	cluster.AddMachine("other", "worker")
	kit.Write(t, h.path(stock.FailureFile), "tar: no space left")
	h.Start("join", "--command", commandOf(cluster), "--roles", "worker").Wait()
	kit.Contains(t, h.run(3, "doctor").Stdout, "plan-failed", "tar: no space left")
	cluster.SetState("other", "unavailable")
	cluster.DeleteMachine("node")
	kit.Contains(t, h.doctor(3, cluster), "machine-deleted", "node-unavailable", "other is unavailable")
}

func TestHealthOnRKE1(t *testing.T) {
	t.Parallel()
	h, server, _ := settledHost(t)
	h.showNode()
	h.unchanged(func() {
		kit.Contains(t, h.run(0, "health").Stdout, "Rancher has the node node", "the container kubelet is running")
	})
	h.Docker.Log("kubelet", `F1226 12:00:00.000000 1 server.go:274] failed to run Kubelet: misconfiguration`+"\n")
	kit.Must(t, h.Docker.Client.ContainerStop(t.Context(), "kubelet", container.StopOptions{}))
	server.Stop()
	kit.Contains(t, h.run(3, "health").Stdout, "fail     rancher", "the container kubelet is exited", "misconfiguration")
	kit.Contains(t, newHost(t, "fresh").run(3, "health").Stderr, "not-a-node")
}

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
		h, _, _ := settledHost(t)
		h.Docker.Log("kubelet", "too many learner members for "+workloadSecret+"\n"+failedContainer)
		kit.Must(t, h.Docker.Client.ContainerStop(t.Context(), "kubelet", container.StopOptions{}))
		kit.Contains(t, h.bundleWithout(workloadSecret), "learner-seat", "too many learner members", "the container kubelet is exited")
		if said := h.run(3, "health").Stdout; strings.Contains(said, workloadSecret) || !strings.Contains(said, "ErrImagePull") {
			t.Errorf("health says: %s", said)
		}
	})
}
