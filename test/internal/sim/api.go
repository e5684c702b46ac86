package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodegate/nodegate/test/internal/stock"
)

// The API tokens that the server knows.
const (
	// APIToken is an administrator's.
	APIToken = "token-abcde:simulatedapitoken"
	// ExtToken is an administrator's, in the form that ext.cattle.io hands out.
	ExtToken = "ext/token-uvwxy:simulatedexttoken"
	// ReadOnlyToken is that of a Cluster Member of every cluster. It changes nothing, and sees no registration token.
	ReadOnlyToken = "token-fghij:simulatedreadonlytoken"
	// StrangerToken is that of a user with no rights in any cluster. Every list that it gets is empty, with status 200.
	StrangerToken = "token-klmno:simulatedstrangertoken"
	// ScopedToken is an administrator's, scoped to one cluster. Rancher's own API answers it with 401.
	ScopedToken = "token-pqrst:simulatedscopedtoken"
)

// tokenOf returns a request's API token. It gives ExtToken as APIToken, since both are the same user's.
func tokenOf(r *http.Request) string {
	if token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "); token != ExtToken {
		return token
	}
	return APIToken
}

// writeError answers with an error as Rancher's API words it.
func writeError(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, `{"type":"error","status":"%d","code":%q,"message":%q}`,
		status, strings.ReplaceAll(http.StatusText(status), " ", ""), message)
}

// withToken checks the token, and runs handle under the lock.
func (s *Server) withToken(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch token := tokenOf(r); {
		case !slices.Contains([]string{APIToken, ReadOnlyToken, StrangerToken}, token):
			writeError(w, http.StatusUnauthorized, "Unauthorized 401: must authenticate")
		case token != APIToken && r.Method != http.MethodGet:
			writeError(w, http.StatusForbidden, "the user may not do this")
		default:
			handle(w, r)
		}
	}
}

// linksFor returns an object's links. Rancher gives only those that the request's user may follow.
func linksFor(r *http.Request, removable bool) map[string]string {
	links := map[string]string{"self": r.URL.Path}
	if tokenOf(r) == APIToken {
		links["update"] = r.URL.Path
	}
	if tokenOf(r) == APIToken && removable {
		links["remove"] = r.URL.Path
	}
	return links
}

// visible returns the clusters that a request's user may see.
func (s *Server) visible(r *http.Request) []*Cluster {
	return slices.DeleteFunc(slices.Clone(s.clusters), func(c *Cluster) bool {
		return !c.answers() || tokenOf(r) == StrangerToken || c.ID == localID && tokenOf(r) != APIToken
	})
}

// routeCluster serves one object of a cluster. Only an administrator is told that an object does not exist.
func (s *Server) routeCluster(mux *http.ServeMux, pattern string, is func(*http.Request, *Cluster) bool, text func(*Cluster) string) {
	mux.HandleFunc(pattern, s.withToken(func(w http.ResponseWriter, r *http.Request) {
		clusters := s.visible(r)
		switch i := slices.IndexFunc(clusters, func(c *Cluster) bool { return is(r, c) }); {
		case i >= 0:
			_, _ = io.WriteString(w, text(clusters[i]))
		case tokenOf(r) == APIToken:
			writeError(w, http.StatusNotFound, "not found")
		default:
			writeError(w, http.StatusForbidden, "the user may not get this")
		}
	}))
}

// shortPage is the usual size of a page. It is short, so that most lists take several pages.
const shortPage = 2

// pageSize returns how many items the page for a request has.
func (s *Server) pageSize(query url.Values) int {
	if limit, _ := strconv.Atoi(query.Get("limit")); limit > 0 && (s.options.WholePages || limit < shortPage) {
		return limit
	}
	return shortPage
}

func idOf(item string) string {
	var object struct{ ID string }
	_ = json.Unmarshal([]byte(item), &object)
	return object.ID
}

