package sim_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/kit"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
)

// running returns a harness whose cluster is up, with the server a1 and these workers.
func running(t *testing.T, o sim.Options, workers ...string) harness {
	t.Helper()
	h := start(t, o)
	h.cluster.AddMachine("a1", allRoles...)
	for _, name := range workers {
		h.cluster.AddMachine(name, "worker")
	}
	h.awaitCluster("active", "")
	return h
}

// kube sends a request to the downstream cluster.
func (h harness) kube(method, path, token, body string) reply {
	h.t.Helper()
	req, err := http.NewRequestWithContext(h.t.Context(), method, h.URL+"/k8s/clusters/"+h.cluster.ID+path, strings.NewReader(body))
	kit.Must(h.t, err)
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := h.client.Do(req)
	kit.Must(h.t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, string(answer), err}
}

func (h harness) kubeGet(path string) reply { return h.kube(http.MethodGet, path, sim.APIToken, "") }

// names follows a downstream list to its end, and returns the names in it.
func (h harness) names(path string) (names []string) {
	h.t.Helper()
	for token := ""; ; {
		r := h.kubeGet(path + "&limit=1&continue=" + url.QueryEscape(token))
		h.want(r, http.StatusOK, `List"`)
		list := decode[corev1.PodList](h.t, r.body)
		for _, item := range list.Items {
			names = append(names, item.Name)
		}
		if token = list.Continue; token == "" {
			return names
		}
	}
}

func (h harness) v3Nodes() reply { return h.get("/v3/nodes?clusterId="+h.cluster.ID, sim.APIToken) }

func TestDownstreamAnswersOnlyWhileConnected(t *testing.T) {
	t.Parallel()
	h := start(t, sim.Options{})
	h.want(h.kubeGet("/api/v1/nodes"), http.StatusServiceUnavailable, `"kind": "Status"`)
	h.cluster.AddMachine("a1", allRoles...)
	h.awaitCluster("active", "")
	m := h.machine("a1")
	h.want(h.kube(http.MethodGet, "/api/v1/nodes/a1", sim.ExtToken, ""), http.StatusOK, m.UID, m.Name, "EtcdIsVoter", "KubeletReady")
	h.want(h.kube(http.MethodGet, "/api/v1/nodes", sim.ReadOnlyToken, ""), http.StatusOK, "NodeList")
	h.want(h.kube(http.MethodDelete, "/api/v1/nodes/a1", sim.ReadOnlyToken, ""), http.StatusForbidden, `"kind": "Status"`)
	h.want(h.kube(http.MethodGet, "/api/v1/nodes", "unknown", ""), http.StatusUnauthorized)

	h.cluster.Disconnect(true)
	h.cluster.SetState("a1", "unavailable")
	h.want(h.kubeGet("/api/v1/nodes"), http.StatusServiceUnavailable)
	h.want(h.get("/v3/clusters/"+h.cluster.ID, sim.APIToken), http.StatusOK, `"state": "unavailable"`, `"Connected", "status": "False"`)
	h.want(h.v3Nodes(), http.StatusOK, `"state":"active"`)
	h.cluster.Disconnect(false)
	h.want(h.v3Nodes(), http.StatusOK, `"state":"unavailable"`)
	h.want(h.kubeGet("/api/v1/nodes/a1"), http.StatusOK, "NodeStatusUnknown")
	h.awaitCluster("updating", "waiting for node a1 to be ready")
}

