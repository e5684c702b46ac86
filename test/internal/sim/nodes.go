package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

type apiNode struct {
	ID                   string              `json:"id"`
	NodeName             string              `json:"nodeName,omitempty"`
	RequestedHostname    string              `json:"requestedHostname"`
	State                string              `json:"state"`
	Transitioning        string              `json:"transitioning"`
	TransitioningMessage string              `json:"transitioningMessage"`
	Etcd                 bool                `json:"etcd"`
	ControlPlane         bool                `json:"controlPlane"`
	Worker               bool                `json:"worker"`
	Created              time.Time           `json:"created"`
	Conditions           []map[string]string `json:"conditions"`
	Annotations          map[string]string   `json:"annotations,omitempty"`
	CustomConfig         map[string]string   `json:"customConfig,omitempty"`
	Links                map[string]string   `json:"links"`
}

// Two more states for SetState.
const (
	// DrainFails keeps the node cordoned, with an error.
	DrainFails = "cordoned"
	// DrainedAndDown shows as "drained", as it does in Rancher.
	DrainedAndDown = "drained, down"
)

// SetState overrides what the API says of a node, or with an empty state stops doing so.
func (c *Cluster) SetState(name, state string) { c.locked(func() { c.states[name] = state }) }

// Remove deletes nodes as the API does, all in one moment.
func (c *Cluster) Remove(names ...string) {
	c.locked(func() { c.removing = append(c.removing, names...) })
}

// NodeStates returns the state of each node by its name. A Machine that has a name and no node yet is registering.
func (c *Cluster) NodeStates() map[string]string {
	states := map[string]string{}
	c.locked(func() {
		for _, m := range c.machines() {
			if m.NodeName != "" {
				states[m.NodeName] = "registering"
			}
		}
		for _, n := range c.nodes() {
			states[n.RequestedHostname] = n.State
		}
	})
	return states
}

// nodes lists RKE1's records, and for RKE2 and K3s only the hosts that have come up.
func (c *Cluster) nodes() (nodes []apiNode) {
	add := func(name string, up bool, n apiNode) {
		n.ID, n.RequestedHostname, n.State, n.Created = c.tunnelKey(name), name, "registering", c.created
		if up {
			n.NodeName, n.State = name, "active"
		}
		if state := c.states[name]; state != "" {
			n.State = strings.TrimSuffix(state, ", down")
		}
		if up && !slices.Contains([]string{"unavailable", DrainedAndDown}, c.states[name]) {
			n.Conditions = []map[string]string{{"type": "Ready", "status": "True"}}
		}
		if n.State == DrainFails {
			n.Transitioning, n.TransitioningMessage = "error", "cannot delete Pods not managed by a controller: default/lone"
		}
		// An RKE1 record goes at once, and only the applied spec still has the host.
		if c.Version != "" || !slices.Contains(c.removing, name) {
			nodes = append(nodes, n)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.records)) {
		if r := c.stored(name); r != nil {
			add(name, c.provisioned && (c.deployed[name] || !r.Etcd && !r.ControlPlane),
				apiNode{Etcd: r.Etcd, ControlPlane: r.ControlPlane, Worker: r.Worker, CustomConfig: map[string]string{"address": r.CustomConfig.Address}})
		}
	}
	for _, m := range c.machines() {
		if m.hasNode() {
			add(m.NodeName, true, apiNode{
				Etcd: m.Etcd, ControlPlane: m.ControlPlane, Worker: m.Worker, Annotations: map[string]string{"cluster.x-k8s.io/machine": m.Name},
			})
		}
	}
	return nodes
}

// state returns the cluster's state and its transitioningMessage.
func (c *Cluster) state() (state, message string) {
	nodes := c.nodes()
	switch {
	case !c.deletedAt.IsZero():
		return "removing", ""
	case c.imported:
	case len(nodes) == 0 || len(nodes) < len(c.machines()) || c.recovering || c.waiting != "",
		slices.ContainsFunc(nodes, func(n apiNode) bool { return n.State == "registering" }):
		return "updating", c.waiting
	}
	return "active", ""
}

func (c *Cluster) appliedSpec() string {
	var hosts []string
	for name := range c.records {
		if r := c.stored(name); r != nil && c.provisioned {
			hosts = append(hosts, fmt.Sprintf(`{"nodeId": %q, "hostnameOverride": %q, "address": %q, "role": [%q]}`,
				c.tunnelKey(name), name, r.CustomConfig.Address, map[bool]string{true: "etcd", false: "worker"}[r.Etcd]))
		}
	}
	return `{"rancherKubernetesEngineConfig": {"nodes": [` + strings.Join(hosts, ",") + `]}}`
}

func (s *Server) routeNodes(mux *http.ServeMux) {
	s.routeList(mux, "GET /v3/nodes", func(r *http.Request, c *Cluster) (items []string) {
		if r.FormValue("clusterId") != c.ID {
			return nil
		}
		for _, n := range c.nodes() {
			// The node of a Machine has no link to remove it, whoever asks.
			n.Links = linksFor(r, c.Version == "")
			if raw, _ := json.Marshal(n); cmp.Or(r.FormValue("nodeName"), n.NodeName) == n.NodeName {
				items = append(items, string(raw))
			}
		}
		return items
	})
	// No downstream cluster is simulated.
	mux.HandleFunc("/k8s/clusters/{id}/api/v1/nodes/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	for _, pattern := range []string{"POST /v3/nodes/{id}", "DELETE /v3/nodes/{id}", "DELETE " + machinesPath + "/{id}"} {
		mux.HandleFunc(pattern, s.withToken(s.changeNode))
	}
}

func (s *Server) changeNode(w http.ResponseWriter, r *http.Request) {
	c, n := s.findNode(r.PathValue("id"))
	switch {
	case c == nil:
		writeError(w, http.StatusNotFound, "not found")
		return
	case r.Method == http.MethodDelete:
		c.removing = append(c.removing, n.RequestedHostname)
	default:
		c.drain(n.RequestedHostname)
	}
	c.stats.Changes = append(c.stats.Changes, strings.TrimSpace(r.Method+" "+n.RequestedHostname+" "+r.FormValue("action")))
}

func (s *Server) findNode(id string) (*Cluster, apiNode) {
	if m := s.findMachine(id); m != nil {
		return m.cluster, apiNode{RequestedHostname: m.removalName()}
	}
	for _, c := range s.clusters {
		for _, n := range c.nodes() {
			if n.ID == id {
				return c, n
			}
		}
	}
	return nil, apiNode{}
}

func (c *Cluster) drain(name string) {
	if c.states[name] != DrainFails {
		c.states[name] = "draining"
		time.AfterFunc(200*time.Millisecond, func() { c.SetState(name, "drained") })
	}
}
