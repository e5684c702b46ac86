package test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

// The tests of this file meet the habits that the simulator copies from a real Rancher 2.11.3.

func apiClient(t *testing.T, server *sim.Server) rancher.Client {
	t.Helper()
	connected, err := rancher.Trust{URL: server.URL, CAChecksum: server.Checksum()}.Connect(t.Context())
	kit.Must(t, err)
	return rancher.Client{Server: connected, Token: sim.APIToken}
}

// addWorkers adds Machines that stay without a plan, so that they cost the simulator nothing.
func addWorkers(c *sim.Cluster, count int) {
	c.Pause(true)
	for i := range count {
		c.AddMachine(fmt.Sprint(c.Name, "-", i), "worker")
	}
}

func TestLargeServerSendsOnlyOurCluster(t *testing.T) {
	t.Parallel()
	for _, dialect := range []sim.Dialect{sim.V26, sim.V211, sim.V215} {
		server := newServer(t, sim.Options{Dialect: dialect})
		server.AddCrowd(1000, 10)
		addWorkers(server.NewDistribution("prod-stranger", rke2Version), 150)
		addWorkers(server.NewDistribution("prod", "v1.32.5+k3s1"), 250)
		var requests atomic.Int32
		server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
			recorded := httptest.NewRecorder()
			next.ServeHTTP(recorded, r)
			if strings.HasPrefix(r.URL.Path, "/v1/") {
				requests.Add(1)
			}
			if strings.Contains(recorded.Body.String(), "stranger") {
				t.Errorf("%s: %s fetched another cluster's objects", dialect, r.URL)
			}
			return answer(w, recorded.Code, recorded.Body.String())
		})
		api := apiClient(t, server)
		cluster, err := api.Find(t.Context(), "prod")
		kit.Must(t, err)
		version, err := api.Setup(cluster).KubernetesVersion(t.Context())
		kit.Must(t, err)
		nodes, err := api.Nodes(t.Context(), cluster)
		kit.Must(t, err)
		if version != "v1.32.5+k3s1" || len(nodes) != 250 || requests.Load() != 4 {
			t.Errorf("%s: %s and %d nodes, in %d requests", dialect, version, len(nodes), requests.Load())
		}
	}
}

func TestListThatChangesBetweenPagesHidesNoMachine(t *testing.T) {
	t.Parallel()
	server := newServer(t, sim.Options{Dialect: sim.V215})
	simulated := server.NewDistribution("prod", rke2Version)
	addWorkers(simulated, 150)
	api := apiClient(t, server)
	cluster, err := api.Find(t.Context(), "prod")
	kit.Must(t, err)
	beforePageTwo := func(change func(i int)) (rancher.Nodes, error) {
		server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			for i := 0; i < 20 && r.FormValue("page") == "2"; i++ {
				change(i)
			}
			return false
		})
		return api.Nodes(t.Context(), cluster)
	}
	nodes, err := beforePageTwo(func(i int) { simulated.AddMachine(fmt.Sprint("new-", i), "worker") })
	if old := nodes.Where(func(n rancher.Node) bool { return strings.HasPrefix(n.Name(), "prod-") }); err != nil || len(old) != 150 {
		t.Errorf("%d of the old Machines: %v", len(old), err)
	}
	if nodes, err = beforePageTwo(func(i int) { simulated.DeleteMachine(fmt.Sprint("prod-", i)) }); err == nil {
		t.Errorf("a list that shrank gave %d nodes and no error", len(nodes))
	}
}

