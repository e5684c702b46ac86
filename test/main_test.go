// Package test runs the real binary against the simulator, on hosts that need no root.
package test

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

var binary, scratch string

func TestMain(m *testing.M) {
	logrus.SetOutput(io.Discard)
	var err error
	// Short, because it holds sockets.
	if scratch, err = os.MkdirTemp("", "ng"); err == nil {
		binary, err = fleet.BuildNodegate(scratch)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	_ = os.RemoveAll(scratch)
	os.Exit(code)
}

const (
	allRoles  = "etcd,controlplane,worker"
	fastAgent = stock.RetryVariable + "=300ms"
)

func newServer(t *testing.T, o sim.Options) *sim.Server {
	t.Helper()
	server, err := sim.Start(o)
	kit.Must(t, err)
	t.Cleanup(server.Close)
	return server
}

// newCluster makes an RKE1 cluster if version is empty.
func newCluster(server *sim.Server, version string) *sim.Cluster {
	if version == "" {
		return server.NewCluster()
	}
	return server.NewDistribution("prod", version)
}

var (
	seedCount = flag.Int("seeds", 0, "run each seeded test with this many seeds")
	firstSeed = flag.Uint64("seed", 1, "the first seed")
)

// seeds gives a test its usual few, unless the flags ask for others.
func seeds(usual int) (list []uint64) {
	for i := range uint64(cmp.Or(*seedCount, usual)) {
		list = append(list, *firstSeed+i)
	}
	return list
}

func commandOf(c *sim.Cluster) string {
	if c.Version != "" {
		return c.Command("")
	}
	return c.Command("-e " + fastAgent)
}

type host struct {
	*fleet.Host
	t *testing.T
}

func newHost(t *testing.T, name string) host {
	t.Helper()
	h, err := fleet.NewHost(binary, scratch, name)
	kit.Must(t, err)
	t.Cleanup(h.Close)
	h.Env = []string{"NODEGATE_SETTLE_TIME=400ms", "NODEGATE_JITTER=0", "NODEGATE_TIMEOUT=2m"}
	return host{h, t}
}

func newHosts(t *testing.T, count int) []host {
	t.Helper()
	hosts := make([]host, count)
	for i := range hosts {
		hosts[i] = newHost(t, fmt.Sprintf("node-%d", i))
	}
	return hosts
}

// joinedHost is where many tests start: one host with every role, in a cluster of its own.
func joinedHost(t *testing.T, o sim.Options) (host, *sim.Server, *sim.Cluster) {
	t.Helper()
	server, h := newServer(t, o), newHost(t, "node")
	cluster := server.NewCluster()
	h.join(0, cluster)
	return h, server, cluster
}

// settledHost is a joinedHost on which nothing changes by itself any more.
func settledHost(t *testing.T) (host, *sim.Server, *sim.Cluster) {
	t.Helper()
	h, server, cluster := joinedHost(t, sim.Options{})
	h.settle(cluster)
	return h, server, cluster
}

// answerInPlace answers every request whose path has the part, in Rancher's place.
func answerInPlace(server *sim.Server, part string, status int, body string) {
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		return strings.Contains(r.URL.Path, part) && answer(w, status, body)
	})
}

// with adds variables to the environment of every later run on the host.
func (h host) with(env ...string) host {
	h.Env = append(h.Env, env...)
	return h
}

func (h host) path(name string) string { return filepath.Join(h.Root, name) }

// withAPI gives the host an API token. No image that the token would reveal is left to pull, since it would come from a public registry.
// The cluster is not named, so that a run has to find it by the join command, as it does for most users.
func (h host) withAPI(c *sim.Cluster) host {
	h.with("NODEGATE_API_TOKEN=" + sim.APIToken)
	if c.Version != "" {
		h.with("NODEGATE_KUBERNETES_VERSION=v1.30.4")
	}
	for _, image := range []string{"rancher/flannel:1", "rancher/ingress:1"} {
		h.Docker.SetImage(image, runtime.GOARCH)
	}
	return h
}

func (h host) startJoin(c *sim.Cluster, args ...string) *fleet.Process {
	return h.Start(append([]string{"join", "-o", "json", "--debug", "--command", commandOf(c), "--roles", allRoles}, args...)...)
}

// expect checks the exit code, and that no output holds a secret.
func (h host) expect(code int, r fleet.Result, clusters ...*sim.Cluster) fleet.Result {
	h.t.Helper()
	if r.Code != code {
		h.t.Fatalf("%s: want exit %d, got %s", h.Name, code, r)
	}
	saved, _ := os.ReadFile(h.path("var/lib/nodegate/state.json"))
	secrets := []string{sim.PlanSecret}
	for _, c := range clusters {
		secrets = append(secrets, c.Token[:20], c.SystemToken[:20], sim.APIToken)
		for _, m := range c.Machines() {
			secrets = append(secrets, m.Token)
		}
	}
	for _, secret := range secrets {
		if strings.Contains(r.Stdout+r.Stderr+string(saved), secret) {
			h.t.Fatalf("%s: a secret is in the output or the state: %s\n%s", h.Name, r, saved)
		}
	}
	return r
}

func (h host) join(code int, c *sim.Cluster, args ...string) fleet.Result {
	h.t.Helper()
	return h.expect(code, h.startJoin(c, args...).Wait(), c)
}

