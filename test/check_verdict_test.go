package test

import (
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// The tests of this file hold check to the join that follows it: it must not pass where the join would stop.

func TestCheckTriesTheLeaseStore(t *testing.T) {
	t.Parallel()
	api := kube.Start(t)
	s := initSlots(t, api, 2)
	h, _, cluster := newRKE2(t, sim.V215)
	with := []string{"--command", commandOf(cluster)}
	kit.Contains(t, h.check(0, with...), "lease-store=skipped")

	h.Env = append(h.Env, s.env()...)
	const leases = "/apis/coordination.k8s.io/v1/namespaces/"
	slot := func() string {
		_, body := api.Do(t, s.token(), http.MethodGet, leases+s.namespace+"/leases/nodegate-register-0", "")
		return body
	}
	before := slot()
	if kit.Contains(t, h.check(0, with...), "lease-store=pass"); slot() != before {
		t.Errorf("check changed a slot from %s to %s", before, slot())
	}

	h.Env = append(h.Env, "NODEGATE_LEASE_NAMESPACE=default")
	kit.Contains(t, h.check(3, with...), "lease-store=fail")

	api.Close()
	kit.Contains(t, h.run(3, "check", "--command", commandOf(cluster), "--roles", "etcd").Stderr, "lease-store")
	kit.Contains(t, h.check(0, append(with, "--roles", "worker")...), "lease-store=warn")
}

func TestCheckDoesNotPassATokenThatTheServerDidNotConfirm(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V215)
	// Without the lookup of nodes, a wrong token is never refused outright.
	answerInPlace(server, "/v3/connect", http.StatusNotFound, "404 page not found\n")
	wrong := strings.Replace(commandOf(cluster), cluster.Token, strings.Repeat("x7", 27), 1)
	r := h.run(3, "check", "--roles", "worker", "--command", wrong)
	kit.Contains(t, r.Stdout, "unknown  token")
	kit.Contains(t, r.Stderr, "checks-unknown")
}

func TestCheckAsksTheRegistryForTheImagesThatTheJoinMustPull(t *testing.T) {
	t.Parallel()
	h, registry := newHost(t, "node"), fleet.NewRegistry(t, "127.0.0.1")
	registryConfig(h, registry, nil)
	h.Env = append(h.Env, "NODEGATE_KUBERNETES_VERSION="+rke2Version, "NODEGATE_IMAGES="+runtimeImage)
	kit.Contains(t, h.run(3, "check").Stdout, "fail     images", "does not exist")
	registry.Push(runtimeImage, runtime.GOARCH)
	kit.Contains(t, h.check(0), "images=pass")
}

func TestNodeGetsAnAddressThatRancherLeavesOutOfThePlan(t *testing.T) {
	t.Parallel()
	const file = "etc/rancher/rke2/config.yaml.d/55-nodegate-address.yaml"
	h, _, cluster := newRKE2(t, sim.V215)
	h.join(0, cluster, "--address", "203.0.113.7")
	if plan := h.read("etc/rancher/rke2/config.yaml.d/50-rancher.yaml"); strings.Contains(plan, "203.0.113.7") {
		t.Fatalf("the plan has the address: %s", plan)
	}
	kit.Contains(t, h.read(file), `"node-external-ip":["203.0.113.7"]`)

	// The next cluster must not inherit the address.
	h.run(0, "clean", "--yes", "--force")
	if _, err := os.Stat(h.path(file)); err == nil {
		t.Error("a cleanup left the address in place")
	}
}
