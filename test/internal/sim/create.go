package sim

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"time"
)

// routeCreation lets a client make and delete RKE2 and K3s clusters, so that the tests which are meant for a real server
// can also run against the simulator. Nothing is invented for such a cluster: its hosts run their own probes.
func (s *Server) routeCreation(mux *http.ServeMux) {
	mux.HandleFunc("/v3/settings/rke2-default-version", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"value": "1.32.5+rke2r1"}`)
	})
	mux.HandleFunc("POST "+provisioningPath, s.withToken(func(w http.ResponseWriter, r *http.Request) {
		var object struct {
			Metadata struct{ Name string }
			Spec     struct{ KubernetesVersion string }
		}
		if err := json.NewDecoder(r.Body).Decode(&object); err != nil {
			writeError(w, http.StatusUnprocessableEntity, err.Error())
			return
		}
		c := s.addDistribution(object.Metadata.Name, object.Spec.KubernetesVersion)
		c.spec.RealProbes, c.created = true, time.Now()
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, c.provisioningJSON())
	}))
	mux.HandleFunc("DELETE "+provisioningPath+"/"+workspace+"/{name}", s.withToken(func(w http.ResponseWriter, r *http.Request) {
		i := slices.IndexFunc(s.clusters, func(c *Cluster) bool { return c.Name == r.PathValue("name") && c.deletedAt.IsZero() })
		if i < 0 {
			writeError(w, http.StatusNotFound, "not found")
			return
		}
		s.clusters[i].deletedAt = time.Now()
	}))
}