// routeList serves a list of /v3. The marker is the id of a page's first item, and an unknown one starts the list again.
func (s *Server) routeList(mux *http.ServeMux, pattern string, itemsOf func(*http.Request, *Cluster) []string) {
	mux.HandleFunc(pattern, s.withToken(func(w http.ResponseWriter, r *http.Request) {
		var items []string
		for _, c := range s.visible(r) {
			items = append(items, itemsOf(r, c)...)
		}
		query, next := r.URL.Query(), ""
		start := max(0, slices.IndexFunc(items, func(item string) bool { return idOf(item) == query.Get("marker") }))
		end := min(start+s.pageSize(query), len(items))
		if end < len(items) {
			query.Set("marker", idOf(items[end]))
			next = s.URL + r.URL.Path + "?" + query.Encode()
		}
		_, _ = fmt.Fprintf(w, `{"type": "collection", "data": [%s], "pagination": {"next": %q}}`,
			strings.Join(items[start:end], ","), next)
	}))
}

// localID is the id and the name of the cluster that Rancher itself runs on.
const localID = "local"

func (c *Cluster) asJSON() string {
	rke, space := "null", workspace
	if c.Version == "" && !c.imported {
		rke = `{"kubernetesVersion": "v1.28.10-rancher1-1", "network": {"plugin": "flannel"}}`
	}
	if c.ID == localID {
		space = "fleet-local"
	}
	state, message := c.state()
	connected := "False"
	if c.connected() || c.imported {
		connected = "True"
	}
	return fmt.Sprintf(`{"type": "cluster", "id": %q, "name": %q, "created": %q, "state": %q, "transitioningMessage": %q,
		"fleetWorkspaceName": %q, "rancherKubernetesEngineConfig": %s, "appliedSpec": %s,
		"conditions": [{"type": "Connected", "status": %q}]}`,
		c.ID, c.Name, c.created.Format(time.RFC3339), state, message, space, rke, c.appliedSpec(), connected)
}

func (c *Cluster) tokenJSON() string {
	return fmt.Sprintf(`{"id": "%s:default-token", "name": "default-token", "nodeCommand": %q}`, c.ID, c.Command(""))
}

// routeAPI serves the few requests that nodegate makes.
func (s *Server) routeAPI(mux *http.ServeMux) {
	s.routeNodes(mux)
	s.routeV1(mux)
	s.routeCreation(mux)
	s.routeList(mux, "/v3/clusters", func(r *http.Request, c *Cluster) []string {
		if cmp.Or(r.FormValue("name"), c.Name) != c.Name || cmp.Or(r.FormValue("id"), c.ID) != c.ID {
			return nil
		}
		return []string{c.asJSON()}
	})
	hasID := func(r *http.Request, c *Cluster) bool { return c.ID == r.PathValue("id") }
	s.routeCluster(mux, "GET /v3/clusters/{id}", hasID, (*Cluster).asJSON)
	s.routeList(mux, "/v3/clusterregistrationtokens", func(r *http.Request, c *Cluster) []string {
		if r.FormValue("clusterId") != c.ID || tokenOf(r) != APIToken {
			return nil
		}
		return []string{
			fmt.Sprintf(`{"id": "%s:system", "name": "system", "nodeCommand": "not for people"}`, c.ID),
			fmt.Sprintf(`{"id": "%s:unready", "name": "unready"}`, c.ID),
			c.tokenJSON(),
		}
	})
	s.routeCluster(mux, "GET /v3/clusterregistrationtokens/{id}", func(r *http.Request, c *Cluster) bool {
		return r.PathValue("id") == c.ID+":default-token" && tokenOf(r) == APIToken
	}, (*Cluster).tokenJSON)
	mux.HandleFunc("/v3/settings/server-version", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]string{"value": cmp.Or(s.options.Release, "v"+string(s.options.Dialect)+".5")})
	})
	mux.HandleFunc("/v3/settings/system-default-registry", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]string{"value": s.options.DefaultRegistry})
	})
	mux.HandleFunc("/v3/rkek8ssystemimages/cattle-global-data:v1.28.10-rancher1-1", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]map[string]string{"systemImages": {
			"kubernetes": stock.KubeletImage, "etcd": stock.EtcdImage,
			"flannel": "rancher/flannel:1", "calicoNode": "rancher/calico-node:1", "ingress": "rancher/ingress:1",
		}})
	})
}
