package test

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

// forEachMember runs a test on a member that nodegate joined, and on one that a person did.
func forEachMember(t *testing.T, test func(*testing.T, host, *sim.Server, *sim.Cluster)) {
	t.Parallel()
	for _, by := range []string{"nodegate", "hand"} {
		t.Run("joined by "+by, func(t *testing.T) {
			t.Parallel()
			server, h := newServer(t, sim.Options{Backoff: 500 * time.Millisecond}), newHost(t, "node")
			cluster := server.NewCluster()
			if by == "hand" {
				kit.Must(t, h.JoinByHand(t.Context(), cluster.Command(""), allRoles, fastAgent))
			} else {
				h.join(0, cluster)
			}
			h.settle(cluster)
			test(t, h, server, cluster)
		})
	}
}

func (h host) staysMember(c *sim.Cluster, args ...string) (r report) {
	h.t.Helper()
	writes := c.Stats().Writes
	h.unchanged(func() { r = wantState(h.t, h.join(0, c, args...), "member") }, stateDir)
	if r.Changed || c.Stats().Writes != writes {
		h.t.Fatalf("a member's run changed something: %+v", r)
	}
	return r
}

// atBoot is the flag with which the unit runs a join.
const atBoot = "--ok-if-left"

func TestMemberIsLeftAlone(t *testing.T) {
	forEachMember(t, func(t *testing.T, h host, server *sim.Server, cluster *sim.Cluster) {
		if got := h.staysMember(cluster, "--force").Outcome["registered"].State; got != "yes" {
			t.Errorf("registered is %s", got)
		}
		h.unchanged(func() { h.join(0, cluster) })
		kit.Contains(t, h.memberFails(4, "member-differs", cluster, "--node-name", "renamed"), "the name node", "renamed")

		before := commandOf(cluster)
		cluster.RotateToken()
		h.staysMember(cluster, "--command", before)
		h.staysMember(cluster, "--force")

		server.Stop()
		if got := h.staysMember(cluster).Outcome["registered"].State; got != "unknown" {
			t.Errorf("with the server down, registered is %s", got)
		}
		// With a token that the host has never seen, only the server could tell.
		cluster.RotateToken()
		h.refused(6, "tcp-refused", cluster, "--timeout", "5s", "--force")
	})
}

func TestLiveMemberOfAnotherClusterIsRefused(t *testing.T) {
	forEachMember(t, func(t *testing.T, h host, server *sim.Server, cluster *sim.Cluster) {
		other := server.NewCluster()
		kit.Contains(t, h.refused(4, "host-is-foreign", other), cluster.ID, "--force")
		// The token that was pasted is gone, and the system token still speaks for the cluster.
		cluster.RotateToken()
		kit.Contains(t, h.refused(4, "host-is-foreign", other), cluster.ID)

		elsewhere := newServer(t, sim.Options{Seed: 2})
		elsewhere.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			if r.Header.Get("X-API-Tunnel-Token") == cluster.SystemToken {
				t.Error("one server's token was sent to another")
			}
			return false
		})
		kit.Contains(t, h.refused(4, "host-is-foreign", elsewhere.NewCluster()), "another server")

		wantState(t, h.join(0, other, "--force"), "foreign")
		h.healthyIn(other)
	})
}

func TestTokenOfCattleNodeAgentProtectsAMember(t *testing.T) {
	t.Parallel()
	h, server, cluster := settledHost(t)
	h.removeContainer(ownAgent)
	h.removeContainer("share-mnt")
	other := server.NewCluster()
	kit.Contains(t, h.refused(4, "host-is-foreign", other), "no token")

	const volume = "/var/lib/kubelet/pods/1/volumes/kubernetes.io~secret/cattle-credentials"
	kit.Write(t, h.path(volume+"/token"), cluster.SystemToken)
	h.addContainer("k8s_agent_cattle-node-agent-x_cattle-system_1_0", container.Config{
		Image: "sha256:1234", Env: []string{"CATTLE_SERVER=" + server.URL, "CATTLE_NODE_NAME=node"},
		Labels: map[string]string{"io.kubernetes.pod.namespace": "cattle-system"},
	}, volume+":/cattle-credentials")
	kit.Contains(t, h.refused(4, "host-is-foreign", other), cluster.ID)
	cluster.Delete()
	wantState(t, h.join(0, other), "leftovers")
}

