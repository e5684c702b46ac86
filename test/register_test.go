package test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/fakedocker"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

func isCreate(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/register") }

// otherNode is some other host with the name that most tests use.
func otherNode() stock.Node { return stock.Node{RequestedHostname: "node", Worker: true} }

func TestRecordAndAgentCarryTheSettings(t *testing.T) {
	t.Parallel()
	server, h := newServer(t, sim.Options{}), newHost(t, "node")
	cluster := server.NewCluster()
	kit.Write(t, h.path("etc/nodegate/config.yaml"), fmt.Sprintf(
		"joinCommand: |\n  %s --all-roles --label zone=a --taint gpu:NoSchedule\ninternalAddress: 2001:db8::7\nlabels: {tier: db}\n",
		cluster.Command("-e "+fastAgent+" --add-host rancher:192.0.2.1 --log-opt max-size=1m")))
	h.expect(0, h.Start("join").Wait(), cluster)

	got := cluster.Records()["node"].CustomConfig
	if got.Address != h.Address || got.InternalAddress != "2001:db8::7" || fmt.Sprint(got.Label, got.Taints) != "map[tier:db zone:a] [gpu=:NoSchedule]" {
		t.Errorf("the record has %+v", got)
	}
	agent, err := h.Docker.Client.ContainerInspect(t.Context(), ownAgent)
	kit.Must(t, err)
	args := strings.Join(agent.Config.Cmd, " ")
	kit.Contains(t, args, "--no-register", "--node-name node", "--internal-address 2001:db8::7", "--etcd", "--label zone=a", "--taints gpu=:NoSchedule")
	if strings.Contains(args, cluster.Token) || !slices.Contains(agent.Config.Env, "CATTLE_TOKEN="+cluster.Token) {
		t.Errorf("the token belongs in the environment only: %v", agent.Config)
	}
	if c := agent.HostConfig; !c.Privileged || c.NetworkMode != "host" || c.RestartPolicy.Name != "unless-stopped" ||
		len(c.Binds) != 2 || c.ExtraHosts[0] != "rancher:192.0.2.1" || c.LogConfig.Config["max-size"] != "1m" {
		t.Errorf("the docker options were not kept: %+v", c)
	}
}

func TestAgentRunsBeforeTheRecordExists(t *testing.T) {
	t.Parallel()
	server, h := newServer(t, sim.Options{}), newHost(t, "node")
	var covered atomic.Bool
	server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if isCreate(r) {
			agent, err := h.Docker.Client.ContainerInspect(r.Context(), ownAgent)
			covered.Store(err == nil && agent.State.Status == "running")
		}
		return false
	})
	if h.join(0, server.NewCluster()); !covered.Load() {
		t.Fatal("the record was created with no agent to cover for a crash")
	}
}

func TestTakenNameOrBadTokenChangesNothing(t *testing.T) {
	forEachDialect(t, func(t *testing.T, o sim.Options) {
		h, cluster := newHost(t, "node"), newServer(t, o).NewCluster()
		kit.Write(t, h.path("etc/kubernetes/ssl/kube-ca.pem"), "old")
		cluster.AddNode(otherNode())
		h.refused(4, "name-taken", cluster, "--force")
		if cluster.Stats().Writes != 0 {
			t.Fatal("the other node's record was written to")
		}
		cluster.Delete()
		h.refused(5, "token-unknown", cluster)
	})
}

func TestTwinIsRefusedAndLeavesNoAgent(t *testing.T) {
	forEachDialect(t, func(t *testing.T, o sim.Options) {
		h, cluster := newHost(t, "node"), newServer(t, o).NewCluster()
		cluster.AddUncachedNode(otherNode())
		for range 2 {
			h.joinFails(4, "name-taken", cluster)
			if len(h.containers()) != 0 || cluster.Records()["node"].Etcd {
				t.Fatalf("containers %v, record %+v", h.containers(), cluster.Records())
			}
		}
	})
}