func TestRegistryIsChosenInRanchersOrder(t *testing.T) {
	t.Parallel()
	server := newServer(t, sim.Options{Dialect: sim.V211, DefaultRegistry: "global.test"})
	api, cluster := apiClient(t, server), server.NewDistribution("prod", rke2Version)
	wantRegistry := func(want string) {
		t.Helper()
		found, err := api.Find(t.Context(), "prod")
		kit.Must(t, err)
		if got, err := api.Setup(found).DefaultRegistry(t.Context()); got != want || err != nil {
			t.Errorf("want %q, got %q and %v", want, got, err)
		}
	}
	selectors := []sim.SelectorConfig{{MatchLabels: map[string]string{"a": "b"}, Registry: "some.test"}, {}, {Registry: "all.test"}}
	for want, spec := range map[string]sim.Spec{
		"own.test": {Registry: "own.test", Selectors: selectors}, "all.test": {Selectors: selectors}, "global.test": {Selectors: selectors[:2]},
	} {
		cluster.Configure(spec)
		wantRegistry(want)
	}
	serve := func(path, body string) {
		server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			return strings.HasSuffix(r.URL.Path, path) && answer(w, http.StatusOK, body)
		})
	}
	serve("/prod", `{"metadata": {}, "spec": {"rkeConfig": {"machineGlobalConfig": {"system-default-registry": ""}}}, "status": {"clusterName": "`+cluster.ID+`"}}`)
	wantRegistry("")
	// The object of that name is another cluster's, so ours is found by its id.
	cluster.Configure(sim.Spec{Registry: "own.test"})
	serve("/prod", `{"metadata": {}, "status": {"clusterName": "c-m-other"}}`)
	wantRegistry("own.test")
	serve("/v3/clusters", `{"data": [{"name": "prod", "rancherKubernetesEngineConfig":
		{"privateRegistries": [{"url": "first.test"}, {"url": "second.test", "isDefault": true}]}}]}`)
	wantRegistry("first.test")
}

func TestJoinUsesTheClustersRegistryAndDataDirectories(t *testing.T) {
	t.Parallel()
	h, r := newHost(t, "node"), fleet.NewRegistry(t, "127.0.0.1")
	// The server's own registry has no images.
	server := newServer(t, sim.Options{Dialect: sim.V211, DefaultRegistry: fleet.NewRegistry(t, "127.0.0.1").Host})
	cluster := server.NewDistribution("prod", rke2Version)
	cluster.Configure(sim.Spec{Registry: r.Host, DataDirectories: sim.DataDirectories{Distribution: "/data/rke2", SystemAgent: "/data/agent"}})
	r.Push(installerImage, runtime.GOARCH)
	r.Push(runtimeImage, runtime.GOARCH)
	kit.Write(t, h.path("etc/nodegate/config.yaml"), "apiToken: "+sim.APIToken+"\nregistries:\n"+r.Config(t, h.Root))
	h.run(0, "pull", "--command", commandOf(cluster), "--cluster", "prod")
	h.join(0, cluster)
	h.stagedIn(agentDir+"images", r.Host+"/"+installerImage)
	h.stagedIn("data/rke2/agent/images", r.Host+"/"+runtimeImage)
	kit.Contains(t, h.read("data/agent/rancher2_connection_info.json"), "machine-plan")
}

func TestTokensThatSeeTooLittle(t *testing.T) {
	t.Parallel()
	h, server, _ := newRKE2(t, sim.V211)
	for token, reason := range map[string]string{
		sim.ReadOnlyToken: "registration-token-hidden", sim.StrangerToken: "cluster-not-found", sim.ScopedToken: "api-token-refused",
	} {
		config := fmt.Sprintf("server: %s\ncaChecksum: %s\napiToken: %s\ncluster: prod\nroles: all", server.URL, server.Checksum(), token)
		h.unchanged(func() { h.fails(5, reason, "join", "--config", writeConfig(t, config)) }, stateDir)
	}
}

func TestNodeIsKnownWhenItsMachineIsFilteredOut(t *testing.T) {
	t.Parallel()
	server := newServer(t, sim.Options{Dialect: sim.V211})
	simulated := server.NewDistribution("prod", rke2Version)
	simulated.AddMachine("a1", "etcd", "controlplane", "worker")
	kit.Eventually(t, "the node", func() bool { return simulated.Healthy("a1") })
	answerInPlace(server, "/v1/", http.StatusOK, `{"data": []}`)
	api := apiClient(t, server)
	cluster, err := api.Find(t.Context(), "prod")
	kit.Must(t, err)
	if nodes, err := api.Nodes(t.Context(), cluster); err != nil || len(nodes) != 1 || nodes[0].Machine != simulated.Machines()[0].Name {
		t.Errorf("%+v, %v", nodes, err)
	}
	if err := api.Delete(t.Context(), cluster, rancher.Node{NodeName: "a1"}); err == nil {
		t.Error("a delete with no Machine's name was sent")
	}
}

