package sim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/nodegate/nodegate/test/internal/stock"
)

// APIToken is the one token that the API takes.
const APIToken = "token-abcde:simulatedapitoken"

// routeAPI serves the few reads that nodegate makes, one item to a page.
func (s *Server) routeAPI(mux *http.ServeMux) {
	route := func(pattern string, item func(*http.Request, *Cluster) string) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer "+APIToken {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			var items []string
			for _, c := range s.clusters {
				if text := item(r, c); text != "" && c.deletedAt.IsZero() {
					items = append(items, text)
				}
			}
			query, next := r.URL.Query(), ""
			marker, _ := strconv.Atoi(query.Get("marker"))
			if query.Set("marker", fmt.Sprint(marker+1)); marker+1 < len(items) {
				next = s.URL + r.URL.Path + "?" + query.Encode()
			}
			_, _ = fmt.Fprintf(w, `{"data": [%s], "pagination": {"next": %q}}`, strings.Join(items[min(marker, len(items)):min(marker+1, len(items))], ""), next)
		})
	}
	route("/v3/clusters", func(r *http.Request, c *Cluster) string {
		switch {
		case !slices.Contains([]string{"", c.Name}, r.FormValue("name")) || !slices.Contains([]string{"", c.ID}, r.FormValue("id")):
			return ""
		case c.Version != "":
			return fmt.Sprintf(`{"id": %q, "name": %q}`, c.ID, c.Name)
		}
		return fmt.Sprintf(`{"id": %q, "name": %q, "rancherKubernetesEngineConfig": {"kubernetesVersion": "v1.28.10-rancher1-1", "network": {"plugin": "flannel"}}}`, c.ID, c.Name)
	})
	route("/v3/clusterregistrationtokens", func(r *http.Request, c *Cluster) string {
		if r.FormValue("clusterId") != c.ID {
			return ""
		}
		return fmt.Sprintf(`{"name": "system", "nodeCommand": "not for people"}, {"name": "default-token", "nodeCommand": %q}`, c.Command(""))
	})
	route("/v1/provisioning.cattle.io.clusters", func(_ *http.Request, c *Cluster) string {
		return fmt.Sprintf(`{"spec": {"kubernetesVersion": %q}, "status": {"clusterName": %q}}`, c.Version, c.ID)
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