func TestLostReplyToTheCreateIsNoTwin(t *testing.T) {
	forEachDialect(t, func(t *testing.T, o sim.Options) {
		o.CacheLag = 500 * time.Millisecond
		server, h := newServer(t, o), newHost(t, "node")
		var lost atomic.Bool
		server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
			if !isCreate(r) || lost.Swap(true) {
				return false
			}
			next.ServeHTTP(httptest.NewRecorder(), r)
			http.Error(w, "<html>504 Gateway Time-out</html>", http.StatusGatewayTimeout)
			return true
		})
		cluster := server.NewCluster()
		cluster.Pause(true)
		p := h.startJoin(cluster, "--roles", allRoles)
		h.awaitPhase("wait")
		cluster.Pause(false)
		if h.expect(0, p.Wait(), cluster); len(cluster.Records()) != 1 {
			t.Fatal(cluster.Records())
		}
	})
}

func TestOutagesAreRetried(t *testing.T) {
	t.Parallel()
	server, h := newServer(t, sim.Options{Backoff: time.Second}), newHost(t, "node")
	var requests atomic.Int32
	server.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) bool {
		switch n := requests.Add(1); {
		case n > 30 || n%4 != 1:
			return false
		case n%8 == 1:
			http.Error(w, "<html>502 Bad Gateway</html>", http.StatusBadGateway)
			return true
		}
		panic(http.ErrAbortHandler)
	})
	cluster := server.NewCluster()
	h.join(0, cluster)
	if n, nodes := requests.Load(), cluster.NodeStates(); n < 5 || len(nodes) != 1 {
		t.Errorf("want both kinds of outage and one node, got %d requests and %v", n, nodes)
	}
}

func TestBalancersEmpty503IsNotATakenName(t *testing.T) {
	t.Parallel()
	server, h := newServer(t, sim.Options{}), newHost(t, "node")
	var down, tripped atomic.Int32
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if node := sim.ParamsOf(r); node != nil && node.RequestedHostname == "node" && tripped.Add(1) == 1 {
			down.Store(4)
		}
		if down.Add(-1) < 0 {
			return false
		}
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	})
	h.join(0, server.NewCluster())
}

func TestStrippedUpgradeIsNamedAndResumable(t *testing.T) {
	forEachDialect(t, func(t *testing.T, o sim.Options) {
		server, h := newServer(t, o), newHost(t, "node")
		server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			r.Header.Del("Upgrade")
			r.Header.Del("Connection")
			return false
		})
		cluster := server.NewCluster()
		kit.Contains(t, h.joinFails(5, "websocket-stripped", cluster).Stderr, "now exists")
		server.Intercept(nil)
		wantState(t, h.join(0, cluster), "joining")
	})
}

func TestWaitForMissingRolesTimesOutAndSaysSo(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	kit.Contains(t, h.joinFails(6, "provisioning-awaited", cluster, "--roles", "worker", "--timeout", "8s").Stderr, "is registered", "etcd, controlplane")
	h.fails(6, "provisioning-awaited", "wait")
}

func TestAgentThatCannotConnectIsQuotedWithoutItsToken(t *testing.T) {
	t.Parallel()
	server, h := newServer(t, sim.Options{}), newHost(t, "node")
	cluster := server.NewCluster()
	cluster.Pause(true)
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.URL.Path == "/v3/connect" {
			http.Error(w, "blocked "+cluster.Token, http.StatusForbidden)
		}
		return r.URL.Path == "/v3/connect"
	})
	kit.Contains(t, h.joinFails(6, "agent-connecting", cluster, "--timeout", "8s").Stderr, "blocked [redacted]")
}

func TestUnreadableAgentLogIsReported(t *testing.T) {
	t.Parallel()
	h := newHost(t, "node")
	h.Docker.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, "/logs") {
			fakedocker.Fail(w, http.StatusNotImplemented, "configured logging driver does not support reading")
		}
		return strings.HasSuffix(r.URL.Path, "/logs")
	})
	kit.Contains(t, h.join(0, newServer(t, sim.Options{}).NewCluster()).Stderr, "could not check that Rancher's agent connected")
}

