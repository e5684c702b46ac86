package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// clusterHandler answers a request to a downstream cluster, under the server's lock.
type clusterHandler func(*Cluster, http.ResponseWriter, *http.Request)

// routeDownstream serves each cluster's Kubernetes API, which Rancher reaches through the cluster agent.
func (s *Server) routeDownstream(mux *http.ServeMux) {
	const leases = "/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
	for pattern, handle := range map[string]clusterHandler{
		"GET /api/v1/nodes":             (*Cluster).serveNodes,
		"GET /api/v1/nodes/{name}":      (*Cluster).serveNode,
		"PATCH /api/v1/nodes/{name}":    (*Cluster).serveNodePatch,
		"DELETE /api/v1/nodes/{name}":   (*Cluster).serveNodeDeletion,
		"GET /api/v1/componentstatuses": (*Cluster).serveComponentStatuses,
		"POST " + leases:                (*Cluster).createLease,
		"PUT " + leases + "/{name}":     (*Cluster).updateLease,
		" /":                            (*Cluster).serveStored,
	} {
		method, path, _ := strings.Cut(pattern, " ")
		mux.HandleFunc(strings.TrimSpace(method+" /k8s/clusters/{id}"+path), s.withDownstream(handle))
	}
}

// withDownstream checks the token and that the cluster can be reached, and then runs handle or asks the real API server.
func (s *Server) withDownstream(handle clusterHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		c := s.admitDownstream(w, r)
		if c != nil && c.apiServer != nil {
			s.mu.Unlock()
			c.passOn(w, r)
			return
		}
		defer s.mu.Unlock()
		if c != nil {
			handle(c, w, r)
		}
	}
}

// admitDownstream returns the cluster that a request is for. If the request may not reach it, it answers and returns nil.
func (s *Server) admitDownstream(w http.ResponseWriter, r *http.Request) *Cluster {
	id, token := r.PathValue("id"), tokenOf(r)
	i := slices.IndexFunc(s.clusters, func(c *Cluster) bool { return c.ID == id && c.ID != localID && c.answers() })
	switch {
	case !slices.Contains([]string{APIToken, ScopedToken, ReadOnlyToken, StrangerToken}, token):
		writeStatus(w, http.StatusUnauthorized, "Unauthorized")
	case token == StrangerToken || token == ReadOnlyToken && r.Method != http.MethodGet:
		writeStatus(w, http.StatusForbidden, fmt.Sprintf("forbidden: the user cannot %s %s", r.Method, downstreamPath(r)))
	case i < 0:
		writeStatus(w, http.StatusNotFound, fmt.Sprintf("clusters.management.cattle.io %q not found", id))
	case !s.clusters[i].connected():
		writeStatus(w, http.StatusServiceUnavailable, "cluster agent disconnected")
	case s.clusters[i].etcd != nil && !s.clusters[i].etcd.HasQuorum():
		writeStatus(w, http.StatusServiceUnavailable, "etcdserver: no leader")
	default:
		return s.clusters[i]
	}
	return nil
}

// connected reports whether Rancher has a way into the cluster.
func (c *Cluster) connected() bool { return !c.disconnected && (c.provisioned || !c.serving.IsZero()) }

// downstreamPath is the request's path as the cluster's own API server sees it.
func downstreamPath(r *http.Request) string {
	return strings.TrimPrefix(r.URL.Path, "/k8s/clusters/"+r.PathValue("id"))
}

func writeObject[T any](w http.ResponseWriter, status int, object T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(object)
}

// kubeList is a list of any kind of Kubernetes object.
type kubeList[T any] struct {
	metav1.TypeMeta
	Metadata metav1.ListMeta `json:"metadata"`
	Items    []T             `json:"items"`
}

// listed is an item of a list, with what selects it. key orders the list.
type listed[T any] struct {
	key    string
	labels map[string]string
	object T
}