func TestPausedClusterIsNamedAndTheJoinResumes(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	cluster.Suspend(true)
	kit.Contains(t, h.joinFails(6, "registration-held", cluster, "--timeout", "5s").Stderr, "paused")
	cluster.Suspend(false)
	h.join(0, cluster)
	if machines := cluster.Machines(); len(machines) != 1 {
		t.Errorf("%+v", machines)
	}
}

func TestJoinOutlastsARestartDuringAHeldRegistration(t *testing.T) {
	t.Parallel()
	h, server := newHost(t, "node"), newServer(t, sim.Options{Dialect: sim.V211, Pace: 0.01})
	cluster := server.NewDistribution("prod", rke2Version)
	cluster.Suspend(true)
	p := h.startJoin(cluster)
	kit.Eventually(t, "the request", func() bool { return len(cluster.Machines()) == 1 })
	server.Stop()
	awaitLog(t, "connection refused", p)
	cluster.Suspend(false)
	kit.Must(t, server.Resume())
	kit.Contains(t, h.expect(0, p.Wait(), cluster).Stderr, "timeout waiting")
	if machines := cluster.Machines(); len(machines) != 1 {
		t.Errorf("%+v", machines)
	}
}

func TestJoinIntoAClusterThatIsBeingDeletedFails(t *testing.T) {
	t.Parallel()
	h, server := newHost(t, "node"), newServer(t, sim.Options{Dialect: sim.V211, Pace: 0.05})
	cluster := server.NewDistribution("prod", rke2Version)
	p := h.startJoin(cluster, "--roles", "worker")
	h.awaitPhase("handover")
	cluster.Delete()
	h.expectFailure(5, "machine-deleted", p.Wait(), cluster)
}

func TestJoinFollowsAPlanThatChanges(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V215)
	cluster.AddMachine("a1", "etcd", "controlplane")
	cluster.AddMachine("a2", "etcd", "controlplane")
	// The first plan fails for good, which on this version only a new plan can mend.
	kit.Write(t, h.path(stock.FailureFile), "cannot reach a1")
	h.Env = append(h.Env, "NODEGATE_SETTLE_TIME=10s")
	p := h.startJoin(cluster, "--roles", "worker")
	awaitLog(t, "the plan failed: cannot reach a1", p)
	kit.Must(t, os.Remove(h.path(stock.FailureFile)))
	cluster.DeleteMachine("a1")
	h.expect(0, p.Wait(), cluster)
	kit.Contains(t, h.read("etc/rancher/rke2/config.yaml.d/50-rancher.yaml"), "https://a2:9345")
}

func TestWaitForAPlanGivesRanchersReason(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	cluster.HoldClusterAgent(true)
	cluster.AddMachine("a1", "etcd", "controlplane")
	p := h.withAPI(cluster).startJoin(cluster, "--roles", "worker")
	awaitLog(t, "of the cluster, configuring bootstrap node(s) "+cluster.Machines()[0].Name+": waiting for cluster agent to connect", p)
	cluster.HoldClusterAgent(false)
	h.expect(0, p.Wait(), cluster)
}

func TestDoctorGivesRanchersReasons(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	cluster.HoldClusterAgent(true)
	cluster.AddMachine("a1", "etcd", "controlplane", "worker")
	kit.Eventually(t, "the server", func() bool { return cluster.Healthy("a1") })
	kit.Contains(t, h.doctor(3, cluster), "cluster-waiting", "waiting for cluster agent to connect")
	cluster.AddMachine("a1", "worker")
	kit.Contains(t, h.doctor(3, cluster), "duplicate-name", cluster.Machines()[1].Name, "a1 is registering: waitingfornoderef")
}
