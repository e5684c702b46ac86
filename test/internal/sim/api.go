package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/nodegate/nodegate/test/internal/stock"
)

// APIToken may do anything.
const APIToken = "token-abcde:simulatedapitoken"

// ReadOnlyToken may only read.
const ReadOnlyToken = "token-fghij:simulatedreadonlytoken"

// withToken checks the token, and runs handle under the lock.
func (s *Server) withToken(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "); {
		case token == APIToken, token == ReadOnlyToken && r.Method == http.MethodGet:
			handle(w, r)
		case token == ReadOnlyToken:
			w.WriteHeader(http.StatusForbidden)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	}
}

// Short, so that most lists take several pages.
const pageSize = 2

func (s *Server) routeList(mux *http.ServeMux, pattern string, itemsOf func(*http.Request, *Cluster) []string) {
	mux.HandleFunc(pattern, s.withToken(func(w http.ResponseWriter, r *http.Request) {
		var items []string
		for _, c := range s.clusters {
			if c.deletedAt.IsZero() {
				items = append(items, itemsOf(r, c)...)
			}
		}
		query, next := r.URL.Query(), ""
		start, _ := strconv.Atoi(query.Get("marker"))
		end := min(start+pageSize, len(items))
		if query.Set("marker", fmt.Sprint(end)); end < len(items) {
			next = s.URL + r.URL.Path + "?" + query.Encode()
		}
		_, _ = fmt.Fprintf(w, `{"data": [%s], "pagination": {"next": %q}}`, strings.Join(items[min(start, end):end], ","), next)
	}))
}

// routeAPI serves the few requests that nodegate makes.
func (s *Server) routeAPI(mux *http.ServeMux) {
	s.routeNodes(mux)
	s.routeList(mux, "/v3/clusters", func(r *http.Request, c *Cluster) []string {
		if !slices.Contains([]string{"", c.Name}, r.FormValue("name")) || !slices.Contains([]string{"", c.ID}, r.FormValue("id")) {
			return nil
		}
		rke := "null"
		if c.Version == "" {
			rke = `{"kubernetesVersion": "v1.28.10-rancher1-1", "network": {"plugin": "flannel"}}`
		}
		return []string{fmt.Sprintf(`{"id": %q, "name": %q, "state": %q, "rancherKubernetesEngineConfig": %s}`, c.ID, c.Name, c.state(), rke)}
	})
	s.routeList(mux, "/v3/clusterregistrationtokens", func(r *http.Request, c *Cluster) []string {
		if r.FormValue("clusterId") != c.ID {
			return nil
		}
		return []string{`{"name": "system", "nodeCommand": "not for people"}`, `{"name": "unready"}`, fmt.Sprintf(`{"name": "default-token", "nodeCommand": %q}`, c.Command(""))}
	})
	s.routeList(mux, "/v1/provisioning.cattle.io.clusters", func(_ *http.Request, c *Cluster) []string {
		return []string{fmt.Sprintf(`{"spec": {"kubernetesVersion": %q}, "status": {"clusterName": %q}}`, c.Version, c.ID)}
	})
	mux.HandleFunc("/v3/settings/server-version", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]string{"value": cmp.Or(s.options.Release, "v"+string(s.options.Dialect)+".5")})
	})
	mux.HandleFunc("/v3/settings/system-default-registry", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]string{"value": s.options.DefaultRegistry})
	})
	mux.HandleFunc("/v3/rkek8ssystemimages/cattle-global-data:v1.28.10-rancher1-1", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]map[string]string{"systemImages": {
			"kubernetes": stock.KubeletImage, "etcd": stock.EtcdImage, "flannel": "rancher/flannel:1", "calicoNode": "rancher/calico-node:1", "ingress": "rancher/ingress:1",
		}})
	})
}
