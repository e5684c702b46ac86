package test

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

func TestLeaveTakesAwayTheClustersLogins(t *testing.T) {
	t.Parallel()
	const password, own = "the-old-clusters-password", "mirrors: {}\n"
	const registries = `{"configs":{"mirror.example.test":{"auth":{"username":"a","password":"` + password + `"}}}}`
	h, _, cluster := newRKE2(t, sim.V211)
	cluster.AddMachine("server", "etcd", "controlplane", "worker")
	cluster.Configure(sim.Spec{Registries: registries})
	kit.Write(t, h.path("etc/rancher/k3s/registries.yaml"), own)
	h.join(0, cluster, "--roles", "worker")
	kit.Contains(t, h.read("etc/rancher/agent/registries.yaml"), password)
	kit.Write(t, h.path("var/lib/rancher/rke2/agent/etc/containerd/config.toml"), `password = "`+password+`"`)

	h.withAPI(cluster).run(0, "leave", "--yes", "--command", commandOf(cluster))
	for name := range kit.Snapshot(t, h.Root) {
		if text := h.read(name); strings.Contains(text, password) || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(registries))) {
			t.Errorf("%s still holds the login", name)
		}
	}
	kit.Contains(t, h.read("etc/rancher/k3s/registries.yaml"), own)
}

func TestOnlyTheLoginsThatRKE1WroteGo(t *testing.T) {
	t.Parallel()
	const logins, cloud = "var/lib/kubelet/config.json", "etc/kubernetes/cloud-config"
	for variable, goes := range map[string]string{"RKE_KUBELET_DOCKER_CONFIG=e30=": logins, "RKE_CLOUD_CONFIG_CHECKSUM=0": cloud} {
		h := newHost(t, "node")
		h.addContainer("kubelet", container.Config{Image: stock.KubeletImage, Env: []string{variable}, Labels: map[string]string{"io.rancher.rke.container.name": "kubelet"}})
		kit.Write(t, h.path(logins), "x")
		kit.Write(t, h.path(cloud), "x")
		h.run(0, "clean", "--yes", "--force")
		for _, name := range []string{logins, cloud} {
			if kit.Exists(h.path(name)) == (name == goes) {
				t.Errorf("with %s, only %s must go, and %s is wrong", variable, goes, name)
			}
		}
	}
}