// writeList answers with the items that the label selector picks, a page at a time. The items must be in the order of their keys.
func writeList[T any](c *Cluster, w http.ResponseWriter, r *http.Request, kind metav1.TypeMeta, items []listed[T]) {
	query := r.URL.Query()
	selector, err := labels.Parse(query.Get("labelSelector"))
	if err != nil {
		writeStatus(w, http.StatusBadRequest, err.Error())
		return
	}
	if query.Has("watch") {
		writeStatus(w, http.StatusMethodNotAllowed, "the simulator serves no watch")
		return
	}
	items = slices.DeleteFunc(items, func(item listed[T]) bool {
		return item.key <= query.Get("continue") || !selector.Matches(labels.Set(item.labels))
	})
	list := kubeList[T]{TypeMeta: kind, Metadata: metav1.ListMeta{ResourceVersion: strconv.Itoa(c.objectVersion)}, Items: []T{}}
	// A server may return fewer items than the limit. These pages are short, so that a client which does not follow them shows.
	if size := c.server.pageSize(query); query.Has("limit") && size < len(items) {
		items = items[:size]
		list.Metadata.Continue = items[len(items)-1].key
	}
	for _, item := range items {
		list.Items = append(list.Items, item.object)
	}
	writeObject(w, http.StatusOK, list)
}

func (c *Cluster) serveNodes(w http.ResponseWriter, r *http.Request) {
	var items []listed[corev1.Node]
	for _, n := range c.listKubeNodes() {
		items = append(items, listed[corev1.Node]{n.name, n.labels(), c.nodeObject(n)})
	}
	writeList(c, w, r, metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}, items)
}

// requestedNode returns the Node that the path names. If there is none, it answers and returns nil.
func (c *Cluster) requestedNode(w http.ResponseWriter, r *http.Request) *kubeNode {
	n := c.findKubeNode(r.PathValue("name"))
	if n == nil {
		writeNotFound(w, "nodes", r.PathValue("name"))
	}
	return n
}

func (c *Cluster) serveNode(w http.ResponseWriter, r *http.Request) {
	if n := c.requestedNode(w, r); n != nil {
		writeObject(w, http.StatusOK, c.nodeObject(n))
	}
}

func (c *Cluster) serveNodeDeletion(w http.ResponseWriter, r *http.Request) {
	n := c.requestedNode(w, r)
	if n == nil {
		return
	}
	// The body is optional.
	var options metav1.DeleteOptions
	_ = json.NewDecoder(r.Body).Decode(&options)
	if p := options.Preconditions; p != nil && p.UID != nil && string(*p.UID) != n.uid {
		writeStatus(w, http.StatusConflict, fmt.Sprintf("Precondition failed: UID in precondition: %s, UID in object meta: %s", *p.UID, n.uid))
		return
	}
	c.stats.Changes = append(c.stats.Changes, "DELETE Node "+n.name)
	writeObject(w, http.StatusOK, c.nodeObject(n))
	c.deleteKubeNode(n)
}

// serveComponentStatuses gives the API server's own view of etcd. RKE1 points it at every member. RKE2 and K3s point it
// at one address, so there the list says nothing about the other members.
func (c *Cluster) serveComponentStatuses(w http.ResponseWriter, r *http.Request) {
	var items []listed[corev1.ComponentStatus]
	add := func(name, failure string) {
		condition := corev1.ComponentCondition{Type: corev1.ComponentHealthy, Status: corev1.ConditionTrue, Message: "ok"}
		if failure != "" {
			condition.Status, condition.Message = corev1.ConditionFalse, failure
		}
		status := corev1.ComponentStatus{ObjectMeta: metav1.ObjectMeta{Name: name}, Conditions: []corev1.ComponentCondition{condition}}
		items = append(items, listed[corev1.ComponentStatus]{key: name, object: status})
	}
	add("controller-manager", "")
	if c.Version != "" {
		add("etcd-0", "")
	}
	members := slices.DeleteFunc(c.listKubeNodes(), func(n *kubeNode) bool { return !n.etcd || n.machine != nil })
	for i, n := range members {
		failure := ""
		if !c.memberIsHealthy(n) {
			failure = fmt.Sprintf(`Get "https://%[1]s:2379/health": dial tcp %[1]s:2379: connect: connection refused`, cmp.Or(n.internalIP(), n.name))
		}
		add(fmt.Sprint("etcd-", i), failure)
	}
	add("scheduler", "")
	// The real list is made on request, and has no pages.
	r.URL.RawQuery = ""
	writeList(c, w, r, metav1.TypeMeta{APIVersion: "v1", Kind: "ComponentStatusList"}, items)
}