func TestHostOfADeletedClusterIsCleanedAndJoins(t *testing.T) {
	forEachMember(t, func(t *testing.T, h host, server *sim.Server, old *sim.Cluster) {
		h.addContainer("web", container.Config{Image: "nginx:1"})
		old.Delete()
		next := server.NewCluster()
		h.refused(4, "cleanup-disabled", next, "--config", writeConfig(t, "cleanup: never"))

		var plan report
		h.unchanged(func() { plan = wantState(t, h.join(0, next, "--dry-run"), "leftovers") })
		if len(plan.Cleanup) < 7 || len(next.Records()) != 0 {
			t.Fatalf("plan %+v, records %v", plan.Cleanup, next.Records())
		}

		result := wantState(t, h.join(0, next), "leftovers")
		h.healthyIn(next)
		for _, name := range []string{"var/lib/etcd/member/snap/db", "etc/kubernetes/ssl/kube-ca.pem"} {
			if kept, _ := os.ReadFile(result.Quarantine + "/files/" + name); string(kept) != old.ID {
				t.Errorf("the quarantine lacks %s", name)
			}
		}
		if _, kept := h.containers()["web"]; !kept || kit.Exists(h.path("var/lib/kubelet/pods/"+old.ID)) {
			t.Errorf("containers after cleanup: %v", h.containers())
		}
	})
}

func TestJustDeletedClusterIsWaitedOut(t *testing.T) {
	t.Parallel()
	h, server, old := joinedHost(t, sim.Options{Dialect: sim.V28, Linger: 4 * time.Second})
	h.Env = append(h.Env, "NODEGATE_SETTLE_TIME=2s")
	old.Delete()
	wantState(t, h.join(0, server.NewCluster()), "leftovers")
}

func TestServerThatRefusesEveryTokenCausesNoCleanup(t *testing.T) {
	t.Parallel()
	h, server, _ := settledHost(t)
	other := server.NewCluster()
	var requests atomic.Int32
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		// The command's token passes its first check, and then the server restarts.
		if r.URL.Path != "/v3/connect/config" || requests.Add(1) == 1 {
			return false
		}
		http.Error(w, "cluster not found", http.StatusInternalServerError)
		return true
	})
	h.refused(4, "host-state-unknown", other)
}

func TestSameNameInTheNewClusterIsNotMistakenForMembership(t *testing.T) {
	t.Parallel()
	h, server, old := settledHost(t)
	old.Delete()
	next := server.NewCluster()
	next.AddNode(otherNode())
	kit.Contains(t, h.refused(4, "host-state-unknown", next), "this cluster has a node named node")
}

func TestDeletedNodeStaysOut(t *testing.T) {
	t.Parallel()
	h, server, cluster := settledHost(t)
	cluster.DeleteNode("node")
	time.Sleep(100 * time.Millisecond)
	kit.Contains(t, h.refused(4, "host-has-left", cluster, "--force"), "--rejoin")
	server.Intercept(func(http.ResponseWriter, *http.Request, http.Handler) bool { panic(http.ErrAbortHandler) })
	h.refused(4, "host-has-left", cluster)
	server.Intercept(nil)
	wantState(t, h.join(0, cluster, "--rejoin"), "leftovers")
}

func TestBriefAbsenceIsNotADeletion(t *testing.T) {
	forEachMember(t, func(_ *testing.T, h host, server *sim.Server, cluster *sim.Cluster) {
		h.Env = append(h.Env, "NODEGATE_SETTLE_TIME=30s")
		var asked atomic.Int32
		server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			if node := sim.ParamsOf(r); node == nil || node.RequestedHostname != "node" || asked.Add(1) > 4 {
				return false
			}
			http.Error(w, `node.management.cattle.io "`+cluster.ID+`/m-1" not found`, http.StatusInternalServerError)
			return true
		})
		h.staysMember(cluster)
	})
}

