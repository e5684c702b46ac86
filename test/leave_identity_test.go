package test

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func TestLeaveGoesByTheClusterThatWasJoined(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V215, "db-1", "web-1")
	staging := e.server.NewDistribution("staging", rke2Version)
	staging.AddMachine("server", "etcd", "controlplane", "worker")
	h := e.joinWorker()
	// A join in format 1 had only the cluster's name on this Rancher.
	const stateFile = stateDir + "/state.json"
	kit.Write(t, h.path(stateFile), regexp.MustCompile(`"clusterId": "[^"]*"`).ReplaceAllString(h.read(stateFile), `"clusterId": ""`))
	h.Env = append(h.Env, "NODEGATE_API_TOKEN="+sim.APIToken, "NODEGATE_SERVER="+e.server.URL, "NODEGATE_CA_CHECKSUM="+e.server.Checksum())
	refusesStaging := func() {
		t.Helper()
		for _, named := range [][]string{{"--cluster", "staging"}, {"--cluster", staging.ID}, {"--command", commandOf(staging)}} {
			h.unchanged(func() {
				h.fails(4, "leave-names-other-cluster", append([]string{"leave", "--yes"}, named...)...)
			})
		}
	}
	refusesStaging()
	kit.Contains(t, h.run(0, "leave", "--dry-run").Stdout, "The cluster prod can spare node")

	e.killAt(isDrain, false, func() *fleet.Process { return h.Start("leave", "--yes") })
	refusesStaging()
	// From here on the host knows its cluster by the id, so another that has taken the name is not accepted either.
	e.Rename("old")
	staging.Rename("prod")
	h.unchanged(func() { h.fails(4, "leave-names-other-cluster", "leave", "--yes", "--cluster", "prod") })
	e.Rename("prod")
	staging.Rename("staging")
	h.run(0, "leave", "--yes")
	e.wantChanges("POST node drain", "DELETE node")
}

func TestLeaveOnACloneLeavesTheOriginalAlone(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "web-1")
	h := e.joinWorker()
	// A person joined the original, so the clone has no state that would give it away.
	kit.Must(t, os.RemoveAll(h.path(stateDir)))
	kit.Contains(t, h.stays(4, "leave-on-clone", e.Cluster, "--address", "192.0.2.99", "--force"), h.Address)

	// A clone on a network of its own may have the original's address, but not its hardware.
	kit.Write(t, h.path("sys/class/dmi/id/product_uuid"), "4c4c4544-0000-0000-0000-00000000000b\n")
	otherHardware := func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		return r.URL.Path == "/k8s/clusters/"+e.ID+"/api/v1/nodes" && answer(w, http.StatusOK, `{"kind": "NodeList", "items": [
			{"metadata": {"name": "node"}, "status": {"nodeInfo": {"systemUUID": "4c4c4544-0000-0000-0000-00000000000a"}}}]}`)
	}
	e.server.Intercept(otherHardware)
	h.stays(4, "leave-on-clone", e.Cluster)
	// The hardware is known only to the cluster itself, so it is judged once that answers again.
	answerInPlace(e.server, "/k8s/", http.StatusServiceUnavailable, "")
	waiting := h.startLeave(e.Cluster)
	awaitLog(t, "the cluster's own API", waiting)
	e.server.Intercept(otherHardware)
	h.expectFailure(4, "leave-on-clone", waiting.Wait())
	e.wantChanges()

	e.server.Intercept(nil)
	kit.Contains(t, h.leave(0, e.Cluster, "-o", "json").Stdout, `"nodeId": "custom-`)
}

func TestAHostThatAPersonJoinedLeavesOnlyANodeThatItCanProveIsItsOwn(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "web-1")
	h := e.joinWorker()
	kit.Must(t, os.RemoveAll(h.path(stateDir)))
	e.DeleteKubeNode("node")
	kit.Contains(t, h.stays(4, "leave-on-clone", e.Cluster), "nodegate remove")
}

func TestLeaveCleansAHostWhoseNodeIsRemovedWhileItWaits(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "web-1")
	h := e.joinWorker()
	kit.Must(t, os.RemoveAll(h.path(stateDir)))
	e.Disconnect(true)
	waiting := h.startLeave(e.Cluster)
	awaitLog(t, "the cluster's own API", waiting)
	e.DeleteMachine("node")
	e.Disconnect(false)
	if h.expect(0, waiting.Wait()); kit.Exists(h.path(cattleID)) {
		t.Error("the host was not cleaned")
	}
}

func TestMoveStaysUntilTheNewClusterCanTakeTheHost(t *testing.T) {
	t.Parallel()
	hosts, server, old := joinedCluster(t, "", allRoles, "worker")
	h, next := hosts[1], server.NewDistribution("next", rke2Version)
	token := writeConfig(t, sim.APIToken)
	move := func(code int, args ...string) string {
		t.Helper()
		return h.run(code, append([]string{"move", "--command", commandOf(next), "--from-api-token-file", token}, args...)...).String()
	}
	stays := func(why string) {
		t.Helper()
		h.unchanged(func() { kit.Contains(t, move(3, "--roles", "worker", "--yes"), "cluster-cannot-take-host", why) })
	}
	stays("no host has registered as controlplane or etcd")
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		r.Header.Del("X-Cattle-Nonce")
		return r.Header.Get("X-API-Tunnel-Token") == next.Token && answer(w, http.StatusNotFound, "")
	})
	h.unchanged(func() { kit.Contains(t, move(3, "--roles", allRoles, "--yes"), "[move-token-unproven]") })
	server.Intercept(nil)
	move(0, "--roles", allRoles, "--dry-run")
	// The command's token decides where the host would go, so another cluster's health proves nothing.
	healthy := server.NewDistribution("healthy", rke2Version)
	healthy.AddMachine("server", "etcd", "controlplane", "worker")
	kit.Contains(t, move(3, "--roles", "worker", "--dry-run", "--cluster", "healthy", "--api-token-file", token, "--kubernetes-version", "v1.30.4"), "the join command is for next")

	next.AddMachine("server", "etcd", "controlplane", "worker")
	kit.Eventually(t, "the new cluster", func() bool { return next.NodeStates()["server"] == "active" })
	move(0, "--roles", "worker", "--dry-run")
	next.Disconnect(true)
	stays("unavailable")
	next.Disconnect(false)
	next.BreakEtcd("server")
	stays("waiting for probes")
	// Lists that are empty for a moment do not make the broken cluster a new one, which a host with every role could start.
	var lists atomic.Int32
	server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
		isNodes := r.URL.Path == "/v3/nodes" || strings.Contains(r.URL.Path, "machines") && !strings.Contains(r.URL.RawQuery, "labelSelector")
		return isNodes && lists.Add(1) <= 2 && emptyLists(w, r, next)
	})
	kit.Contains(t, move(3, "--roles", allRoles, "--dry-run"), "cluster-cannot-take-host")
	if changes := old.Stats().Changes; len(changes) > 0 {
		t.Errorf("the old cluster was changed: %v", changes)
	}
}
