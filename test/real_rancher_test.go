package test

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/fakedocker"
	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/kit"
)

// rancherAPI is a real server, whose errors fail the test.
type rancherAPI struct {
	*fleet.Rancher
	t *testing.T
}

func (a rancherAPI) do(method, path string) fleet.Resource {
	a.t.Helper()
	result, err := a.Do(method, path, "")
	kit.Must(a.t, err)
	return result
}

// realRancher skips the test unless the environment names a server, of a version from 2.oldest to 2.newest.
func realRancher(t *testing.T, oldest, newest int) rancherAPI {
	t.Helper()
	rancher, err := fleet.RealRancher()
	if errors.Is(err, fleet.ErrNoRancher) {
		t.Skip(err)
	}
	kit.Must(t, err)
	api := rancherAPI{rancher, t}
	version, minor := api.do("GET", "/v3/settings/server-version").Value, 0
	if _, err := fmt.Sscanf(version, "v2.%d", &minor); err == nil && (minor < oldest || minor > newest) {
		t.Skipf("Rancher %s has no clusters of this kind", version)
	}
	return api
}

// realCluster makes an RKE1 cluster, and deletes it when the test ends.
func realCluster(t *testing.T) (rancherAPI, fleet.Resource) {
	t.Helper()
	api := realRancher(t, 0, 11)
	cluster, err := api.NewCluster(t.Context())
	if cluster.ID != "" {
		t.Cleanup(func() { api.do("DELETE", "/v3/clusters/"+cluster.ID) })
	}
	kit.Must(t, err)
	return api, cluster
}

func TestRealRancherAPI(t *testing.T) {
	api, cluster := realCluster(t)
	h := newHost(t, "node")
	h.Env = append(h.Env, "NODEGATE_JOIN_COMMAND="+cluster.NodeCommand, "NODEGATE_API_TOKEN="+api.Token, "NODEGATE_SETTLE_TIME=5s")
	p := h.Start("join", "--roles", "etcd")
	awaitLog(t, "registered as", p)
	kit.Contains(t, p.Stop(syscall.SIGTERM).Stderr, "hyperkube")
	kit.Contains(t, h.run(3, "doctor").Stdout, "missing-roles", "controlplane, worker")
	kit.Contains(t, h.run(4, "repair", "ghost-node", "--node", "node", "--yes").Stderr, "has not been deleted")
	h.run(0, "leave", "--yes")
	if nodes := api.do("GET", "/v3/nodes?clusterId="+cluster.ID).Data; len(nodes) != 0 || len(h.containers()) != 0 {
		t.Fatalf("nodes %+v, containers %v", nodes, h.containers())
	}
}

// The hosts' Docker is simulated, so the cluster never gets as far as a kubelet.
func TestRealRancherBurst(t *testing.T) {
	api, cluster := realCluster(t)
	hosts := newHosts(t, 10)
	var running []*fleet.Process
	started := time.Now()
	for i, h := range hosts {
		// A real server may ask a host to dial its own address.
		h.Address = fmt.Sprint("127.0.1.", i+1)
		h.Env = append(h.Env, "NODEGATE_JOIN_COMMAND="+cluster.NodeCommand, "NODEGATE_SETTLE_TIME=15s")
		// Rancher starts with the records that it has, and dials a slower host only in its next run. So end each run early.
		h.Docker.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			byRKE := r.URL.Path == "/containers/create" && r.FormValue("name") != ownAgent
			if byRKE {
				fakedocker.Fail(w, http.StatusInternalServerError, "this test host runs no cluster")
			}
			return byRKE
		})
		p := h.Start("join", "--debug", "--roles", fleet.Roles(i))
		running = append(running, p)
		t.Cleanup(func() {
			if r := p.Stop(syscall.SIGTERM); t.Failed() {
				t.Logf("%s: %s", h.Name, r)
			}
		})
	}
	for _, p := range running {
		kit.Eventually(t, "every host to register", func() bool { return strings.Contains(p.Log(), "registered as") })
	}
	registered := time.Since(started)
	for _, p := range running[:3] {
		kit.Eventually(t, "the server to dial each etcd host", func() bool { return strings.Contains(p.Log(), "the server dials unix") })
	}
	for _, h := range hosts {
		h.awaitPhase("wait")
	}

	retries := 0
	for i, p := range running {
		if regexp.MustCompile(`handshake was refused|warning trying again`).MatchString(p.Log()) {
			t.Errorf("%s was refused", hosts[i].Name)
		}
		retries += strings.Count(p.Log(), "trying again after")
	}
	nodes := api.do("GET", "/v3/nodes?clusterId="+cluster.ID).Data
	for _, node := range nodes {
		if node.DockerInfo == nil {
			t.Errorf("%s has no Docker info", node.RequestedHostname)
		}
	}
	if len(nodes) != len(hosts) {
		t.Errorf("%d records for %d hosts", len(nodes), len(hosts))
	}
	t.Logf("Rancher %s: %d hosts registered in %s, with %d retries to store Docker's info; the cluster now says: %s",
		api.do("GET", "/v3/settings/server-version").Value, len(hosts), registered.Round(10*time.Millisecond), retries,
		api.do("GET", "/v3/clusters/"+cluster.ID).TransitioningMessage)
}