// The unit restarts after exit 6, and never after exit 4.
func TestDeadlineIsNotBlamedOnDocker(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	var staged, stalled atomic.Bool
	h.Docker.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		// The last look at the host comes after the images.
		if strings.HasPrefix(r.URL.Path, "/images/") {
			staged.Store(true)
		}
		if !staged.Load() || r.URL.Path != "/containers/json" || stalled.Swap(true) {
			return false
		}
		<-r.Context().Done()
		return true
	})
	kit.Contains(t, h.joinFails(6, "timed-out", cluster, "--timeout", "8s").Stderr, "time ran out while asking Docker")
	h.join(0, cluster)
}

func TestSilentDockerMakesTheHostUnknown(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	kit.Write(t, h.path("etc/kubernetes/ssl/kube-ca.pem"), "a member's, perhaps")
	h.Docker.Intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
	h.refused(4, "docker-not-answering", cluster, "--force", "--timeout", "5s")

	p := h.startJoin(cluster)
	awaitLog(t, "waiting for Docker", p)
	h.Docker.Intercept(nil)
	wantState(t, h.expect(0, p.Wait(), cluster), "leftovers")
}

func TestWithoutDockerTheCheckFails(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	h.Env = append(h.Env, "DOCKER_HOST=")
	kit.Write(t, h.path("etc/kubernetes/ssl/kube-ca.pem"), "old")
	kit.Contains(t, h.refused(3, "docker", cluster), "DOCKER_HOST")
	h.refused(3, "docker-missing", cluster, "--ignore-check", "all")
}

func TestOtherKubernetesIsNeverCleaned(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	kit.Write(t, h.path("etc/systemd/system/multi-user.target.wants/kubelet.service"), "")
	kit.Write(t, h.path("var/lib/kubelet/pods/1/data"), "kubeadm's")
	kit.Contains(t, h.refused(4, "host-is-foreign", cluster, "--force"), "kubelet.service")
}

func TestRancherServerHost(t *testing.T) {
	t.Parallel()
	server := newServer(t, sim.Options{})
	pod, plain := newHost(t, "pod"), newHost(t, "plain")
	pod.addContainer("k8s_rancher_rancher-5d9_cattle-system_1_0", container.Config{
		Image: "sha256:1", Labels: map[string]string{"io.kubernetes.pod.namespace": "cattle-system"},
	})
	pod.refused(4, "host-runs-rancher", server.NewCluster(), "--force")

	plain.addContainer("rancher", container.Config{Image: "registry.example.test/rancher/rancher:v2.8.5"}, "/var/lib/rancher:/var/lib/rancher")
	kit.Write(t, plain.path("var/lib/rancher/k3s/server/db/state"), "Rancher's database")
	kit.Write(t, plain.path("etc/kubernetes/ssl/kube-ca.pem"), "old")
	before := kit.Snapshot(t, plain.path("var/lib/rancher"))
	kit.Contains(t, plain.join(0, server.NewCluster()).Stderr, "a Rancher server runs here")
	kit.SameFiles(t, before, kit.Snapshot(t, plain.path("var/lib/rancher")))
	if _, kept := plain.containers()["rancher"]; !kept {
		t.Fatal("the Rancher container was removed")
	}
}

