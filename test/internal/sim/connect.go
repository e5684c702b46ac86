package sim

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/nodegate/nodegate/test/internal/stock"
)

// ParamsOf decodes a request's node, which is nil if it has none.
func ParamsOf(r *http.Request) *stock.Node {
	var params stock.Params
	raw, _ := base64.StdEncoding.DecodeString(r.Header.Get("X-API-Tunnel-Params"))
	if json.Unmarshal(raw, &params) != nil {
		return nil
	}
	return params.Node
}

func (s *Server) resource(name string) string {
	if s.options.Dialect == V24 {
		return name + ".management.cattle.io"
	}
	return name + "s.management.cattle.io"
}

func (s *Server) clusterOf(token string) (*Cluster, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.tokens[token]
	switch {
	case c != nil && c.answers():
		return c, nil
	case c != nil && time.Since(c.deletedAt) < 2*s.options.Linger:
		// The token outlives its cluster for a while.
		return nil, fmt.Errorf("%s %q not found", s.resource("cluster"), c.ID)
	}
	return nil, errors.New("cluster not found")
}

// authorize is what all three paths go through. It returns no cluster and no error if there is no token.
func (s *Server) authorize(r *http.Request) (*Cluster, *Record, error) {
	token := r.Header.Get("X-API-Tunnel-Token")
	if token == "" {
		return nil, nil, nil
	}
	c, err := s.clusterOf(token)
	if err != nil {
		return nil, nil, err
	}
	node := ParamsOf(r)
	if node == nil {
		return nil, nil, errors.New("missing node or cluster registration info")
	}
	if node.RequestedHostname == "" {
		return nil, nil, errors.New("invalid input, hostname empty")
	}
	register := strings.HasSuffix(r.URL.Path, "/register")
	record, err := c.admit(node, register)
	if err != nil && register {
		c.locked(func() { c.stats.Refused++ })
	}
	if errors.Is(err, errModified) && r.URL.Path == "/v3/connect" {
		c.locked(func() { c.stats.LostByAgents++ })
	}
	return c, record, err
}

func (c *Cluster) admit(node *stock.Node, register bool) (record *Record, err error) {
	name := node.RequestedHostname
	c.locked(func() { record = c.cached(name) })
	if record == nil && !register {
		return nil, fmt.Errorf("%s \"%s/%s\" not found", c.server.resource("node"), c.ID, recordName(name))
	}
	if record == nil {
		if record, err = c.create(*node); err != nil {
			return nil, err
		}
		defer func() { go c.control(name) }()
	}
	next := *record
	if register {
		next.Etcd, next.ControlPlane, next.Worker = node.Etcd, node.ControlPlane, node.Worker
	}
	if node.DockerInfo != nil && (next.DockerInfo == nil || next.DockerInfo.ID != node.DockerInfo.ID) {
		next.DockerInfo = node.DockerInfo
	}
	if next.Etcd == record.Etcd && next.ControlPlane == record.ControlPlane && next.Worker == record.Worker && next.DockerInfo == record.DockerInfo {
		return record, nil
	}
	return c.update(&next)
}

func (c *Cluster) create(node stock.Node) (record *Record, err error) {
	if node.CustomConfig.Address == "" {
		return nil, errors.New("invalid input, address empty")
	}
	name := node.RequestedHostname
	node.DockerInfo = nil
	c.awaitWrite()
	c.locked(func() {
		if c.stored(name) != nil {
			err = fmt.Errorf("nodes.management.cattle.io %q already exists", recordName(name))
			return
		}
		record = c.write(name, &Record{Node: node})
		c.stats.Writes++
		// The node controller. Its first write is drawn, not raced, so that the odds do not depend on this machine's load.
		if c.server.random.Float64() < controllerWins {
			c.write(name, record)
		}
	})
	return record, err
}

// control is the rest of the node controller's work on a new record.
func (c *Cluster) control(name string) {
	for range 2 {
		c.awaitWrite()
		c.locked(func() {
			if r := c.stored(name); r != nil {
				c.write(name, r)
			}
		})
	}
}

var errModified = errors.New("the object has been modified; please apply your changes to the latest version and try again")

func (c *Cluster) update(next *Record) (record *Record, err error) {
	name := next.RequestedHostname
	c.awaitWrite()
	c.locked(func() {
		switch current := c.stored(name); {
		case current == nil:
			err = fmt.Errorf("nodes.management.cattle.io %q not found", recordName(name))
		case current.Version != next.Version:
			c.stats.Lost++
			err = fmt.Errorf("Operation cannot be fulfilled on nodes.management.cattle.io %q: %w", //nolint:staticcheck // the API server's wording
				recordName(name), errModified)
		default:
			record = c.write(name, next)
			c.stats.Writes++
		}
	})
	return record, err
}

func (s *Server) authorizeTunnel(r *http.Request) (key string, authorized bool, err error) {
	c, record, err := s.authorize(r)
	if err != nil && c != nil && r.Header.Get("Upgrade") == "" {
		// Rancher also finds an RKE2 or K3s node by its name. The request then fails to upgrade, with the node's id in the error.
		if id := c.runningNodeID(ParamsOf(r).RequestedHostname); id != "" {
			return id, true, nil
		}
	}
	if err != nil || c == nil {
		return "", false, err
	}
	return c.tunnelKey(record.RequestedHostname), true, nil
}

func (s *Server) refuse(w http.ResponseWriter, _ *http.Request, status int, err error) {
	if s.options.Dialect != V24 {
		w.WriteHeader(status)
	}
	_, _ = io.WriteString(w, err.Error())
}

// runningNodeID returns the id in /v3 of the RKE2 or K3s Node of that name, or nothing. A host that has applied its plan
// counts before it has come up, since its kubelet registers first.
func (c *Cluster) runningNodeID(name string) (id string) {
	c.locked(func() {
		if n := c.kubeNodes[name]; n != nil {
			id = c.nodeID(n.uid)
		}
		for _, m := range c.machines() {
			if id == "" && m.NodeName == name && m.NodeRef == "" && !m.neverReady && m.applied() {
				id = c.nodeID(m.UID)
			}
		}
	})
	return id
}

// PlanSecret is in every worker's plan, and must never be seen anywhere else.
const PlanSecret = "the-private-key-of-the-node"

func (s *Server) serveConfig(w http.ResponseWriter, r *http.Request) {
	c, record, err := s.authorize(r)
	if err != nil && c != nil && c.runningNodeID(ParamsOf(r).RequestedHostname) != "" {
		// Rancher finds the node by its name, and has no RKE1 plan for it.
		w.WriteHeader(http.StatusNotFound)
		return
	}
	if err != nil {
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = io.WriteString(w, err.Error())
		return
	}
	if c == nil {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	var provisioned, paused bool
	c.locked(func() { provisioned, paused = c.provisioned, c.paused })
	workerOnly := !record.Etcd && !record.ControlPlane
	if !provisioned && (workerOnly || s.options.Dialect != V24) {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	var plan stock.Plan
	if provisioned && !paused && record.DockerInfo != nil {
		plan.Processes = map[string]stock.Container{"share-mnt": c.shareMnt(record)}
		if workerOnly {
			plan.Certs, plan.Processes["kubelet"] = PlanSecret, c.kubelet(record)
		}
	}
	_ = json.NewEncoder(w).Encode(plan)
}
