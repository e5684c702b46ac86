package test

import (
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
	"github.com/nodegate/nodegate/test/kit/owncluster"
)

// showNode gives an RKE1 host the kubelet's credentials for a Ready Node, and a certificate.
func (h host) showNode() {
	own := owncluster.Start(h.t, h.Name)
	own.Install(h.t, h.Root, owncluster.Login{Kubeconfig: owncluster.RKE1Kubeconfig, CommonName: "system:node"})
	kit.Write(h.t, h.path("etc/kubernetes/ssl/kube-node.pem"), h.read("etc/kubernetes/ssl/client-kubelet.crt"))
}

func TestHealthIsWellOnlyIfItSawRancherAndTheNode(t *testing.T) {
	t.Parallel()
	h, server, _ := settledHost(t)
	h.showNode()
	const agentsCA = "etc/kubernetes/ssl/certs/serverca"
	kit.Write(t, h.path(agentsCA), server.CA)
	h.run(0, "health")
	for _, page := range []struct {
		prefix       string
		status, code int
		body, reason string
	}{
		{"/", http.StatusNotFound, 3, "default backend - 404", "http-wrong-service"},
		{"/", http.StatusOK, 3, "<html>Sign in</html>", "http-wrong-service"},
		{"/", http.StatusOK, 3, "{}", "http-wrong-service"},
		{"/", http.StatusForbidden, 3, "blocked", "http-denied"},
		{"/", http.StatusServiceUnavailable, 3, "", "server-unavailable"},
		{"/v3/", http.StatusNotFound, 6, "default backend - 404", "health-unknown"},
	} {
		answerInPlace(server, page.prefix, page.status, page.body)
		kit.Contains(t, h.wantReason(page.code, page.reason, "health").Stdout, `"healthy": false`)
	}
	h.wantReason(6, "doctor-could-not-look", "doctor")

	var pings atomic.Int32
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		return r.URL.Path == "/ping" && pings.Add(1) <= 3 && answer(w, http.StatusNotFound, "default backend - 404")
	})
	h.run(0, "health", "--timeout", "1m")

	kit.Must(t, os.Remove(h.path(owncluster.RKE1Kubeconfig)))
	r := h.run(6, "health")
	kit.Contains(t, r.Stdout+r.Stderr, "Not known to be well", "health-unknown", "no usable kubeconfig")

	// caFile does not help an agent that has saved another CA.
	kit.Write(t, h.path("ca.pem"), server.CA)
	kit.Write(t, h.path(agentsCA), h.read("etc/kubernetes/ssl/server-ca.crt"))
	h.wantReason(3, "agent-ca-stale", "health", "--ca-file", h.path("ca.pem"))
}

func TestHealthSeesDriftOnlyInWhatWasSet(t *testing.T) {
	t.Parallel()
	h, _, _ := settledHost(t)
	h.showNode()
	// The name and the address were given only to the join.
	plain := slices.DeleteFunc(h.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "NODEGATE_NODE_NAME=") || strings.HasPrefix(pair, "NODEGATE_ADDRESS=")
	})
	cmd := exec.Command(binary, "--root", h.Root, "health")
	cmd.Env = plain
	kit.Contains(t, h.expect(0, fleet.Launch(cmd).Wait()).Stdout, "pass     drift")
	kit.Contains(t, h.run(0, "health", "--node-name", "other", "-o", "json").Stdout, "settings-drifted")
}

func TestDoctorThatNeverSawTheClusterFails(t *testing.T) {
	t.Parallel()
	_, server, cluster := newRKE2(t, sim.V215)
	cluster.AddMachine("db-1", "etcd", "controlplane", "worker")
	laptop := newHost(t, "laptop").withAPI(cluster)
	doctor := append([]string{"doctor"}, apiFlags(cluster)...)
	kit.Eventually(t, "the cluster to be well", func() bool { return laptop.Start(doctor...).Wait().Code == 0 })

	const emptyList = `{"type": "collection", "data": []}`
	for _, trouble := range []struct {
		prefixes     []string
		status, code int
		body, reason string
	}{
		{[]string{"/v3/clusters"}, http.StatusUnauthorized, 5, `{"type": "error", "message": "must authenticate"}`, "api-token-refused"},
		{[]string{"/v3/nodes"}, http.StatusForbidden, 5, `{"type": "error"}`, "api-forbidden"},
		{[]string{"/v3/nodes"}, http.StatusOK, 6, "<html>Sign in</html>", "api-not-rancher"},
		{[]string{"/v3/clusters"}, http.StatusOK, 5, emptyList, "cluster-not-found"},
		{[]string{"/v1/cluster.x-k8s.io.machines"}, http.StatusOK, 6, emptyList, "api-list-empty"},
		{[]string{"/v1/cluster.x-k8s.io.machines", "/v3/nodes"}, http.StatusOK, 6, emptyList, "api-list-empty"},
	} {
		server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			struck := slices.ContainsFunc(trouble.prefixes, func(prefix string) bool { return strings.HasPrefix(r.URL.Path, prefix) })
			return struck && answer(w, trouble.status, trouble.body)
		})
		kit.Contains(t, laptop.wantReason(trouble.code, trouble.reason, doctor...).Stdout, `"the cluster: `)
	}
	server.Intercept(nil)
	cluster.Disconnect(true)
	laptop.wantReason(3, "cluster-out-of-reach", doctor...)
	server.Stop()
	laptop.wantReason(6, "tcp-refused", append(doctor, "--timeout", "3s")...)
	newHost(t, "fresh").wantReason(3, "not-a-node", "doctor")
}

func TestMetricsSayJoinedOnlyOfANode(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V215)
	kit.Must(t, os.Mkdir(h.path("metrics"), 0o755))
	h.Env = append(h.Env, "NODEGATE_REPORT_TEXTFILE_DIR="+h.path("metrics"))
	const joinFile, healthFile = "metrics/nodegate.prom", "metrics/nodegate-health.prom"
	h.join(0, cluster)
	h.enableAgent()
	kit.Contains(t, h.read(joinFile), `state="joined"} 1`)

	cluster.Delete()
	watcher := h.Start("health", "--watch", "--interval", "1s")
	kit.Eventually(t, "the watcher to see that the cluster is gone", func() bool { return strings.Contains(h.read(joinFile), `state="left"} 1`) })
	watcher.Stop(syscall.SIGTERM)
	kit.Contains(t, h.read(healthFile), "nodegate_healthy 0", `reason="machine-deleted"`)

	h.run(0, "clean", "--force", "--yes")
	if kit.Contains(t, h.read(joinFile), `state="joined"} 0`, `node_name="node"`); kit.Exists(h.path(healthFile)) {
		t.Error("a cleaned host still has the metrics of its health")
	}
	if h.run(0, "seal", "--force"); kit.Exists(h.path(joinFile)) {
		t.Error("a sealed host still has metrics")
	}
}

func TestHealthNeedsNoFlagOnAnyRoleThatAPersonJoined(t *testing.T) {
	t.Parallel()
	cluster, hosts := newServer(t, sim.Options{Backoff: time.Second}).NewCluster(), newHosts(t, 3)
	for i, role := range strings.Split(allRoles, ",") {
		kit.Must(t, hosts[i].JoinByHand(t.Context(), commandOf(cluster), role, fastAgent))
	}
	for _, h := range hosts {
		h.settle(cluster)
		h.showNode()
	}
	// The cluster's own agents have a token that outlives the command's.
	cluster.RotateToken()
	for _, h := range hosts {
		kit.Contains(t, h.run(0, "health").Stdout, "Rancher has the node "+h.Name, "0 unknown")
	}
}