func TestClone(t *testing.T) {
	t.Parallel()
	first, _, cluster := joinedHost(t, sim.Options{})
	worker := newHost(t, "worker")
	worker.join(0, cluster, "--roles", "worker")
	original := cluster.Records()["worker"].Node
	// From here on, these hosts are copies that have booted on other machines.
	for _, h := range []host{first, worker} {
		h.settle(cluster)
		kit.Write(t, h.path("etc/machine-id"), "another machine")
	}
	first.refused(4, "host-is-clone", cluster, "--node-name", "copy-1")
	if got := worker.status(); got.HostState != "clone" || got.Phase != "none" {
		t.Errorf("a clone reports the original's join: %+v", got)
	}
	// Under the same name it may be the original on new hardware.
	worker.staysMember(cluster, "--roles", "worker")

	result := wantState(t, worker.join(0, cluster, "--roles", "worker", "--node-name", "copy-{random}", "--address", "192.0.2.9"), "clone")
	records := cluster.Records()
	if len(records) != 3 || records["worker"].CustomConfig.Address != original.CustomConfig.Address || records[result.NodeName].CustomConfig.Address != "192.0.2.9" {
		t.Fatalf("records: %+v", records)
	}
}

func TestFailedChecksStopTheJoinUnlessWaived(t *testing.T) {
	t.Parallel()
	server, h := newServer(t, sim.Options{}), newHost(t, "node")
	cluster := server.NewCluster()
	server.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) bool {
		w.Header().Set("Date", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
		return false
	})
	h.addContainer("nginx-proxy", container.Config{Image: "nginxproxy/nginx-proxy:1"})
	kit.Write(t, h.path("var/lib/etcd/member/snap/db"), "Patroni's")
	kit.Write(t, h.path("var/lib/kubelet/pods/1/x"), "")
	kit.Contains(t, h.refused(3, "clock", cluster), "clock:", "container-names:", "etcd-data:")
	kit.Contains(t, h.refused(2, "unknown-check", cluster, "--ignore-check", "clok"), "clok")

	h.join(0, cluster, "--dry-run", "--roles", "worker", "--ignore-check", "clock", "--ignore-check", "container-names")
	plan := decode[report](t, h.join(0, cluster, "--dry-run", "--ignore-check", "all"))
	if slices.ContainsFunc(plan.Cleanup, func(s step) bool {
		return strings.Contains(s.Target, "etcd") && s.Action != "keep"
	}) {
		t.Fatalf("another etcd's data is in the plan: %+v", plan.Cleanup)
	}
}

func TestOnlyMissingImagesArePulled(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	h.Docker.SetImage(stock.AgentImage, "")
	h.Docker.SetImage("rancher/rancher-agent:v2.7.9", "amd64")
	h.Docker.SetImage("example/foreign:1", "s390x")
	h.Env = append(h.Env, "NODEGATE_IMAGES=example/foreign:1,docker.io/"+stock.AgentImage+","+stock.KubeletImage)
	r := h.join(0, cluster)
	kit.Contains(t, r.Stderr, "holds the agent rancher/rancher-agent:v2.7.9", "built for s390x")
	if pulled := decode[report](t, r).Pulled; !slices.Equal(pulled, []string{stock.AgentImage, "example/foreign:1"}) {
		t.Fatalf("pulled %v", pulled)
	}
}

func writeConfig(t *testing.T, text string) string {
	t.Helper()
	path := t.TempDir() + "/config.yaml"
	kit.Write(t, path, text)
	return path
}

func TestConfirmedMemberNeedsNoServerAtTheNextBoot(t *testing.T) {
	forEachMember(t, func(t *testing.T, h host, server *sim.Server, cluster *sim.Cluster) {
		// cattle-node-agent removes the one container that has the pasted token.
		for name := range h.containers() {
			if name == ownAgent || strings.HasPrefix(name, "unnamed") {
				h.removeContainer(name)
			}
		}
		cluster.RotateToken()
		h.staysMember(cluster)
		server.Stop()
		h.unchanged(func() { wantState(t, h.join(0, cluster), "member") })
	})
}

func TestNewHardwareDoesNotMakeARandomNameAClone(t *testing.T) {
	t.Parallel()
	_, _, cluster := joinedHost(t, sim.Options{})
	h, args := newHost(t, "worker"), []string{"--roles", "worker", "--node-name", "w-{random}"}
	h.join(0, cluster, args...)
	h.settle(cluster)
	kit.Write(t, h.path("etc/machine-id"), "regenerated")
	h.staysMember(cluster, args...)
}