func (h host) run(code int, args ...string) fleet.Result {
	h.t.Helper()
	return h.expect(code, h.Start(args...).Wait())
}

// unchanged fails the test if do changes a container, or a file outside the skipped paths.
func (h host) unchanged(do func(), skip ...string) {
	h.t.Helper()
	kit.Must(h.t, os.MkdirAll(h.path("var/lib"), 0o755))
	files, changes := kit.Snapshot(h.t, h.Root, skip...), h.Docker.Changes()
	do()
	kit.SameFiles(h.t, files, kit.Snapshot(h.t, h.Root, skip...))
	if now := h.Docker.Changes(); now != changes {
		h.t.Fatalf("%d requests changed Docker", now-changes)
	}
}

const stateDir = "/var/lib/nodegate"

// settle waits until the cluster's agent has applied its plan, after which nothing on the host changes by itself.
func (h host) settle(c *sim.Cluster) {
	h.t.Helper()
	h.healthyIn(c)
	kit.Eventually(h.t, "the agent to apply its plan", func() bool {
		for _, summary := range h.containers() {
			if logs, err := h.Docker.Client.ContainerLogs(h.t.Context(), summary.ID, container.LogsOptions{}); err == nil {
				text, _ := io.ReadAll(logs)
				if _ = logs.Close(); strings.Contains(string(text), "Starting plan monitor") {
					return true
				}
			}
		}
		return false
	})
}

func (h host) healthyIn(c *sim.Cluster) {
	h.t.Helper()
	kit.Eventually(h.t, h.Name+"'s kubelet in "+c.ID, func() bool { return h.KubeletCluster() == c.ID })
}

func (h host) containers() map[string]container.Summary {
	h.t.Helper()
	list, err := h.Docker.Client.ContainerList(h.t.Context(), container.ListOptions{All: true})
	kit.Must(h.t, err)
	byName := map[string]container.Summary{}
	for _, c := range list {
		byName[c.Names[0][1:]] = c
	}
	return byName
}

func (h host) addContainer(name string, config container.Config, binds ...string) {
	h.t.Helper()
	h.Docker.SetImage(config.Image, "amd64")
	_, err := h.Docker.Client.ContainerCreate(h.t.Context(), &config, &container.HostConfig{Binds: binds}, nil, nil, name)
	kit.Must(h.t, err)
}

func (h host) removeContainer(name string) {
	h.t.Helper()
	kit.Must(h.t, h.Docker.Client.ContainerRemove(h.t.Context(), name, container.RemoveOptions{Force: true}))
}

const ownAgent = "nodegate-rancher-agent"

// report is the JSON of join and status, spelt out so that renaming a key breaks a test.
type report struct {
	Phase        string             `json:"phase"`
	HostState    string             `json:"hostState"`
	NodeName     string             `json:"nodeName"`
	WaitingFor   string             `json:"waitingFor"`
	LastError    string             `json:"lastError"`
	Running      bool               `json:"running"`
	Changed      bool               `json:"changed"`
	Quarantine   string             `json:"quarantine"`
	Pulled       []string           `json:"pulled"`
	PhaseSeconds map[string]float64 `json:"phaseSeconds"`
	Cleanup      []step             `json:"cleanup"`
	Outcome      map[string]struct {
		State string `json:"state"`
	} `json:"outcome"`
}

type step struct {
	Action string `json:"action"`
	Target string `json:"target"`
}

func decode[T any](t *testing.T, r fleet.Result) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), &v); err != nil {
		t.Fatalf("%v in %s", err, r)
	}
	return v
}

func (h host) status() report {
	h.t.Helper()
	return decode[report](h.t, h.run(0, "status", "-o", "json"))
}

func (h host) awaitPhase(phase string) {
	h.t.Helper()
	kit.Eventually(h.t, "the phase "+phase, func() bool {
		saved, _ := os.ReadFile(h.path(stateDir + "/state.json"))
		return strings.Contains(string(saved), `"phase": "`+phase+`"`)
	})
}

func wantState(t *testing.T, r fleet.Result, state string) report {
	t.Helper()
	got := decode[report](t, r)
	if got.HostState != state {
		t.Fatalf("want the host state %s, got %s", state, r)
	}
	return got
}

// joinAll starts every host at once with the usual split of roles, and expects each to join.
func joinAll(t *testing.T, hosts []host, c *sim.Cluster, args ...string) []fleet.Result {
	t.Helper()
	var running []*fleet.Process
	for i, h := range hosts {
		running = append(running, h.startJoin(c, append([]string{"--roles", fleet.Roles(i)}, args...)...))
	}
	var results []fleet.Result
	for _, p := range running {
		results = append(results, p.Wait())
	}
	for i, h := range hosts {
		h.expect(0, results[i], c)
		if got := h.KubeletCluster(); got != c.ID && !c.Healthy(h.Name) {
			t.Fatalf("%s exited 0, but its kubelet is healthy in %q, not %s", h.Name, got, c.ID)
		}
	}
	return results
}

func forEachDialect(t *testing.T, test func(*testing.T, sim.Options)) {
	t.Parallel()
	for _, dialect := range sim.Dialects {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			test(t, sim.Options{Dialect: dialect, Seed: 1, Backoff: time.Second})
		})
	}
}
