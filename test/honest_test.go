package test

import (
	"os"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
	"github.com/nodegate/nodegate/test/kit/owncluster"
)

func TestRKE1KubeletThatKeepsExitingIsNoSuccess(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	h.Env = append(h.Env, "NODEGATE_SETTLE_TIME=1s")
	kit.Write(t, h.path(stock.KubeletFailureFile), "a cause that nobody has listed, with "+cluster.Token)
	kit.Contains(t, h.joinFails(3, "kubelet-crashing", cluster).Stderr, "a cause that nobody has listed, with [redacted]", "docker logs kubelet")
	kit.Must(t, os.Remove(h.path(stock.KubeletFailureFile)))
	wantState(t, h.join(0, cluster), "joining")
}

func TestJoinWaitsForTheNode(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		h, cluster := newHost(t, "node"), newCluster(newServer(t, sim.Options{Dialect: sim.V211}), version)
		// RKE1's kubelets share a certificate. On RKE2 it names the Node, here as a cloud provider would.
		name, login := "node", owncluster.Login{Kubeconfig: owncluster.RKE1Kubeconfig, CommonName: "system:node"}
		if version != "" {
			name = "ip-192-0-2-7.internal"
			login = owncluster.Login{Kubeconfig: "/data/rke2/agent/kubelet.kubeconfig", CommonName: "system:node:" + name}
			h.Env = append(h.Env, "NODEGATE_NODE_NAME=")
			cluster.Configure(sim.Spec{DataDirectories: sim.DataDirectories{Distribution: "/data/rke2"}})
		}
		own := owncluster.Start(t, name)
		own.Set(owncluster.Down)
		cluster.Pause(true)
		p := h.startJoin(cluster)
		awaitLog(t, "registered as", p)
		own.Install(t, h.Root, login)
		cluster.Pause(false)

		awaitLog(t, "the Node "+name+" to appear (the API server at https://127.0.0.1", p)
		own.Set(owncluster.NodeDeleted)
		awaitLog(t, "has no Node "+name, p)
		own.Set(owncluster.NotReady)
		if got := decode[report](t, h.expect(0, p.Wait(), cluster)).Outcome; got["nodeExists"].State != "yes" || got["nodeReady"].State != "no" {
			t.Fatalf("want a Node that exists and is not Ready, got %v", got)
		}
	})
}

func TestHandWrittenRegistriesAreKept(t *testing.T) {
	t.Parallel()
	const file, mirrors = "etc/rancher/rke2/registries.yaml", "mirrors: {quay.example.test: {endpoint: [https://mirror.example.test]}}\n"
	h, _, cluster := newRKE2(t, sim.V211)
	kit.Write(t, h.path(file), mirrors)
	kit.Contains(t, h.join(0, cluster).Stderr, "Rancher's plan replaces /"+file)
	if kept := h.read(file + ".before-rancher"); kept != mirrors || h.read(file) == mirrors {
		t.Errorf("the copy holds %q, and the file %q", kept, h.read(file))
	}
	if r := newHost(t, "plain").join(0, cluster); strings.Contains(r.Stderr, "registries.yaml") {
		t.Errorf("a host with no such file was warned: %s", r)
	}
}
