package test

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

type checkReport struct {
	HostState string `json:"hostState"`
	Checks    []struct {
		ID       string `json:"id"`
		Status   string `json:"status"`
		Observed string `json:"observed"`
		Remedy   string `json:"remedy"`
	} `json:"checks"`
}

// check returns "state=...", and "id=status" for each check.
func (h host) check(code int, args ...string) (summary string) {
	h.t.Helper()
	if slices.Contains(args, "--command") {
		// A command from Rancher's API has no roles. A --roles among the arguments comes later, and wins.
		args = append([]string{"--roles", allRoles}, args...)
	}
	h.unchanged(func() {
		got := decode[checkReport](h.t, h.run(code, append([]string{"check", "-o", "json"}, args...)...))
		summary = "state=" + got.HostState
		for _, c := range got.Checks {
			summary += " " + c.ID + "=" + c.Status
		}
	})
	return summary
}

func TestCheck(t *testing.T) {
	t.Parallel()
	server, h := newServer(t, sim.Options{}), newHost(t, "node")
	cluster := server.NewCluster()
	with := []string{"--command", commandOf(cluster)}
	kit.Contains(t, h.check(0), "state=fresh", "server=skipped", "docker=pass", "kernel=unknown")
	kit.Contains(t, h.check(0, with...), "server=pass", "token=pass", "node-name=pass", "clock=pass")
	cluster.AddNode(otherNode())
	kit.Contains(t, h.check(3, with...), "node-name=fail")

	text := h.run(3, "check", "--command", commandOf(cluster)).Stdout
	if strings.Contains(text, "\x1b") || strings.LastIndex(text, "\npass ") > strings.Index(text, "\nfail ") {
		t.Errorf("want no colour in a pipe, and failures last:\n%s", text)
	}
	cluster.Delete()
	kit.Contains(t, h.check(3, with...), "token=fail", "node-name=skipped")
	server.Stop()
	kit.Contains(t, h.check(3, with...), "server=fail", "token=skipped", "clock=unknown")
	h.Docker.Intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
	kit.Contains(t, h.check(3), "state=unknown", "docker=fail", "docker-api=skipped")
}

func TestCleanNeverTakesALiveMemberWithoutForce(t *testing.T) {
	forEachMember(t, func(t *testing.T, h host, server *sim.Server, cluster *sim.Cluster) {
		own, other := commandOf(cluster), commandOf(server.NewCluster())
		kit.Contains(t, h.check(0, "--command", own), "state=member")
		kit.Contains(t, h.check(3, "--command", other), "state=foreign", "host-state=fail")
		refusesAll := func() {
			for _, args := range [][]string{nil, {"--command", own}, {"--command", other}} {
				// Which of the two it is depends on what the server can still say.
				h.unchanged(func() {
					said := h.run(4, append([]string{"clean", "--yes"}, args...)...).Stderr
					if kit.Contains(t, said, "--force"); !strings.Contains(said, "[host-is-member]") {
						kit.Contains(t, said, "[host-is-foreign]")
					}
				}, stateDir)
			}
		}
		refusesAll()
		cluster.RotateToken()
		refusesAll()
		server.Stop()
		refusesAll()

		h.Docker.Intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
		h.cleanRefused("docker-not-answering", "--force", "--timeout", "2s")
		h.Docker.Intercept(nil)
		if h.run(0, "clean", "--yes", "--force", "--command", own); len(h.containers()) != 0 || h.status().Phase != "none" {
			t.Fatal(h.containers(), h.status())
		}
	})
}

func TestCleanAsksAndPlans(t *testing.T) {
	t.Parallel()
	h, server, old := settledHost(t)
	old.Delete()
	with := "--command=" + commandOf(server.NewCluster())
	h.unchanged(func() {
		kit.Contains(t, h.run(0, "clean", with, "--dry-run").Stdout, "leftovers", "remove-container  kubelet", "quarantine")
		kit.Contains(t, h.fails(2, "no-terminal", "clean", with).Stderr, "remove-container", "--yes")
	})
	kit.Contains(t, h.run(0, "clean", with, "--yes").Stdout, "Quarantine:", "Cleaned")
	h.unchanged(func() { kit.Contains(t, h.run(0, "clean").Stdout, "fresh", "Nothing to clean") })
}

func TestCleanedNodeThatWasDeletedStillStaysOut(t *testing.T) {
	t.Parallel()
	h, _, cluster := settledHost(t)
	cluster.DeleteNode("node")
	h.joinFails(4, "host-has-left", cluster)
	h.run(0, "clean", "--yes", "--force")
	h.refused(4, "host-has-left", cluster)
	wantState(t, h.join(0, cluster, "--rejoin"), "fresh")
}

