package sim

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	machinesPath     = "/v1/cluster.x-k8s.io.machines/" + workspace
	provisioningPath = "/v1/provisioning.cattle.io.clusters"
)

// object is an item of a /v1 list. fields holds the fields by which the list can be filtered.
type object struct {
	name           string
	labels, fields map[string]string
	text           func() string
}

// hasLabels reports whether the object has every label of a selector such as "a=b,c=d".
func (o object) hasLabels(selector string) bool {
	return !slices.ContainsFunc(strings.Split(selector, ","), func(pair string) bool {
		label, value, _ := strings.Cut(pair, "=")
		return o.labels[label] != value
	})
}

func (s *Server) routeV1(mux *http.ServeMux) {
	s.routeObjects(mux, "GET "+machinesPath, func(r *http.Request, clusters []*Cluster) (objects []object) {
		visible := map[*Cluster]bool{}
		for _, c := range clusters {
			visible[c] = true
		}
		for _, m := range s.machines {
			if visible[m.cluster] && m.alive() {
				fields := map[string]string{"spec.clusterName": m.cluster.Name}
				objects = append(objects, object{m.Name, m.labels(), fields, func() string { return m.asJSON(linksFor(r, true)) }})
			}
		}
		return objects
	})
	s.routeObjects(mux, "GET "+provisioningPath, func(_ *http.Request, clusters []*Cluster) (objects []object) {
		for _, c := range clusters {
			objects = append(objects, object{c.Name, nil, map[string]string{"status.clusterName": c.ID}, c.provisioningJSON})
		}
		return objects
	})
	s.routeCluster(mux, "GET "+provisioningPath+"/{workspace}/{name}", func(r *http.Request, c *Cluster) bool {
		return c.Name == r.PathValue("name") && (c.ID == localID) == (r.PathValue("workspace") != workspace)
	}, (*Cluster).provisioningJSON)
}

func (s *Server) routeObjects(mux *http.ServeMux, pattern string, objectsOf func(*http.Request, []*Cluster) []object) {
	mux.HandleFunc(pattern, s.withToken(func(w http.ResponseWriter, r *http.Request) {
		objects := objectsOf(r, s.visible(r))
		slices.SortFunc(objects, func(a, b object) int { return cmp.Compare(a.name, b.name) })
		query, pager := r.URL.Query(), s.pageByChunk
		if s.options.Dialect == V214 && r.URL.Path == machinesPath && strings.HasPrefix(query.Get("filter"), "spec.clusterName") {
			// The SQL cache of 2.14 has that column only for a version of Cluster API that /v1 no longer serves.
			writeError(w, http.StatusUnprocessableEntity, "column is invalid [spec.clusterName]: supplied column is invalid")
			return
		}
		if s.options.Dialect.from212() {
			pager = pageByNumber
		}
		page, count, token := pager(objects, query)
		var items []string
		for _, o := range page {
			items = append(items, o.text())
		}
		next := ""
		if token != "" {
			query.Set("continue", token)
			next = s.URL + r.URL.Path + "?" + query.Encode()
		}
		_, _ = fmt.Fprintf(w, `{"type": "collection", "pagination": {"next": %q}, "continue": %q, "count": %d, "data": [%s]}`,
			next, token, count, strings.Join(items, ","))
	}))
}

// pageByChunk pages as Rancher does up to 2.11. Kubernetes applies labelSelector, limit and continue. Then, except on the
// oldest releases, Rancher applies filter, which matches a substring, and pagesize and page to that one chunk
// (rancher/steve v0.5.16, pkg/stores/partition/store.go).
func (s *Server) pageByChunk(objects []object, query url.Values) (page []object, count int, token string) {
	after, _ := base64.StdEncoding.DecodeString(query.Get("continue"))
	objects = slices.DeleteFunc(objects, func(o object) bool { return !o.hasLabels(query.Get("labelSelector")) || o.name <= string(after) })
	if limit, _ := strconv.Atoi(query.Get("limit")); limit > 0 && limit < len(objects) {
		objects, token = objects[:limit], base64.StdEncoding.EncodeToString([]byte(objects[limit-1].name))
	}
	if s.options.Dialect == V24 || s.options.Dialect == V26 {
		return objects, 0, token
	}
	objects = filtered(objects, query, strings.Contains)
	start, end := pageBounds(len(objects), query)
	return objects[start:end], len(objects), token
}

// pageByNumber pages as Rancher does from 2.12. It ignores labelSelector, limit and continue, and filter matches exactly.
// It still sends a continue token, so a client that follows that token gets the same page for ever
// (rancher/steve v0.6.53, pkg/stores/sqlpartition/listprocessor/processor.go and pkg/sqlcache/informer/listoption_indexer.go).
func pageByNumber(objects []object, query url.Values) (page []object, count int, token string) {
	objects = filtered(objects, query, func(have, want string) bool { return have == want })
	start, end := pageBounds(len(objects), query)
	if end < len(objects) {
		token = strconv.Itoa(end)
	}
	return objects[start:end], len(objects), token
}