func TestLeasesAreWrittenByVersion(t *testing.T) {
	t.Parallel()
	h := running(t, sim.Options{})
	leases := strings.TrimSuffix(sim.LockPath, "/nodegate-etcd")
	lease := func(holder, version string) string {
		return fmt.Sprintf(`{"metadata": {"name": "nodegate-etcd", "resourceVersion": %q, "labels": {"pool": "etcd"}}, "spec": {"holderIdentity": %q}}`, version, holder)
	}
	h.want(h.kubeGet(sim.LockPath), http.StatusNotFound, `"name": "nodegate-etcd"`)
	h.want(h.kube(http.MethodPost, leases, sim.APIToken, lease("first", "")), http.StatusCreated, `"resourceVersion":"1"`)
	h.want(h.kube(http.MethodPost, leases, sim.APIToken, lease("rival", "")), http.StatusConflict, "AlreadyExists")
	h.want(h.kube(http.MethodPut, sim.LockPath, sim.APIToken, lease("second", "1")), http.StatusOK)
	h.want(h.kube(http.MethodPut, sim.LockPath, sim.APIToken, lease("rival", "1")), http.StatusConflict, `"Conflict"`)
	if holder := h.cluster.LockHolder(); holder != "second" {
		t.Error(holder)
	}
	for selector, want := range map[string]int{"pool": 1, "pool%3Detcd": 1, "pool%3Dother": 0, "other": 0} {
		if got := h.names(leases + "?labelSelector=" + selector); len(got) != want {
			t.Errorf("%s selects %v", selector, got)
		}
	}
}

func TestMachineFilterOn214(t *testing.T) {
	t.Parallel()
	h := fiveMachinesAndAStranger(t, sim.V214)
	h.want(h.get(machines+"?filter=spec.clusterName=prod", sim.APIToken), http.StatusUnprocessableEntity, "column is invalid [spec.clusterName]")
	if got := len(h.page(machines+"?pagesize=4&page=2", sim.ExtToken).Data); got != 2 {
		t.Errorf("the second page has %d Machines", got)
	}
}

func TestPlainGetOfConnectNamesTheCluster(t *testing.T) {
	t.Parallel()
	for _, dialect := range []sim.Dialect{sim.V28, sim.V211, sim.V214, sim.V215} {
		h := running(t, sim.Options{Dialect: dialect}, "w1")
		ask := func(token, name string) reply {
			params := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, `{"node": {"requestedHostname": %q}}`, name))
			return h.get("/v3/connect", "", "X-API-Tunnel-Token", token, "X-API-Tunnel-Params", params)
		}
		h.want(ask(h.cluster.Token, "w1"), http.StatusBadRequest, "Error during upgrade for host ["+h.cluster.ID+":machine-")
		h.cluster.DeleteKubeNode("w1")
		h.want(ask(h.cluster.Token, "w1"), http.StatusBadRequest, `nodes.management.cattle.io "`+h.cluster.ID+"/m-", "not found")
		h.want(ask("unknown", "w1"), http.StatusBadRequest, "cluster not found")
	}
}

func TestOnlyComponentStatusesShowABrokenMemberOnRKE1(t *testing.T) {
	t.Parallel()
	// The path must be short, because it holds a socket.
	dir, err := os.MkdirTemp("", "ng")
	kit.Must(t, err)
	defer os.RemoveAll(dir)
	host, err := fleet.NewHost("", dir, "a1")
	kit.Must(t, err)
	defer host.Close()
	h := start(t, sim.Options{Dialect: sim.V28, Backoff: time.Second})
	h.cluster = h.NewCluster()
	kit.Must(t, host.JoinByHand(t.Context(), h.cluster.Command(""), strings.Join(allRoles, ","), stock.RetryVariable+"=300ms"))
	h.awaitCluster("active", "")
	h.want(h.kubeGet("/api/v1/componentstatuses"), http.StatusOK, `"etcd-0"},"conditions":[{"type":"Healthy","status":"True"`)

	h.cluster.BreakEtcd("a1")
	h.want(h.kubeGet("/api/v1/componentstatuses"), http.StatusOK, "dial tcp "+host.Address+":2379: connect: connection refused")
	h.want(h.kubeGet("/api/v1/nodes/a1"), http.StatusOK, "KubeletReady", `{"type":"InternalIP","address":"`+host.Address)
	h.awaitCluster("active", "")
}