func TestInterruptedForceIsNotInherited(t *testing.T) {
	t.Parallel()
	h, server, cluster := settledHost(t)
	h.Docker.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodDelete {
			w.WriteHeader(http.StatusInternalServerError)
		}
		return r.Method == http.MethodDelete
	})
	h.fails(3, "cleanup-docker-failed", "clean", "--yes", "--force")
	h.Docker.Intercept(nil)
	h.refused(4, "host-is-foreign", server.NewCluster())
	h.staysMember(cluster)
}

func TestStrayDeadTokenDoesNotCondemnAMember(t *testing.T) {
	t.Parallel()
	h, server, _ := settledHost(t)
	h.removeContainer(ownAgent)
	h.removeContainer("share-mnt")
	// Just after boot, cattle-node-agent's token is not mounted yet.
	h.addContainer("k8s_agent_cattle-node-agent-x_cattle-system_1_0", container.Config{
		Image: "sha256:1", Env: []string{"CATTLE_SERVER=" + server.URL}, Labels: map[string]string{"io.kubernetes.pod.namespace": "cattle-system"},
	}, "/var/lib/kubelet/pods/1/credentials:/cattle-credentials")
	h.addContainer("typo", container.Config{Image: stock.AgentImage, Cmd: []string{"--server", server.URL, "--token", "mistyped"}})
	h.refused(4, "host-is-foreign", server.NewCluster())
}

func TestKubernetesInAnotherContainerIsNeverCleaned(t *testing.T) {
	t.Parallel()
	h := newHost(t, "node")
	h.addContainer("k3s", container.Config{Image: "rancher/k3s:1"}, "/var/lib/kubelet:/var/lib/kubelet:shared")
	kit.Write(t, h.path("var/lib/kubelet/pods/1/data"), "live")
	kit.Contains(t, h.cleanRefused("host-is-foreign", "--force"), "the container k3s")
}

func TestJoinWaitsForRanchersCleanerAndThePackageManager(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	h.addContainer("cattle-node-cleanup", container.Config{Image: "example/cleaner:1", Labels: map[string]string{"io.cattle.agent": "true"}})
	kit.Must(t, h.Docker.Client.ContainerStart(t.Context(), "cattle-node-cleanup", container.StartOptions{}))
	kit.Write(t, h.path("run/yum.pid"), "77")
	kit.Write(t, h.path("proc/77/comm"), "yum")
	p := h.startJoin(cluster)
	awaitLog(t, "waiting for the package manager", p)
	kit.Must(t, os.Remove(h.path("run/yum.pid")))
	awaitLog(t, "cattle-node-cleanup to finish", p)
	// It leaves its own container behind.
	kit.Must(t, h.Docker.Client.ContainerStop(t.Context(), "cattle-node-cleanup", container.StopOptions{}))
	wantState(t, h.expect(0, p.Wait(), cluster), "leftovers")
}

func TestCloneOfATemplateMustNotKeepItsNameOrID(t *testing.T) {
	t.Parallel()
	h := newHost(t, "golden")
	const uuid = "sys/class/dmi/id/product_uuid"
	kit.Write(t, h.path("etc/hostname"), "golden\n")
	kit.Write(t, h.path(uuid), "1111")
	h.run(0, "pull", "--image", "example/app:1")
	kit.Contains(t, h.check(0), "hostname=pass", "machine-id=pass")
	kit.Write(t, h.path(uuid), "2222")
	kit.Contains(t, h.check(3), "hostname=fail", "machine-id=warn")
	h.check(0, "--node-name", "node-{ip}")
}

func TestPullFindsTheClustersImages(t *testing.T) {
	t.Parallel()
	server, h := newServer(t, sim.Options{DefaultRegistry: "mirror.example.test"}), newHost(t, "node")
	server.NewCluster()
	cluster := server.NewCluster()
	kit.Write(t, h.path("images.txt"), "\ufeff# ours\r\nexample/app:1\r\n\r\n  other.example.test/db:2 # pinned\r\n")
	h.Env = append(h.Env, "NODEGATE_API_TOKEN="+sim.APIToken)
	args := []string{"pull", "-o", "json", "--command", commandOf(cluster), "--roles", "worker", "--image-list", h.path("images.txt")}
	want := fmt.Sprintf("[%[1]sexample/app:1 other.example.test/db:2 %[1]s%[2]s %[1]srancher/flannel:1 %[1]srancher/ingress:1]", "mirror.example.test/", stock.KubeletImage)
	for _, want := range []string{want, "[]"} {
		if got := decode[report](t, h.run(0, args...)).Pulled; fmt.Sprint(got) != want {
			t.Fatalf("pulled %v, want %s", got, want)
		}
	}
	h.Env = append(h.Env, "NODEGATE_API_TOKEN=token-old:expired")
	h.fails(5, "api-token-refused", args...)
	kit.Write(t, h.path("images.txt"), "example/app:1\nnot an image\n")
	kit.Contains(t, h.fails(2, "config-invalid", args...).Stderr, "images.txt: line 2")
}
