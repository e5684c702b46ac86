package sim_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

// The tests of this package hold the simulator to what Rancher 2.11.3 answered. They use none of nodegate's client code.

const rke2 = "v1.32.5+rke2r1"

var allRoles = []string{"etcd", "controlplane", "worker"}

// harness is a simulator with one RKE2 cluster, named prod.
type harness struct {
	*sim.Server
	t       *testing.T
	cluster *sim.Cluster
	client  *http.Client
}

func start(t *testing.T, o sim.Options) harness {
	t.Helper()
	o.Dialect = cmp.Or(o.Dialect, sim.V211)
	server, err := sim.Start(o)
	kit.Must(t, err)
	t.Cleanup(server.Close)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(server.CA))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}}
	return harness{server, t, server.NewDistribution("prod", rke2), client}
}

type reply struct {
	status int
	body   string
	err    error
}

// send takes the headers as names and values in turn.
func (h harness) send(ctx context.Context, method, path, token string, headers ...string) reply {
	req, err := http.NewRequestWithContext(ctx, method, h.URL+path, nil)
	if err != nil {
		return reply{err: err}
	}
	req.Header.Set("Authorization", "Bearer "+token)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := h.client.Do(req)
	if err != nil {
		return reply{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, string(body), err}
}

func (h harness) get(path, token string, headers ...string) reply {
	return h.send(h.t.Context(), http.MethodGet, path, token, headers...)
}

func (h harness) want(r reply, status int, parts ...string) {
	h.t.Helper()
	if r.status != status {
		h.t.Fatalf("want status %d, got %+v", status, r)
	}
	kit.Contains(h.t, r.body, parts...)
}

// register sends a worker's registration, with the id as its node name.
func (h harness) register(ctx context.Context, c *sim.Cluster, id string, headers ...string) reply {
	return h.send(ctx, http.MethodGet, "/v3/connect/agent", c.Token,
		append([]string{"X-Cattle-Id", id, "X-Cattle-Node-Name", id, "X-Cattle-Role-Worker", "true"}, headers...)...)
}

func (h harness) machine(nodeName string) sim.Machine {
	machines := h.cluster.Machines()
	return machines[slices.IndexFunc(machines, func(m sim.Machine) bool { return m.NodeName == nodeName })]
}

func (h harness) readSecret(m sim.Machine) reply {
	return h.get("/api/v1/namespaces/fleet-default/secrets/"+m.Name+"-machine-plan", m.Token)
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	kit.Must(t, json.Unmarshal([]byte(text), &v))
	return v
}

func (h harness) data(nodeName, key string) string {
	return string(decode[stock.Secret](h.t, h.readSecret(h.machine(nodeName)).body).Data[key])
}

// plan waits until the node has a plan.
func (h harness) plan(nodeName string) stock.NodePlan {
	h.t.Helper()
	kit.Eventually(h.t, "a plan for "+nodeName, func() bool { return h.data(nodeName, "plan") != "" })
	return decode[stock.NodePlan](h.t, h.data(nodeName, "plan"))
}

// config waits for the node's 50-rancher.yaml.
func (h harness) config(nodeName string) string { return string(h.plan(nodeName).Files[1].Content) }

// awaitCluster waits until the API gives the cluster that state and message.
func (h harness) awaitCluster(state, message string) {
	h.t.Helper()
	kit.Eventually(h.t, state+": "+message, func() bool {
		got := decode[struct{ State, TransitioningMessage string }](h.t, h.get("/v3/clusters/"+h.cluster.ID, sim.APIToken).body)
		return got.State == state && got.TransitioningMessage == message
	})
}
