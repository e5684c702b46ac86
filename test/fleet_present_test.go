package test

import (
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func TestFleetCountsOnlyTheClusterAsItIsNow(t *testing.T) {
	t.Parallel()
	store, server := initSlots(t, kube.Start(t), 3), newServer(t, sim.Options{Dialect: sim.V215})
	prod, stage := server.NewDistribution("prod", rke2Version), server.NewDistribution("stage", rke2Version)
	reporting := func(name string, env ...string) host {
		h := newHost(t, name)
		h.Env = slices.Concat(h.Env, store.env(), env)
		return h
	}
	staged := reporting("stage-1")
	staged.join(0, stage)
	reporting("web-1").join(0, prod)
	reporting("h-9").join(5, prod, "--command", strings.Replace(commandOf(prod), prod.Token, prod.Token[1:]+"b", 1))
	storeOnly, both := reporting("ci"), reporting("admin", "NODEGATE_API_TOKEN="+sim.APIToken)

	t.Log("A host with a wrong token ends no cluster's wait.")
	kit.Contains(t, storeOnly.wantReason(6, "fleet-joining", "fleet", "--cluster", "stage", "--wait", "2", "--timeout", "3s").Stdout, `"h-9"`)
	storeOnly.run(0, "fleet", "--cluster", "stage")
	storeOnly.wantReason(3, "fleet-not-well", "fleet")
	storeOnly.wantReason(3, "fleet-empty", "fleet", "--cluster", "stgae")

	t.Log("A join command means its own cluster.")
	for _, viewer := range []host{storeOnly, both} {
		r := viewer.run(0, "fleet", "--command", commandOf(stage), "--wait", "1", "-o", "json")
		if rows := decode[fleetTable](t, r).rows(); !slices.Equal(rows, []string{"stage-1 joined"}) {
			t.Errorf("%s sees %q", viewer.Name, rows)
		}
	}

	t.Log("The hosts of a deleted cluster are not those of the next one with its name.")
	prod.Delete()
	kit.Eventually(t, "Rancher to drop the cluster", func() bool {
		return strings.Contains(both.Start("fleet", "--command", commandOf(stage), "--cluster", "prod").Wait().Stdout, "report-unconfirmed")
	})
	storeOnly.wantReason(5, "token-unknown", "fleet", "--command", commandOf(prod), "--wait", "1")
	kit.Write(t, both.path("ca.pem"), server.CA)
	kit.Contains(t, both.run(3, "fleet", "--server", server.URL, "--ca-file", both.path("ca.pem")).Stdout, "1 left: report-cluster-gone")
	again := server.NewDistribution("prod", rke2Version)
	kit.Contains(t, both.wantReason(6, "fleet-joining", "fleet", "--command", commandOf(again), "--cluster", "prod", "--wait", "1", "--timeout", "3s").Stdout,
		"report-cluster-gone")
	storeOnly.wantReason(3, "fleet-empty", "fleet", "--command", commandOf(again))

	t.Log("A host that has been cleaned says so.")
	staged.run(0, "clean", "--force", "--yes")
	r := storeOnly.wantReason(3, "fleet-empty", "fleet", "--cluster", "stage")
	if rows := decode[fleetTable](t, r).rows(); !slices.Equal(rows, []string{"stage-1 left"}) {
		t.Errorf("after clean: %q", rows)
	}
}
