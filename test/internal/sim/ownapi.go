package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"
)

// serveOwnAPIs stands in for each cluster's own API server, as its kubelets reach it. It has a port of its own, because
// a cluster runs on while Rancher is stopped.
func (s *Server) serveOwnAPIs(host string) error {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		return err
	}
	s.ownURL = "http://" + listener.Addr().String()
	routes := http.NewServeMux()
	routes.HandleFunc("GET /{cluster}/api/v1/nodes/{name}", s.serveOwnNode)
	server := &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
	context.AfterFunc(s.ctx, func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
	return nil
}

func (c *Cluster) ownAPI() string { return c.server.ownURL + "/" + c.ID }

// serveOwnNode answers for a Node. A deleted cluster has none, since Rancher removes its nodes with it.
func (s *Server) serveOwnNode(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.clusters, func(c *Cluster) bool { return c.ID == r.PathValue("cluster") && c.answers() })
	if i >= 0 {
		if n := s.clusters[i].findKubeNode(r.PathValue("name")); n != nil {
			_ = json.NewEncoder(w).Encode(s.clusters[i].nodeObject(n))
			return
		}
	}
	writeStatus(w, http.StatusNotFound, fmt.Sprintf("nodes %q not found", r.PathValue("name")))
}
