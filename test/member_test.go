package test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
	"github.com/nodegate/nodegate/test/kit/owncluster"
)

// hideLookups answers as a proxy does that passes only the paths which Rancher's own command needs.
func hideLookups(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
	return (r.URL.Path == "/v3/connect" || r.URL.Path == "/v3/connect/config") && answer(w, http.StatusNotFound, "404 page not found")
}

func TestAnotherClustersCommandIsNoSuccess(t *testing.T) {
	t.Parallel()
	h, server, prod := newRKE2(t, sim.V215)
	server.Intercept(hideLookups)
	h.join(0, prod)
	h.enableAgent()
	staging, token := server.NewDistribution("staging", rke2Version), writeConfig(t, sim.APIToken)
	h.memberFails(6, "member-cluster-unknown", staging, "--timeout", "5s")
	h.memberFails(6, "member-cluster-unknown", staging, "--timeout", "5s", atBoot)
	h.memberFails(4, "host-is-foreign", staging, "--api-token-file", token, "--cluster", "staging")
	server.Intercept(nil)
	h.memberFails(2, "cluster-contradicted", prod, "--api-token-file", token, "--cluster", "staging")
	h.memberFails(6, "member-cluster-unknown", prod, "--api-token-file", writeConfig(t, "token-gone:expired"), "--cluster", "staging", "--timeout", "5s")
	h.staysMember(prod)
}

func TestMemberThatDiffersFromTheRequestIsRefused(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		h, cluster := newHost(t, "node"), newCluster(newServer(t, sim.Options{Dialect: sim.V211}), version)
		h.join(0, cluster)
		if version == "" {
			h.settle(cluster)
		} else {
			h.enableAgent()
		}
		for range 2 {
			for _, ask := range [][]string{
				{"--roles", "worker"}, {"--node-name", "other"}, {"--address", "192.0.2.99"}, {"--internal-address", "192.0.2.99"}, {"--roles", "etcd", "--dry-run"},
			} {
				kit.Contains(t, h.memberFails(4, "member-differs", cluster, ask...), ask[1], "nodegate leave")
			}
			h.staysMember(cluster, "--node-name", "node")
			// The second round is for a host that a person joined.
			kit.Must(t, os.RemoveAll(h.path(stateDir)))
		}
	})
}

func TestOnlyWhatWasSetIsHeldAgainstAMember(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V215)
	h.join(0, cluster, "--node-name", "not-the-hostname")
	h.enableAgent()
	h.Env = append(h.Env, "NODEGATE_NODE_NAME=", "NODEGATE_ADDRESS=")
	h.staysMember(cluster)
}

func TestAddressThatACardNoLongerHasFailsNoBoot(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V215)
	h.join(0, cluster)
	h.enableAgent()
	h.staysMember(cluster, atBoot, "--address", "gone0")
	h.memberFails(4, "member-differs", cluster, atBoot, "--address", "192.0.2.99")
}

func TestConfirmedMemberOutlivesItsToken(t *testing.T) {
	t.Parallel()
	h, _, cluster := memberWithoutState(t)
	h.staysMember(cluster, "--api-token-file", writeConfig(t, sim.APIToken))
	own := commandOf(cluster)
	cluster.RotateToken()
	h.staysMember(cluster, "--command", own)
}

func TestMemberWithADeadKubeletIsNoSuccess(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V215)
	h.join(0, cluster)
	h.enableAgent()
	kit.Write(t, h.path(stock.KubeletStoppedFile), "")
	for _, flags := range [][]string{nil, {atBoot}, {"--dry-run"}} {
		h.memberFails(6, "kubelet-down", cluster, append(flags, "--timeout", "3s")...)
	}

	server.Stop()
	h.memberFails(6, "kubelet-down", cluster, "--timeout", "3s")
	// While Rancher is down, neither the unit fails nor those that wait for it, even with a token that the host has never seen.
	h.staysMember(cluster, atBoot)
	h.run(0, "wait")
	h.staysMember(cluster, atBoot, "--command", strings.Replace(commandOf(cluster), cluster.Token, strings.Repeat("x7", 27), 1))
	h.memberFails(4, "member-differs", cluster, atBoot, "--roles", "worker")
	h.with("NOTIFY_SOCKET=" + h.path("nobody-listens")).staysMember(cluster)
	h.with("NOTIFY_SOCKET=")

	p := h.startJoin(cluster)
	awaitLog(t, "waiting for the kubelet", p)
	kit.Must(t, os.Remove(h.path(stock.KubeletStoppedFile)))
	wantState(t, h.expect(0, p.Wait(), cluster), "member")
}

func TestJoinIsNoSuccessWithoutSeeingTheNode(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V215)
	fails := func(reason string) {
		t.Helper()
		for _, wait := range []string{"joined", "ready"} {
			h.joinFails(6, reason, cluster, "--wait", wait, "--timeout", "4s")
		}
	}
	kit.Write(t, h.path(stock.KubeletStoppedFile), "")
	p := h.startJoin(cluster)
	// From here on, Rancher's agent reports its probes as passing.
	kit.Eventually(t, "the probes", func() bool { return cluster.Healthy("node") })
	p.Stop(syscall.SIGKILL)
	fails("kubelet-starting")

	kit.Write(t, h.path(owncluster.RKE2Kubeconfig), "")
	kit.Must(t, os.Remove(h.path(stock.KubeletStoppedFile)))
	fails("node-unseen")
}

func TestWaitReadyNeedsAReadyNode(t *testing.T) {
	t.Parallel()
	n := newLiveNode(t, newServer(t, sim.Options{Dialect: sim.V215}), "node", false)
	n.own.Set(owncluster.NotReady)
	n.staysMember(n.cluster)
	// This Node shows no address, so nothing says whether it has the one that is asked for.
	n.memberFails(6, "member-unseen", n.cluster, "--internal-address", "192.0.2.99", "--timeout", "3s")
	n.memberFails(6, "node-not-ready", n.cluster, "--wait", "ready", "--timeout", "3s")
	n.own.Set(owncluster.NodeDeleted)
	n.memberFails(6, "node-absent", n.cluster, "--timeout", "3s")
}

func TestLookedUpCommandPointsAnRKE1NodeToMove(t *testing.T) {
	t.Parallel()
	h, server, old := joinedHost(t, sim.Options{Dialect: sim.V211})
	h.settle(old)
	server.NewDistribution("next", rke2Version)
	config := writeConfig(t, fmt.Sprintf("server: %s\ncaChecksum: %s\napiToken: %s\nroles: all", server.URL, server.Checksum(), sim.APIToken))
	kit.Contains(t, h.fails(4, "host-is-foreign", "join", "--config", config, "--cluster", "next").Stderr, "nodegate move")
}
