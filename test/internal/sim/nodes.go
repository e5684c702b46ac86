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
	ID                   string            `json:"id"`
	NodeName             string            `json:"nodeName,omitempty"`
	RequestedHostname    string            `json:"requestedHostname"`
	State                string            `json:"state"`
	Transitioning        string            `json:"transitioning"`
	TransitioningMessage string            `json:"transitioningMessage"`
	Etcd                 bool              `json:"etcd"`
	ControlPlane         bool              `json:"controlPlane"`
	Worker               bool              `json:"worker"`
	Created              time.Time         `json:"created"`
	Conditions           []condition       `json:"conditions"`
	UUID                 string            `json:"uuid"`
	Unschedulable        bool              `json:"unschedulable"`
	IPAddress            string            `json:"ipAddress,omitempty"`
	Labels               map[string]string `json:"labels,omitempty"`
	Annotations          map[string]string `json:"annotations,omitempty"`
	CustomConfig         map[string]string `json:"customConfig,omitempty"`
	Links                map[string]string `json:"links"`
}

// condition is a condition of a node or a Machine in Rancher's API.
type condition struct {
	Type               string    `json:"type"`
	Status             string    `json:"status"`
	Message            string    `json:"message,omitempty"`
	Reason             string    `json:"reason,omitempty"`
	LastTransitionTime time.Time `json:"lastTransitionTime,omitzero"`
}

// More states for SetState. What follows a comma does not show in the API.
const (
	// DrainFails keeps the node cordoned, with an error. After an uncordon the next drain fails too, until SetState is called again.
	DrainFails = "cordoned"
	// DrainedAndDown shows as "drained", as it does in Rancher.
	DrainedAndDown = "drained, down"
	// Cordoned is a node that is up and closed to new pods, with no error.
	Cordoned = "cordoned, up"

	unavailable = "unavailable"
)

// NodeGone is what NodeStates gives for a Machine whose Node was deleted.
const NodeGone = "node gone"

func closedToPods(state string) bool {
	return slices.Contains([]string{DrainFails, Cordoned, "draining", "drained", DrainedAndDown}, state)
}

// SetState overrides what the API says of a node, or with an empty state stops doing so.
func (c *Cluster) SetState(name, state string) {
	c.locked(func() {
		c.states[name], c.failingDrains[name], c.changed[name] = state, state == DrainFails, time.Now()
	})
}

// Backdate makes a node's last change lie that long ago: the last call of SetState, or the deletion of its Node.
func (c *Cluster) Backdate(name string, age time.Duration) {
	c.locked(func() { c.changed[name] = time.Now().Add(-age) })
}

// NodeStates returns the state of each node by its name. A Machine that has a name and no node yet is registering.
func (c *Cluster) NodeStates() map[string]string {
	states := map[string]string{}
	c.locked(func() {
		for _, m := range c.machines() {
			if m.NodeRef != "" {
				states[m.NodeRef] = NodeGone
			} else if m.NodeName != "" {
				states[m.NodeName] = "registering"
			}
		}
		for _, n := range c.nodes() {
			states[n.RequestedHostname] = n.State
		}
	})
	return states
}

// nodes is the list in /v3: RKE1's records, or the Nodes of an RKE2 or K3s cluster.
func (c *Cluster) nodes() (nodes []apiNode) {
	if c.disconnected {
		nodes = slices.Clone(c.lastSeen)
	} else if c.answers() {
		nodes = c.currentNodes()
	}
	// An RKE1 record goes at once, and only the applied spec still has the host.
	return slices.DeleteFunc(nodes, func(n apiNode) bool {
		return c.Version == "" && (slices.Contains(c.removing, n.RequestedHostname) || c.stored(n.RequestedHostname) == nil)
	})
}

func (c *Cluster) currentNodes() (nodes []apiNode) {
	joined := map[string]*kubeNode{}
	for _, k := range c.listKubeNodes() {
		if joined[k.name] = k; k.machine != nil {
			n := apiNode{ID: c.nodeID(k.uid), UUID: managementUID(k.uid), RequestedHostname: k.name, Etcd: k.etcd, ControlPlane: k.controlPlane, Worker: k.worker}
			nodes = append(nodes, c.withState(n, k))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.records)) {
		if r := c.stored(name); r != nil {
			nodes = append(nodes, c.withState(apiNode{
				ID: c.tunnelKey(name), UUID: managementUID(c.recordUID(name)), RequestedHostname: name,
				Etcd: r.Etcd, ControlPlane: r.ControlPlane, Worker: r.Worker, CustomConfig: map[string]string{"address": r.CustomConfig.Address},
			}, joined[name]))
		}
	}
	return nodes
}

// nodeID is the id in /v3 of an RKE2 or K3s Node. Unlike an RKE1 record's, it does not follow from the name.
func (c *Cluster) nodeID(uid string) string { return c.ID + ":machine-" + uid[:8] }

// managementUID is the uid of Rancher's record of a Node. It is a different object from the Node, so its uid differs.
func managementUID(nodeUID string) string { return nodeUID[:9] + "0003" + nodeUID[13:] }

// withState adds what Rancher copies from the Node, which is nil until the host has joined.
func (c *Cluster) withState(n apiNode, k *kubeNode) apiNode {
	n.State, n.Created = "registering", c.created
	if k != nil {
		n.NodeName, n.Labels, n.Annotations, n.IPAddress, n.Unschedulable = k.name, k.labels(), k.annotations(), k.internalIP(), c.isUnschedulable(k)
		n.Annotations = merged(c.editsOf(k).annotations, n.Annotations)
		ready := c.readyCondition(k)
		n.Conditions = []condition{{string(ready.Type), string(ready.Status), ready.Message, ready.Reason, ready.LastTransitionTime.Time}}
		switch {
		case k.cordoned || c.editsOf(k).cordoned:
			n.State = "cordoned"
		case k.notReady:
			n.State = unavailable
		default:
			n.State = "active"
		}
	}
	state := c.states[n.RequestedHostname]
	if state != "" {
		n.State, _, _ = strings.Cut(state, ",")
	}
	if state == DrainFails {
		n.Transitioning, n.TransitioningMessage = "error", "cannot delete Pods not managed by a controller: default/lone"
	}
	return n
}

// state returns the cluster's state and its transitioningMessage.
func (c *Cluster) state() (state, message string) {
	nodes := c.nodes()
	switch {
	case !c.deletedAt.IsZero():
		return "removing", ""
	case c.imported:
		return "active", ""
	case c.disconnected:
		return unavailable, "Cluster agent is not connected"
	case len(nodes) == 0 || c.recovering || c.waiting != "",
		slices.ContainsFunc(c.machines(), func(m *Machine) bool { return !m.hasNode() }),
		slices.ContainsFunc(nodes, func(n apiNode) bool { return n.State == "registering" }):
		return "updating", c.waiting
	}
	for _, n := range c.listKubeNodes() {
		if (n.etcd || n.controlPlane) && !c.isReady(n) {
			return "updating", "waiting for node " + n.name + " to be ready"
		}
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
	mux.HandleFunc("POST /v3/nodes/{id}", s.withNode((*Cluster).act))
	mux.HandleFunc("DELETE /v3/nodes/{id}", s.withNode((*Cluster).deleteNode))
	mux.HandleFunc("DELETE "+machinesPath+"/{id}", s.withToken(s.deleteMachine))
}
