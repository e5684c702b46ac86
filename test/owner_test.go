package test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// ownedCluster is a running cluster whose namespaces, accounts and Leases are those of a real API server.
type ownedCluster struct {
	*sim.Cluster
	t      *testing.T
	server *sim.Server
	api    *kube.Cluster
	laptop host
	// advertised holds the ports at which the cluster says that its API servers are, and deadPort leads to none.
	advertised         atomic.Pointer[[]string]
	livePort, deadPort string
	// passesAccounts is Rancher's JWT authentication.
	passesAccounts atomic.Bool
}

var storePaths = regexp.MustCompile(`^/api/v1/namespaces|^/apis/(coordination|rbac\.authorization|authentication|authorization)\.k8s\.io/`)

func newOwnedCluster(t *testing.T) *ownedCluster {
	t.Helper()
	c := &ownedCluster{t: t, server: newServer(t, sim.Options{Dialect: sim.V211}), api: kube.Start(t), laptop: newHost(t, "laptop")}
	c.Cluster = c.server.NewDistribution("prod", rke2Version)
	target, err := url.Parse(c.api.URL)
	kit.Must(t, err)
	dead := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(dead.Close)
	c.livePort, c.deadPort = target.Port(), dead.URL[strings.LastIndex(dead.URL, ":")+1:]
	asSent := &httputil.ReverseProxy{Transport: c.api.Transport, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}
	prefix := "/k8s/clusters/" + c.ID
	c.server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		path, isDownstream := strings.CutPrefix(r.URL.Path, prefix)
		switch isOwner := r.Header.Get("Authorization") == "Bearer "+sim.APIToken; {
		case strings.HasPrefix(r.URL.Path, "/k8s/clusters/local") || strings.Contains(r.URL.Path, "clusterproxyconfig"):
			t.Errorf("an owner may not %s %s", r.Method, r.URL.Path)
			return false
		case !isDownstream || !storePaths.MatchString(path):
			return false
		case strings.HasSuffix(path, "/endpoints/kubernetes"):
			// A real API server keeps no loopback address as an endpoint.
			var subsets []string
			for _, port := range *c.advertised.Load() {
				subsets = append(subsets, `{"addresses": [{"ip": "127.0.0.1"}], "ports": [{"port": `+port+`}]}`)
			}
			w.Header().Set("Content-Type", "application/json")
			return answer(w, http.StatusOK, `{"subsets": [`+strings.Join(subsets, ",")+`]}`)
		case isOwner:
			http.StripPrefix(prefix, c.api.Proxy()).ServeHTTP(w, r)
		case c.passesAccounts.Load():
			http.StripPrefix(prefix, asSent).ServeHTTP(w, r)
		default:
			return false
		}
		return true
	})
	kit.Write(t, c.laptop.path("ca.pem"), c.server.CA)
	c.laptop.with("NODEGATE_SERVER="+c.server.URL, "NODEGATE_CA_FILE="+c.laptop.path("ca.pem"), "NODEGATE_CLUSTER=prod", "NODEGATE_API_TOKEN="+sim.APIToken)
	return c
}

// init runs "lease init" while the cluster advertises these ports, and returns its output.
func (c *ownedCluster) init(file string, ports ...string) string {
	c.t.Helper()
	c.advertised.Store(&ports)
	return c.laptop.run(0, "lease", "init", "--credentials", file).Stdout
}

func (c *ownedCluster) host(name, kubeconfig string) host {
	return newHost(c.t, name).with("NODEGATE_LEASE_KUBECONFIG="+kubeconfig, "NODEGATE_LEASE_DURATION=3s")
}

type outsideDiagnosis struct {
	Findings []struct {
		ID    string
		Nodes []string
	}
}

// wantFindings requires the exit code of doctor, and its findings as "id node...".
func (h host) wantFindings(code int, args []string, want ...string) {
	h.t.Helper()
	var got []string
	for _, f := range decode[outsideDiagnosis](h.t, h.run(code, append([]string{"doctor", "-o", "json"}, args...)...)).Findings {
		got = append(got, strings.Join(append([]string{f.ID}, f.Nodes...), " "))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		h.t.Errorf("doctor %s finds %q, not %q", args, got, want)
	}
}