func filtered(objects []object, query url.Values, matches func(have, want string) bool) []object {
	field, value, filters := strings.Cut(query.Get("filter"), "=")
	return slices.DeleteFunc(objects, func(o object) bool { return filters && !matches(o.fields[field], value) })
}

func pageBounds(total int, query url.Values) (start, end int) {
	size, _ := strconv.Atoi(query.Get("pagesize"))
	number, _ := strconv.Atoi(query.Get("page"))
	if size <= 0 {
		return 0, total
	}
	start = min(size*(max(number, 1)-1), total)
	return start, min(start+size, total)
}

// plannerMessage is what the planner waits for on this Machine, or nothing.
func (m *Machine) plannerMessage() string {
	if m.etcdFails() {
		return etcdProbeFails
	}
	return m.waiting
}

// state returns the name and the message of the Machine's metadata.state.
func (m *Machine) state() (name, message string) {
	switch message = m.plannerMessage(); {
	case m.deleting && m.hasNode():
		return "deleting", cmp.Or(m.cluster.heldDrains[m.NodeRef], message)
	case m.deleting:
		return "deleting", message
	case m.NodeRef != "" && !m.hasNode():
		return "nodenotfound", fmt.Sprintf("Node %s not found", m.NodeRef)
	case message != "":
		return "reconciling", message
	case m.NodeRef == "":
		return "waitingfornoderef", ""
	}
	return "running", ""
}

// nodeConditions returns what Cluster API notes on a Machine whose Node has been deleted.
func (m *Machine) nodeConditions() []condition {
	if m.NodeRef == "" || m.hasNode() {
		return nil
	}
	gone := condition{Type: "NodeHealthy", Status: "False", Reason: "NodeNotFound", LastTransitionTime: m.cluster.changed[m.NodeRef]}
	if m.cluster.server.options.Dialect == V215 {
		gone.Reason = "NodeDeleted"
	}
	return []condition{gone}
}

func (m *Machine) asJSON(links map[string]string) string {
	deleted := ""
	if m.deleting {
		deleted = time.Now().Format(time.RFC3339)
	}
	reconciled := condition{Type: "Reconciled", Status: "True", Message: m.plannerMessage()}
	if m.checksum == "" {
		reconciled.Message = m.cluster.waiting
	}
	if m.checksum == "" || reconciled.Message != "" {
		reconciled.Status = "Unknown"
	}
	state, message := m.state()
	labels, _ := json.Marshal(m.labels())
	linksJSON, _ := json.Marshal(links)
	conditions, _ := json.Marshal(append(m.nodeConditions(), reconciled))
	return fmt.Sprintf(`{"links": %s, "metadata": {"name": %q, "uid": %q, "deletionTimestamp": %q, "creationTimestamp": %q, "labels": %s,
		"state": {"name": %q, "message": %q, "transitioning": %t}}, "spec": {"clusterName": %q},
		"status": {"nodeRef": {"name": %q}, "conditions": %s}}`,
		linksJSON, m.Name, m.UID, deleted, m.cluster.created.Format(time.RFC3339), labels, state, message, state != "running",
		m.cluster.Name, m.NodeRef, conditions)
}

type registryConfig struct {
	Registry string `json:"system-default-registry,omitempty"`
}

type labelSelector struct {
	MatchLabels map[string]string `json:"matchLabels"`
}

type selectorConfig struct {
	Selector *labelSelector `json:"machineLabelSelector,omitempty"`
	Config   registryConfig `json:"config"`
}

type rkeConfig struct {
	DataDirectories DataDirectories  `json:"dataDirectories"`
	Global          registryConfig   `json:"machineGlobalConfig"`
	Selectors       []selectorConfig `json:"machineSelectorConfig,omitempty"`
}

// provisioningJSON is the cluster's object in provisioning.cattle.io. Only RKE2 and K3s clusters have an rkeConfig.
func (c *Cluster) provisioningJSON() string {
	spec := struct {
		Version string     `json:"kubernetesVersion,omitempty"`
		Config  *rkeConfig `json:"rkeConfig,omitempty"`
	}{Version: c.Version}
	if c.Version != "" {
		spec.Config = &rkeConfig{DataDirectories: c.spec.DataDirectories, Global: registryConfig{c.spec.Registry}}
		for _, s := range c.spec.Selectors {
			selector := selectorConfig{Config: registryConfig{s.Registry}}
			if s.MatchLabels != nil {
				selector.Selector = &labelSelector{s.MatchLabels}
			}
			spec.Config.Selectors = append(spec.Config.Selectors, selector)
		}
	}
	text, _ := json.Marshal(spec)
	state, message := c.state()
	return fmt.Sprintf(`{"metadata": {"name": %q, "state": {"name": %q, "message": %q}}, "spec": %s, "status": {"clusterName": %q}}`,
		c.Name, state, message, text, c.ID)
}
