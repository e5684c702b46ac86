package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	nodesPath = "/api/v1/nodes"
	// The real Nodes are read this often. Those of hostless Machines get a heartbeat well within the node controller's patience.
	mirrorPeriod, heartbeatPeriod = 100 * time.Millisecond, 5 * time.Second
)

// UseAPIServer makes a real API server the RKE2 or K3s cluster's downstream API. The handler gets the server's own paths, and
// must add an administrator's credentials. Call it before any host registers.
//
// Rancher's side then follows the real Nodes: /v3/nodes has their addresses and readiness, and a Machine gets its nodeRef once
// its Node is Ready. In turn, the real Nodes get Rancher's labels, annotation and cordon, and are deleted with their Machines.
// A hostless Machine gets a real Node, for which the simulator sends the heartbeats. No drain evicts a pod.
func (c *Cluster) UseAPIServer(handler http.Handler) { c.locked(func() { c.apiServer = handler }) }

// passOn hands a request to the real API server. The lock must not be held.
func (c *Cluster) passOn(w http.ResponseWriter, r *http.Request) {
	path := downstreamPath(r)
	if name, isNode := strings.CutPrefix(path, nodesPath+"/"); isNode && r.Method == http.MethodDelete {
		c.locked(func() { c.stats.Changes = append(c.stats.Changes, "DELETE Node "+name) })
	}
	r = r.Clone(r.Context())
	r.URL.Path, r.URL.RawPath = path, ""
	r.Header.Del("Authorization")
	c.apiServer.ServeHTTP(w, r)
}

// callAPIServer sends one request of Rancher's own, and returns the answer.
func (c *Cluster) callAPIServer(ctx context.Context, method, path string, body []byte) *httptest.ResponseRecorder {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	req, answer := httptest.NewRequestWithContext(ctx, method, path, bytes.NewReader(body)), httptest.NewRecorder()
	req.Header.Set("Content-Type", "application/json")
	c.apiServer.ServeHTTP(answer, req)
	return answer
}

// deleteRealNodes reports whether the real API server has none of these Nodes any more.
func (c *Cluster) deleteRealNodes(ctx context.Context, names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		status := c.callAPIServer(ctx, http.MethodDelete, nodesPath+"/"+name, nil).Code
		return status != http.StatusOK && status != http.StatusNotFound
	})
}

// nodeWrite is a request that makes a real Node agree with the simulator.
type nodeWrite struct {
	method, path string
	node         corev1.Node
}

// mirror makes the simulator's Nodes and the real ones agree. A write that fails is made again by a later call.
func (c *Cluster) mirror(ctx context.Context) {
	var list corev1.NodeList
	if answer := c.callAPIServer(ctx, http.MethodGet, nodesPath, nil); answer.Code != http.StatusOK || json.Unmarshal(answer.Body.Bytes(), &list) != nil {
		return
	}
	var writes []nodeWrite
	c.locked(func() {
		actual := map[string]corev1.Node{}
		for _, node := range list.Items {
			actual[node.Name] = node
		}
		c.followRealNodes(actual)
		for name, n := range c.kubeNodes {
			if node, exists := actual[name]; exists {
				writes = append(writes, c.updatesOf(n, node)...)
			} else {
				writes = append(writes, nodeWrite{http.MethodPost, nodesPath, c.nodeObject(n)})
			}
		}
	})
	for _, write := range writes {
		body, _ := json.Marshal(write.node)
		c.callAPIServer(ctx, write.method, write.path, body)
	}
}

// followRealNodes adds, updates and drops the simulator's Nodes. Afterwards, one that is not among the real Nodes is a hostless
// Machine's, and has yet to be created.
func (c *Cluster) followRealNodes(actual map[string]corev1.Node) {
	for name, n := range c.kubeNodes {
		if _, exists := actual[name]; !exists && n.published {
			c.forgetNode(name)
		}
	}
	for _, m := range c.machines() {
		if node := actual[m.NodeName]; node.Labels[machineLabel] == m.UID && c.kubeNodes[m.NodeName] == nil {
			c.addKubeNode(m)
		}
	}
	for name, n := range c.kubeNodes {
		node, exists := actual[name]
		if exists {
			c.followEdits(n, node)
		}
		if n.published = exists; !exists || n.machine.hostless {
			continue
		}
		var addresses []string
		for _, address := range node.Status.Addresses {
			if address.Type == corev1.NodeInternalIP {
				addresses = append(addresses, address.Address)
			}
		}
		n.internalAddress, n.notReady = strings.Join(addresses, ","), readinessOf(node).Status != corev1.ConditionTrue
		if !n.notReady {
			n.machine.NodeRef = name
		}
	}
}

func readinessOf(node corev1.Node) corev1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }); i >= 0 {
		return node.Status.Conditions[i]
	}
	return corev1.NodeCondition{}
}

// updatesOf returns the next write that a real Node needs, if any.
func (c *Cluster) updatesOf(n *kubeNode, node corev1.Node) []nodeWrite {
	want, next := c.nodeObject(n), *node.DeepCopy()
	next.Labels, next.Annotations = merged(node.Labels, want.Labels), merged(node.Annotations, want.Annotations)
	next.Spec.Unschedulable = want.Spec.Unschedulable
	if !maps.Equal(next.Labels, node.Labels) || !maps.Equal(next.Annotations, node.Annotations) || next.Spec.Unschedulable != node.Spec.Unschedulable {
		return []nodeWrite{{http.MethodPut, nodesPath + "/" + n.name, next}}
	}
	ready := readinessOf(node)
	if n.machine.hostless && (ready.Status != readinessOf(want).Status || time.Since(ready.LastHeartbeatTime.Time) > heartbeatPeriod) {
		next.Status = want.Status
		return []nodeWrite{{http.MethodPut, nodesPath + "/" + n.name + "/status", next}}
	}
	return nil
}

func merged(base, additions map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, base)
	maps.Copy(all, additions)
	return all
}
