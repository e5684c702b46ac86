package test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	kit "github.com/nodegate/nodegate/internal/testkit"
	"github.com/nodegate/nodegate/test/internal/fakedocker"
	"github.com/nodegate/nodegate/test/internal/fleet"
)

// rancherAPI is a real server's /v3 API.
type rancherAPI struct {
	t          *testing.T
	url, token string
	client     *http.Client
}

// resource holds the fields that the test reads, of any type of resource.
type resource struct {
	ID, NodeCommand, Value, RequestedHostname, TransitioningMessage string

	DockerInfo *struct{ ServerVersion string }
	Data       []resource
}

func (a rancherAPI) do(method, path, body string) (r resource) {
	a.t.Helper()
	// Not the test's context, which has ended by the time that the cluster is deleted.
	req, err := http.NewRequestWithContext(context.Background(), method, a.url+path, strings.NewReader(body))
	kit.Must(a.t, err)
	req.Header = http.Header{"Authorization": {"Bearer " + a.token}, "Content-Type": {"application/json"}}
	resp, err := a.client.Do(req)
	kit.Must(a.t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode >= http.StatusBadRequest {
		a.t.Fatalf("%s %s: %s %s %v", method, path, resp.Status, answer, err)
	}
	if len(answer) > 0 {
		kit.Must(a.t, json.Unmarshal(answer, &r))
	}
	return r
}

// TestRealRancherBurst needs RANCHER_URL and RANCHER_API_TOKEN, and RANCHER_CA_FILE if the system store
// does not trust the server. The hosts' Docker is simulated, so the cluster never gets as far as a kubelet.
func TestRealRancherBurst(t *testing.T) {
	api := rancherAPI{t: t, url: strings.TrimRight(os.Getenv("RANCHER_URL"), "/"), token: os.Getenv("RANCHER_API_TOKEN")}
	if api.url == "" || api.token == "" {
		t.Skip("set RANCHER_URL and RANCHER_API_TOKEN to run against a real Rancher")
	}
	roots, err := x509.SystemCertPool()
	kit.Must(t, err)
	if file := os.Getenv("RANCHER_CA_FILE"); file != "" {
		ca, err := os.ReadFile(file)
		kit.Must(t, err)
		roots.AppendCertsFromPEM(ca)
	}
	api.client = &http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}}

	name := "nodegate-test-" + strings.ToLower(rand.Text()[:8])
	cluster := api.do("POST", "/v3/clusters", fmt.Sprintf(`{"type": "cluster", "name": %q, "rancherKubernetesEngineConfig": {}}`, name))
	t.Cleanup(func() { api.do("DELETE", "/v3/clusters/"+cluster.ID, "") })
	// The cluster's namespace, which the token goes in, takes a moment.
	time.Sleep(2 * time.Second)
	token := api.do("POST", "/v3/clusterregistrationtokens", fmt.Sprintf(`{"type": "clusterRegistrationToken", "clusterId": %q}`, cluster.ID))
	kit.Eventually(t, "the join command", func() bool {
		token = api.do("GET", "/v3/clusterregistrationtokens/"+token.ID, "")
		return token.NodeCommand != ""
	})

	hosts := newHosts(t, 10)
	var running []*fleet.Process
	started := time.Now()
	for i, h := range hosts {
		// A real server may ask a host to dial its own address.
		h.Address = fmt.Sprint("127.0.1.", i+1)
		h.Env = append(h.Env, "NODEGATE_JOIN_COMMAND="+token.NodeCommand, "NODEGATE_SETTLE_TIME=15s")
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
	nodes := api.do("GET", "/v3/nodes?clusterId="+cluster.ID, "").Data
	for _, node := range nodes {
		if node.DockerInfo == nil {
			t.Errorf("%s has no Docker info", node.RequestedHostname)
		}
	}
	if len(nodes) != len(hosts) {
		t.Errorf("%d records for %d hosts", len(nodes), len(hosts))
	}
	t.Logf("Rancher %s: %d hosts registered in %s, with %d retries to store Docker's info; the cluster now says: %s",
		api.do("GET", "/v3/settings/server-version", "").Value, len(hosts), registered.Round(10*time.Millisecond), retries,
		api.do("GET", "/v3/clusters/"+cluster.ID, "").TransitioningMessage)
}