func TestAnOwnerNeedsNoSecondCluster(t *testing.T) {
	t.Parallel()
	c, dir := newOwnedCluster(t), t.TempDir()
	file, cutOff := filepath.Join(dir, "lease.kubeconfig"), filepath.Join(dir, "cut-off.kubeconfig")
	c.laptop.wantReason(4, "lease-cluster-down", "lease", "init", "--credentials", file)
	newHost(t, "first").join(0, c.Cluster)

	t.Log("An owner whose machine reaches no API server is told so, and can run it again for other addresses.")
	kit.Contains(t, c.init(cutOff, c.deadPort), "could not try")
	c.init(file, c.deadPort)
	if out := c.init(file, c.deadPort, c.livePort); strings.Contains(out, "could not try") {
		t.Errorf("the second address was not tried: %s", out)
	}
	c.laptop.wantReason(5, "lease-account-unusable", "lease", "init", "--credentials", file, "--api-server", c.server.URL)
	c.wantLeastRights(file)

	t.Log("An etcd host with no API token waits for the cluster's own lock, and gives it back.")
	admin, err := lease.FromKubeconfig(c.api.Kubeconfig, "kube-system")
	kit.Must(t, err)
	lock := admin.Lock()
	_, err = lock.Read(t.Context())
	kit.Must(t, err)
	kit.Must(t, lock.Write(t.Context(), lease.ParseHolder("other/1/remove/custom-1"), 0))
	second := c.host("second", file)
	joining := second.startJoin(c.Cluster)
	t.Cleanup(func() { joining.Stop(syscall.SIGKILL) })
	kit.Eventually(t, "doctor to see the wait", func() bool {
		return strings.Contains(c.laptop.Start("doctor", "second").Wait().Stdout, "the cluster's lock (held by other)")
	})
	c.laptop.run(0, "lease", "release", "other")
	second.expect(0, joining.Wait(), c.Cluster)
	if claim, err := lock.Read(t.Context()); err != nil || !claim.Free {
		t.Errorf("the lock is %+v: %v", claim, err)
	}

	t.Log("With the store out of reach, an etcd host still passes its checks and joins, and a member boots.")
	third := c.host("third", cutOff).with("NODEGATE_LEASE_STORE_TIMEOUT=500ms")
	third.run(0, "check", "--command", commandOf(c.Cluster), "--roles", allRoles)
	kit.Contains(t, third.join(0, c.Cluster).Stderr, "registering without a slot", "joining without the cluster's lock")
	second.with("NODEGATE_LEASE_KUBECONFIG="+cutOff).join(0, c.Cluster)

	t.Log("Once Rancher passes the account's token on, the same file works through it.")
	lost := c.host("lost", cutOff)
	lost.rehearse(6, c.Cluster)
	c.passesAccounts.Store(true)
	lost.rehearse(0, c.Cluster)
	c.passesAccounts.Store(false)

	t.Log("The API token alone finds the reports, for fleet and for doctor.")
	for _, name := range []string{"h-11", "h-12"} {
		h := c.host(name, file)
		kit.Write(t, h.path("proc/sys/kernel/osrelease"), "2.6.32")
		h.joinFails(3, "kernel", c.Cluster, "--roles", "worker")
	}
	c.host("h-13", file).joinFails(5, "token-unknown", c.Cluster, "--command", strings.Replace(commandOf(c.Cluster), c.Token, c.Token[1:]+"b", 1))
	c.laptop.wantFleet(3, "first joined", "h-11 failed kernel", "h-12 failed kernel", "h-13 failed token-unknown",
		"lost would-join", "second joined", "third joined")
	c.laptop.wantFindings(3, nil, "kernel h-11 h-12", "token-unknown h-13")
	// A saved state that cannot be read would be a finding, if doctor opened this machine.
	kit.Write(t, c.laptop.path(stateDir+"/state.json"), "{")
	c.laptop.wantFindings(3, []string{"H-11"}, "kernel h-11")
	c.laptop.wantFindings(3, []string{"lost"}, "not-a-node lost")
	c.laptop.wantFindings(0, []string{"first"})
	c.laptop.wantReason(4, "node-unknown", "doctor", "h-99")
	c.host("no-token", file).wantFindings(3, []string{"h-12"}, "kernel h-12")
	kit.Must(t, os.Remove(c.laptop.path(stateDir+"/state.json")))

	t.Log("Only the owner can prune. A removal marks its host's report, and needs no way to the API servers.")
	c.host("no-token", file).wantReason(5, "prune-denied", "fleet", "--prune", "--stale-after", "1ms")
	kit.Contains(t, c.laptop.run(0, "fleet", "--prune", "--stale-after", "1ms", "--name", "h-11").Stdout, "Pruned the reports of: h-11")
	c.laptop.run(0, "remove", "second", "--yes", "--force")
	if got := decode[fleetTable](t, c.laptop.run(3, "fleet", "--name", "second", "-o", "json")).rows(); !slices.Equal(got, []string{"second left"}) {
		t.Errorf("after its removal: %q", got)
	}
	c.laptop.with("NODEGATE_LEASE_KUBECONFIG="+cutOff).run(0, "remove", "third", "--yes", "--force")
}

// wantLeastRights holds the hosts' credential to its Leases, on the real API server.
func (c *ownedCluster) wantLeastRights(kubeconfig string) {
	c.t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	kit.Must(c.t, err)
	const own, system = "/apis/coordination.k8s.io/v1/namespaces/nodegate/leases", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
	for want, requests := range map[int][]string{
		http.StatusOK: {"GET " + own, "GET " + system + "/nodegate-etcd"},
		http.StatusForbidden: {
			"DELETE " + own, "DELETE " + own + "/nodegate-register-0", "DELETE " + system + "/nodegate-etcd", "DELETE /api/v1/namespaces/nodegate",
			"DELETE /api/v1/nodes/first", "GET " + system, "POST " + system, "PUT " + system + "/kube-controller-manager",
			"PUT /apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/first", "GET /api/v1/namespaces/nodegate/secrets",
			"POST /api/v1/namespaces/nodegate/pods",
		},
	} {
		for _, request := range requests {
			method, path, _ := strings.Cut(request, " ")
			if status, body := c.api.Do(c.t, config.BearerToken, method, path, ""); status != want {
				c.t.Errorf("%s got %d, not %d: %s", request, status, want, body)
			}
		}
	}
}

func TestDoctorOfANodeWithNoReports(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	h.join(0, cluster)
	laptop := newHost(t, "laptop")
	laptop.wantReason(2, "api-token-needed", "doctor", "node")
	laptop.expect(2, laptop.Start("doctor", commandOf(cluster)).Wait(), cluster)
	laptop.withAPI(cluster).with("NODEGATE_JOIN_COMMAND=" + commandOf(cluster))
	laptop.wantFindings(0, []string{"node"})
	laptop.wantFindings(0, []string{cluster.Machines()[0].Name})
	laptop.run(2, "doctor", "node", "--bundle", laptop.path("report.tar.gz"))
}
