package test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

type fleetTable struct {
	Hosts []struct {
		NodeName, State, Reason, RancherState string
	}
}

// rows returns each host as "name state reason".
func (f fleetTable) rows() (rows []string) {
	for _, h := range f.Hosts {
		rows = append(rows, strings.TrimSpace(h.NodeName+" "+h.State+" "+h.Reason))
	}
	slices.Sort(rows)
	return rows
}

func TestFleet(t *testing.T) {
	t.Parallel()
	store, server := initSlots(t, kube.Start(t), 3), newServer(t, sim.Options{Dialect: sim.V211})
	cluster := server.NewDistribution("prod", rke2Version)
	hosts := map[string]host{}
	for _, name := range []string{"good", "leaver", "bad-check", "bad-token", "bad-plan", "laptop"} {
		hosts[name] = newHost(t, name)
		hosts[name].Env = append(hosts[name].Env, store.env()...)
	}
	hosts["good"].join(0, cluster)
	hosts["leaver"].join(0, cluster, "--roles", "worker")
	laptop := hosts["laptop"]
	kit.Contains(t, laptop.run(0, "fleet", "--wait", "2").Stdout, "2 joined")
	kit.Contains(t, laptop.wantReason(3, "fleet-not-well", "fleet", "--stale-after", "1ms").Stdout, `"stale": true`)

	hosts["leaver"].leave(0, cluster)
	kit.Write(t, hosts["bad-check"].path("proc/sys/kernel/osrelease"), "2.6.32")
	hosts["bad-check"].joinFails(3, "kernel", cluster, "--roles", "worker")
	hosts["bad-token"].joinFails(5, "token-unknown", cluster, "--command", strings.Replace(commandOf(cluster), cluster.Token, cluster.Token[1:]+"b", 1))
	kit.Write(t, hosts["bad-plan"].path(stock.FailureFile), "no space \x1b[2J for the tarball")
	waiting := hosts["bad-plan"].startJoin(cluster, "--roles", "worker")
	t.Cleanup(func() { waiting.Stop(syscall.SIGINT) })
	kit.Eventually(t, "the failed plan to be reported", func() bool { return strings.Contains(laptop.Start("fleet").Wait().Stdout, "for the tarball") })

	got := decode[fleetTable](t, laptop.run(3, "fleet", "-o", "json")).rows()
	want := []string{"bad-check failed kernel", "bad-plan waiting plan-failed", "bad-token failed token-unknown", "good joined", "leaver left"}
	if !slices.Equal(got, want) {
		t.Errorf("from the reports alone: %q", got)
	}
	text := laptop.expect(3, laptop.Start("fleet").Wait(), cluster).Stdout
	if kit.Contains(t, text, "1 joined, 1 left", "1 failed: kernel"); strings.Contains(text, "\x1b") {
		t.Errorf("a host's text reached the terminal as it was: %q", text)
	}
	kit.Contains(t, laptop.run(3, "fleet", "--wait", "5").Stderr, "fleet-host-failed")
	kit.Contains(t, laptop.run(5, "fleet", "--prune", "--name", "leaver").Stderr, "prune-denied")
	kit.Contains(t, laptop.run(0, "fleet", "--cluster", "prod", "--name", "good").Stdout, "1 joined")
	if holders := store.holders(); len(holders) > 0 {
		t.Errorf("these hold slots: %v", holders)
	}

	// A node that a person joined has no report, and only Rancher knows of it.
	cluster.AddMachine("by-hand", "worker")
	both := laptop.withAPI(cluster).Start("fleet", "--command", commandOf(cluster), "-o", "json").Wait()
	if rows := decode[fleetTable](t, both).rows(); len(rows) != 5 || !strings.HasPrefix(rows[2], "by-hand") {
		t.Errorf("from both sources: %q", rows)
	}
	kit.Write(t, laptop.path("api.token"), sim.APIToken)
	kit.Contains(t, newHost(t, "gate").run(2, "fleet", "--server", server.URL, "--wait", "1", "--api-token-file", laptop.path("api.token")).Stderr, "--cluster")
	alone := newHost(t, "ci").withAPI(cluster).Start("fleet", "--command", commandOf(cluster), "--name", "good", "-o", "json").Wait()
	if rows := decode[fleetTable](t, alone).rows(); alone.Code != 0 || !slices.Equal(rows, []string{"good joined"}) {
		t.Errorf("from Rancher alone: %s", alone)
	}

	pruned := newHost(t, "admin").Start("fleet", "--prune", "--lease-kubeconfig", store.api.Kubeconfig, "--lease-namespace", store.namespace).Wait()
	kit.Contains(t, pruned.Stdout, "Pruned the reports of: leaver")
}

func TestReportsReachAFileAndAWebhookAndNeverFailAJoin(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	var mu sync.Mutex
	var last []byte
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		last, _ = io.ReadAll(r.Body)
	}))
	kit.Must(t, os.Mkdir(h.path("metrics"), 0o755))
	h.Env = append(h.Env, "NODEGATE_REPORT_WEBHOOK="+hook.URL+"/hook", "NODEGATE_REPORT_TEXTFILE_DIR="+h.path("metrics"))
	h.join(0, cluster)
	hook.Close()
	var sent struct{ State, NodeName, ClusterName string }
	if kit.Must(t, json.Unmarshal(last, &sent)); sent.State != "joined" || sent.NodeName != "node" || sent.ClusterName != "prod" {
		t.Errorf("the last report was %s", last)
	}
	kit.Contains(t, h.read("metrics/nodegate.prom"), `node_name="node"`, `state="joined"} 1`)

	kit.Must(t, os.RemoveAll(h.path("metrics")))
	kit.Contains(t, h.join(0, cluster).Stderr, "could not report to the webhook", "could not report to "+h.path("metrics"))
}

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
	reporting("h-9").joinFails(5, "token-unknown", prod, "--command", strings.Replace(commandOf(prod), prod.Token, prod.Token[1:]+"b", 1))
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
