package test

import (
	"encoding/base64"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

func TestLeaveRefusesAnotherNodesName(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		hosts, _, cluster := joinedCluster(t, version, allRoles, "worker")
		h := hosts[1]
		kit.Contains(t, h.stays(4, "leave-names-other-node", cluster, "--node-name", "node-0", "--force"), "node-1", "node-0")
		kit.Must(t, os.RemoveAll(h.path(stateDir)))
		h.stays(4, "leave-names-other-node", cluster, "--node-name", "node-0")
		h.leave(0, cluster, "--node-name", "NODE-1")
	})
}

func TestLeaveGoesOnlyOnceSomeoneHasAgreed(t *testing.T) {
	t.Parallel()
	hosts, _, cluster := joinedCluster(t, rke2Version, allRoles, "worker", "worker", "worker")
	args := []string{"leave", "--command", commandOf(cluster)}
	// As if a person had joined it, so that a state file would be a change too.
	kit.Must(t, os.RemoveAll(hosts[1].path(stateDir)))
	session := hosts[1].withAPI(cluster).onTerminal(args...)
	session.awaitQuestion()
	kit.Contains(t, session.reply("n", 4), "drains node-1", "quarantine", "not-confirmed")
	hosts[2].withAPI(cluster).fails(2, "no-terminal", args...)
	if changes := cluster.Stats().Changes; len(changes) != 0 || kit.Exists(hosts[1].path(stateDir+"/state.json")) {
		t.Fatalf("want no change and no state after a no, got %v", changes)
	}
	session = hosts[1].withAPI(cluster).onTerminal(args...)
	session.awaitQuestion()
	kit.Contains(t, session.reply("y", 0), "node-1 has left")

	kit.Contains(t, hosts[2].withAPI(cluster).onTerminal(append(args, "--yes")...).end(0), "node-2 has left")

	// A person who keeps a log is asked too.
	piped := exec.Command("sh", append([]string{"-c", `"$@" 2>&1 | cat`, "sh", binary, "--root", hosts[3].Root}, args...)...)
	session = hosts[3].withAPI(cluster).startOnTerminal(piped)
	session.awaitQuestion()
	kit.Contains(t, session.reply("y", 0), "node-3 has left")
}

// Each of Rancher's lists is empty for longer than the settle time, beginning at each request in turn.
func TestLeaveTakesNoEmptyListForAnAnswer(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		lists := []string{"/v3/nodes", "/v"}
		if version != "" {
			lists = append(lists, "/v1/cluster.x-k8s.io.machines")
		}
		const starts = 3
		roles := append([]string{allRoles}, slices.Repeat([]string{"worker"}, starts*len(lists))...)
		hosts, server, cluster := joinedCluster(t, version, roles...)
		for i, h := range hosts[1:] {
			var asked atomic.Int32
			var emptyUntil atomic.Pointer[time.Time]
			server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
				if r.URL.Path == "/v3/nodes" && !r.URL.Query().Has("marker") && int(asked.Add(1)) == i%starts+1 {
					emptyUntil.Store(new(time.Now().Add(time.Second)))
				}
				until := emptyUntil.Load()
				return until != nil && time.Now().Before(*until) && strings.HasPrefix(r.URL.Path, lists[i/starts]) && emptyLists(w, r, next)
			})
			before := len(cluster.Stats().Changes)
			h.leave(0, cluster)
			if got, want := cluster.Stats().Changes[before:], []string{"POST " + h.Name + " drain", "DELETE " + h.Name}; !slices.Equal(got, want) {
				t.Fatalf("with %s empty from request %d: want %v, got %v", lists[i/starts], i%starts+1, want, got)
			}
		}
	})
}

func TestFinishedLeaveDoesNotJustifyCleaningALaterNode(t *testing.T) {
	t.Parallel()
	hosts, server, cluster := joinedCluster(t, "", allRoles, "worker")
	h := hosts[1]
	h.leave(0, cluster)
	later := server.NewCluster()
	kit.Must(t, h.JoinByHand(t.Context(), later.Command(""), allRoles, fastAgent))
	h.settle(later)
	h.stays(4, "host-has-left", cluster)
	h.cleanRefused("host-is-foreign")
	h.refused(4, "host-is-foreign", cluster, "--rejoin")
}

func TestJoinFromAShellKeepsWhatTheUnitSaved(t *testing.T) {
	t.Parallel()
	s, server, hosts := initSlots(t, kube.Start(t), 2), newServer(t, sim.Options{Backoff: time.Second}), newHosts(t, 2)
	cluster, withoutLease := server.NewCluster(), hosts[1].Env
	for _, h := range hosts {
		h.Env = append(slices.Clone(h.Env), s.env()...)
	}
	joinTogether(hosts, cluster, allRoles, "controlplane")
	hosts[1].Env = withoutLease
	cluster.RotateToken()
	hosts[1].staysMember(cluster, "--roles", "controlplane")
	hosts[1].stays(4, "lease-missing", cluster)

	t.Run("and clean does not forget a pinned etcd slot", func(t *testing.T) {
		h := newHost(t, "half-joined").with(s.env()...)
		cluster.Pause(true)
		p := h.startJoin(cluster, "--roles", "etcd")
		h.awaitPhase("wait")
		p.Stop(syscall.SIGTERM)
		kit.Contains(t, h.run(0, "clean", "--yes", "--force").Stderr, "may still hold the etcd slot", "lease release half-joined")
		if len(s.holders()) != 1 {
			t.Fatalf("want the slot still held while Rancher has the node, got %v", s.holders())
		}
	})
}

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
