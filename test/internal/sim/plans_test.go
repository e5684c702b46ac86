package sim_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

// runAgent registers the worker w1 behind a healthy server, and runs the agent on it until the test ends.
func (h harness) runAgent(agent stock.Agent) {
	h.cluster.AddMachine("a1", allRoles...)
	kit.Write(h.t, agent.Root+"/connection", h.register(h.t.Context(), h.cluster, "w1", "X-Cattle-Role-Control-Plane", "true").body)
	kit.Write(h.t, agent.Root+"/etc/rancher/agent/config.yaml", "connectionInfoFile: /connection\n")
	done := make(chan struct{})
	h.t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		agent.Run(h.t.Context())
	}()
}

func TestFailedPlansOutputIsOnlyInTheJournal(t *testing.T) {
	t.Parallel()
	h, root, journal := start(t, sim.Options{}), t.TempDir(), new(fleet.Output)
	kit.Write(t, root+"/"+stock.FailureFile, "no space left\n")
	h.runAgent(stock.Agent{Root: root, Log: journal})
	kit.Eventually(t, "the failure", func() bool { return h.data("w1", "failed-checksum") != "" })
	unzipped, err := gzip.NewReader(bytes.NewReader([]byte(h.data("w1", "failed-output"))))
	kit.Must(t, err)
	if saved, _ := io.ReadAll(unzipped); string(saved) != "{}" {
		t.Errorf("failed-output is %s", saved)
	}
	kit.Contains(t, journal.String(), "["+h.data("w1", "failed-checksum")+"_0:stdout]: no space left", "error loading CA cert for probe")
	kit.Must(t, os.Remove(root+"/"+stock.FailureFile))
	kit.Eventually(t, "the next attempt", func() bool { return h.cluster.Healthy("w1") })
}

func TestRealProbesFollowTheHost(t *testing.T) {
	t.Parallel()
	var status atomic.Int32
	status.Store(http.StatusInternalServerError)
	kubelet := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) }))
	defer kubelet.Close()
	h, root, installed := start(t, sim.Options{}), t.TempDir(), make(chan string, 10)
	h.cluster.Configure(sim.Spec{
		RealProbes: true, Probes: []string{"kubelet"}, ProbePeriod: 50 * time.Millisecond, Config: map[string]string{"token": "ours"},
	})
	h.runAgent(stock.Agent{
		Root: root, Addresses: map[string]string{"127.0.0.1:10248": kubelet.Listener.Addr().String()},
		Install: func(context.Context, stock.Instruction, io.Writer) error {
			config, err := os.ReadFile(root + "/etc/rancher/rke2/config.yaml.d/50-rancher.yaml")
			installed <- string(config)
			return err
		},
	})
	kit.Contains(t, <-installed, `"token": "ours"`)
	await := func(statuses string) {
		kit.Eventually(t, statuses, func() bool { return h.data("w1", "probe-statuses") == statuses })
	}
	await(`{"kubelet":{"failureCount":2}}`)
	status.Store(http.StatusOK)
	await(`{"kubelet":{"healthy":true,"successCount":1}}`)
	h.awaitCluster("active", "")
	status.Store(http.StatusInternalServerError)
	await(`{"kubelet":{"failureCount":2}}`)

	probe := h.plan("w1").Probes["kubelet"]
	if !(stock.ProbeStatus{}).After(probe, true).After(probe, false).Healthy {
		t.Error("one failure made a probe unhealthy")
	}
}

func TestSecretHasNoDataBeforeAPlan(t *testing.T) {
	t.Parallel()
	h := start(t, sim.Options{})
	h.cluster.AddMachine("w1", "worker")
	secret := h.readSecret(h.machine("w1"))
	h.want(secret, http.StatusOK, `"rke.cattle.io/worker-role":"true"`, `"type":"rke.cattle.io/machine-plan"`)
	if strings.Contains(secret.body, `"data"`) {
		t.Error(secret.body)
	}
}

func TestProbesOfEachRole(t *testing.T) {
	t.Parallel()
	const controlPlane = "kube-apiserver kube-controller-manager kube-scheduler kubelet"
	for version, roles := range map[string]map[string]string{
		rke2:           {"etcd": "etcd kubelet", "controlplane": "calico " + controlPlane, "worker": "calico kubelet"},
		"v1.32.5+k3s1": {"etcd": "", "controlplane": controlPlane, "worker": "kubelet"},
	} {
		h := start(t, sim.Options{})
		h.cluster = h.NewDistribution("split", version)
		for role := range roles {
			h.cluster.AddMachine(role, role)
		}
		for role, want := range roles {
			if got := strings.Join(slices.Sorted(maps.Keys(h.plan(role).Probes)), " "); got != want {
				t.Errorf("%s, %s: %s", version, role, got)
			}
		}
	}
}

func TestTwoMachinesWithOneNameKeepTheClusterUpdating(t *testing.T) {
	t.Parallel()
	h := start(t, sim.Options{})
	h.cluster.AddMachine("a1", allRoles...)
	h.cluster.AddMachine("w1", "worker")
	h.cluster.AddMachine("w1", "worker")
	second := h.cluster.Machines()[2].Name
	h.awaitCluster("updating", "non-ready worker machine(s) "+second)
	h.want(h.send(t.Context(), http.MethodDelete, "/v1/cluster.x-k8s.io.machines/fleet-default/"+second, sim.APIToken), http.StatusOK)
	h.awaitCluster("active", "")
	if left := h.cluster.Machines(); len(left) != 2 || left[1].Name == second {
		t.Errorf("%+v", left)
	}
}

func TestOnlyTheAgentsDataDirectoryIsInTheCommand(t *testing.T) {
	t.Parallel()
	h := start(t, sim.Options{})
	h.cluster.Configure(sim.Spec{
		DataDirectories: sim.DataDirectories{Distribution: "/data/rke2", Provisioning: "/data/capr", SystemAgent: "/data/agent"},
	})
	h.cluster.AddMachine("a1", allRoles...)
	if command := h.cluster.Command(""); !strings.Contains(command, `CATTLE_AGENT_VAR_DIR="/data/agent"`) || strings.Contains(command, "/data/rke2") {
		t.Error(command)
	}
	kit.Contains(t, h.config("a1"), `"data-dir": "/data/rke2"`)
	kit.Contains(t, h.data("a1", "plan"), "RKE2_DATA_DIR=/data/rke2", "/data/rke2/server/tls/server-ca.crt", "/data/capr/idempotence")
	h.want(h.get("/v1/provisioning.cattle.io.clusters/fleet-default/prod", sim.APIToken), http.StatusOK, `"k8sDistro":"/data/rke2"`)
}
