package test

import (
	"fmt"
	"io"
	"log"
	"math"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

// TestRealRancherRKE2 makes a custom RKE2 cluster on the server in RANCHER_URL, and deletes it again.
func TestRealRancherRKE2(t *testing.T) { walkRKE2(t, realRancher(t, 6, math.MaxInt)) }

// TestRKE2WalkOnTheSimulator keeps the steps of TestRealRancherRKE2 working where there is no server.
func TestRKE2WalkOnTheSimulator(t *testing.T) {
	t.Parallel()
	server := newServer(t, sim.Options{Dialect: sim.V211, Pace: 0.01})
	rancher, err := fleet.NewRancher(server.URL, sim.APIToken, []byte(server.CA))
	kit.Must(t, err)
	walkRKE2(t, rancherAPI{rancher, t})
}

// inFrontOf passes every request on to Rancher, except those for its CA and its install script. Rancher's own script would
// change the machine that runs the test, so the hosts get the stand-in.
func inFrontOf(t *testing.T, api rancherAPI) *sim.Server {
	target, err := url.Parse(api.URL)
	kit.Must(t, err)
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: api.Transport, ErrorLog: log.New(io.Discard, "", 0),
	}
	front := newServer(t, sim.Options{Dialect: sim.V215})
	front.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if slices.Contains([]string{"/cacerts", "/v3/settings/cacerts", "/system-agent-install.sh"}, r.URL.Path) {
			return false
		}
		proxy.ServeHTTP(w, r)
		return true
	})
	return front
}

// runAgentWithoutKubernetes replaces the host's agent with one whose plain HTTP probes pass, and whose TLS probes cannot.
func (h host) runAgentWithoutKubernetes() {
	h.StopSystemAgent()
	healthy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	h.t.Cleanup(healthy.Close)
	agent := stock.Agent{Root: h.Root, Addresses: map[string]string{}}
	for _, port := range []string{"2381", "6443", "9099", "10248", "10257", "10259"} {
		agent.Addresses["127.0.0.1:"+port] = healthy.Listener.Addr().String()
	}
	go agent.Run(h.t.Context())
}

// walkRKE2 goes as far as hosts without Kubernetes can. A worker registers, is diagnosed and leaves. A server gets its plan
// and applies it, and both nodegate and Rancher then wait for its control plane.
func walkRKE2(t *testing.T, api rancherAPI) {
	cluster, err := api.NewRKE2Cluster(t.Context())
	if cluster.Name != "" {
		t.Cleanup(func() { api.do("DELETE", fleet.ProvisioningPath+cluster.Name) })
	}
	kit.Must(t, err)
	token := regexp.MustCompile(`--token (\S+)`).FindStringSubmatch(cluster.NodeCommand)[1]
	newNode := func(name, command string) host {
		h := newHost(t, name)
		// A version that names no distribution keeps the host from pulling RKE2's images.
		h.Env = append(h.Env, "NODEGATE_JOIN_COMMAND="+command, "NODEGATE_API_TOKEN="+api.Token, "NODEGATE_CLUSTER="+cluster.Name,
			"NODEGATE_KUBERNETES_VERSION=v1.30.4", "NODEGATE_SETTLE_TIME=2s", "NODEGATE_TIMEOUT=5m")
		return h
	}
	startJoin := func(h host, roles string) *fleet.Process {
		p := h.Start("join", "--roles", roles)
		t.Cleanup(func() {
			p.Signal(syscall.SIGTERM)
			if t.Failed() {
				t.Log(p.Log())
			}
		})
		return p
	}
	kit.Contains(t, newNode("direct", cluster.NodeCommand).check(0, "--roles", "worker"), "server=pass", "token=pass")

	front := inFrontOf(t, api)
	command := fmt.Sprintf("curl -fL %[1]s/system-agent-install.sh | sudo sh -s - --server %[1]s --token %s --ca-checksum %s",
		front.URL, token, front.Checksum())
	worker := newNode("worker", command)
	p := startJoin(worker, "worker")
	awaitLog(t, "waiting for a plan", p)
	p.Stop(syscall.SIGTERM)
	kit.Contains(t, worker.run(3, "doctor").Stdout, "missing-roles", "etcd, controlplane")
	worker.run(0, "leave", "--yes")

	server := newNode("server", command)
	server.runAgentWithoutKubernetes()
	p = startJoin(server, allRoles)
	const controlPlane = "kube-apiserver, kube-controller-manager, kube-scheduler"
	awaitLog(t, "these probes to pass: "+controlPlane, p)
	awaitLog(t, "waiting for probes: "+controlPlane, p)
	if said := p.Stop(syscall.SIGTERM).Stderr; strings.Contains(said, token) || strings.Contains(said, api.Token) {
		t.Error("a token is in the log")
	}
	kit.Contains(t, server.read("etc/rancher/rke2/config.yaml.d/50-rancher.yaml"), `"node-name": "server"`)
}