func TestTunnelOutlivesTheKubeletWhileInUse(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	h.Env = append(h.Env, "NODEGATE_SETTLE_TIME=5s")
	cluster.Pause(true)
	// A slow agent makes sure that ours is the oldest tunnel.
	p := h.startJoin(cluster, "--command", cluster.Command("-e "+stock.RetryVariable+"=3s"))
	kit.Eventually(t, "our tunnel", func() bool { return cluster.HasTunnel("node") })
	conn, err := cluster.Dial(t.Context(), "node", "unix", "/var/run/docker.sock")
	kit.Must(t, err)
	reader := bufio.NewReader(conn)
	ping := func() {
		_, err := io.WriteString(conn, "GET /_ping HTTP/1.1\r\nHost: docker\r\n\r\n")
		kit.Must(t, err)
		resp, err := http.ReadResponse(reader, nil)
		kit.Must(t, err)
		kit.Must(t, resp.Body.Close())
	}
	cluster.Pause(false)
	kit.Eventually(t, "the drain", func() bool {
		ping()
		return strings.Contains(p.Log(), "finish with our tunnel")
	})
	// wait returns on the join, not on the exit.
	h.run(0, "wait")
	ping()
	kit.Must(t, conn.Close())
	if h.expect(0, p.Wait(), cluster); !cluster.HasTunnel("node") {
		t.Fatal("no tunnel is left")
	}
}

func TestTunnelComesBackAfterAServerRestart(t *testing.T) {
	t.Parallel()
	server, h := newServer(t, sim.Options{}), newHost(t, "node")
	cluster := server.NewCluster()
	cluster.Pause(true)
	var refuseAgent atomic.Bool
	refuseAgent.Store(true)
	server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		fromAgent := r.URL.Path == "/v3/connect" && sim.ParamsOf(r).DockerInfo != nil
		return fromAgent && refuseAgent.Load()
	})
	p := h.startJoin(cluster)
	h.awaitPhase("handover")
	server.DropTunnels()
	kit.Eventually(t, "our tunnel", func() bool { return strings.Contains(p.Log(), "the tunnel dropped") && cluster.HasTunnel("node") })
	cluster.Pause(false)
	h.healthyIn(cluster)
	refuseAgent.Store(false)
	h.expect(0, p.Wait(), cluster)
}

func TestJitterDelaysWorkersOnly(t *testing.T) {
	t.Parallel()
	h, _, cluster := joinedHost(t, sim.Options{})
	etcd, worker := newHost(t, "etcd"), newHost(t, "worker")
	kit.Contains(t, etcd.join(0, cluster, "--roles", "etcd", "--jitter", "10000h").Stderr, "etcd joins are not ordered")
	waiting := worker.startJoin(cluster, "--roles", "worker", "--jitter", "10000h")
	defer waiting.Stop(syscall.SIGTERM)
	awaitLog(t, "of jitter", waiting)
	kit.Contains(t, worker.fails(6, "timed-out", "wait", "--timeout", "1s").Stderr, "jitter")
	if records := cluster.Records(); len(records) != 2 || records[h.Name].Version == 0 {
		t.Fatal(records)
	}
}

func TestFailedRegistrationLeavesNoClaimOnTheName(t *testing.T) {
	t.Parallel()
	server, h := newServer(t, sim.Options{}), newHost(t, "node")
	cluster := server.NewCluster()
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if isCreate(r) {
			w.WriteHeader(http.StatusBadGateway)
		}
		return isCreate(r)
	})
	h.Env = append(h.Env, "NODEGATE_SETTLE_TIME=3s")
	h.joinFails(6, "record-pending", cluster, "--timeout", "8s")
	server.Intercept(nil)
	cluster.AddNode(otherNode())
	if h.refused(4, "name-taken", cluster); len(h.containers()) != 0 {
		t.Fatal(h.containers())
	}
}
