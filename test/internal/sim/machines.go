package sim

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/nodegate/nodegate/test/internal/stock"
)

// Machine is a host of an RKE2 or K3s cluster. The first request for a cattle-id decides all of it.
type Machine struct {
	Name, ID, NodeName, Address, Labels, Taints string
	Etcd, ControlPlane, Worker                  bool
	// Token is that of the account which may read and update the plan Secret.
	Token string

	cluster *Cluster
	created time.Time
	data    map[string][]byte
	// starting and member follow its etcd member, and up all of its probes.
	starting, member, up bool
}

// NewDistribution creates an RKE2 or K3s cluster, by its Kubernetes version, and starts its planner.
func (s *Server) NewDistribution(name, version string) *Cluster {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.addCluster("c-m-" + s.randomText(8))
	c.Name, c.Version = name, version
	go c.plan(s.ctx)
	return c
}

func (c *Cluster) installCommand(variables string) string {
	return fmt.Sprintf("%[1]s curl -fL %[2]s/system-agent-install.sh | sudo %[1]s sh -s - --server %[2]s --label 'cattle.io/os=linux' --token %[3]s --ca-checksum %[4]s",
		variables, c.server.URL, c.Token, c.server.Checksum())
}

// Machines returns the cluster's Machines, oldest first.
func (c *Cluster) Machines() (machines []Machine) {
	c.locked(func() {
		for _, m := range c.machines() {
			machines = append(machines, *m)
		}
	})
	return machines
}

func (c *Cluster) machines() (machines []*Machine) {
	for _, m := range c.server.machines {
		if m.cluster == c && c.deletedAt.IsZero() {
			machines = append(machines, m)
		}
	}
	return machines
}

// DeleteMachine deletes the Machines of a node name, with their plans and accounts.
func (c *Cluster) DeleteMachine(nodeName string) {
	c.locked(func() {
		for _, m := range c.machines() {
			if m.NodeName == nodeName {
				m.cluster = nil
			}
		}
	})
}

// MachineName is the name that a cattle-id gets.
func MachineName(id string) string { return fmt.Sprintf("custom-%x", sha256.Sum256([]byte(id)))[:19] }

func (m *Machine) alive() bool { return m.cluster != nil && m.cluster.deletedAt.IsZero() }

func (s *Server) routeMachines(mux *http.ServeMux) {
	mux.HandleFunc("/cacerts", s.serveCA)
	mux.HandleFunc("/system-agent-install.sh", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, "#!/usr/bin/env sh\nexport STRICT_VERIFY='%t'\nCATTLE_SERVER=\"%s\"\n%s", s.options.Strict, s.URL, s.options.Installer)
	})
	mux.HandleFunc("/v3/connect/agent", s.serveAgent)
	mux.HandleFunc("/api/v1/namespaces/fleet-default/secrets/{name}", s.servePlan)
}

func (s *Server) serveCA(w http.ResponseWriter, r *http.Request) {
	body, nonce := s.CA+"\n", r.Header.Get("X-Cattle-Nonce")
	s.mu.Lock()
	defer s.mu.Unlock()
	for token, c := range s.tokens {
		digest := sha256.Sum256([]byte(token))
		if r.Header.Get("Authorization") == "Bearer "+base64.StdEncoding.EncodeToString(digest[:]) && c.deletedAt.IsZero() {
			mac := hmac.New(sha512.New, []byte(token))
			mac.Write([]byte(nonce + "\x00" + body + "\x00"))
			w.Header().Set("X-Cattle-Hash", base64.StdEncoding.EncodeToString(mac.Sum(nil)))
		}
	}
	if nonce != "" && w.Header().Get("X-Cattle-Hash") == "" && s.options.Dialect != V215 {
		// The real handler indexes an empty list.
		panic(http.ErrAbortHandler)
	}
	_, _ = io.WriteString(w, body)
}

func (s *Server) serveAgent(w http.ResponseWriter, r *http.Request) {
	id := r.Header.Get("X-Cattle-Id")
	c, err := s.clusterOf(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	switch {
	case id == "" || err != nil && s.options.Dialect == V26:
		w.WriteHeader(http.StatusUnauthorized)
		return
	case err != nil:
		http.Error(w, "machine not found by request", http.StatusInternalServerError)
		return
	}
	name := MachineName(id)
	if c.Version == "" {
		http.Error(w, "timeout waiting for "+c.ID+"/"+name+" to be ready", http.StatusInternalServerError)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// By name in the workspace, whichever cluster the token is for.
	m := s.findMachine(name)
	if m == nil {
		h := r.Header.Get
		m = &Machine{
			Name: name, ID: id, NodeName: h("X-Cattle-Node-Name"), Address: h("X-Cattle-Address"), Labels: h("X-Cattle-Labels"), Taints: h("X-Cattle-Taints"),
			Etcd: h("X-Cattle-Role-Etcd") == "true", ControlPlane: h("X-Cattle-Role-Control-Plane") == "true", Worker: h("X-Cattle-Role-Worker") == "true",
			Token: "plan-" + s.randomText(40), cluster: c, created: time.Now(), data: map[string][]byte{},
		}
		s.machines = append(s.machines, m)
	}
	// The new Machine is not in the cache yet.
	if time.Since(m.created) < s.options.CacheLag {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	_, _ = io.WriteString(w, stock.ConnectionFile(s.URL, s.CA, m.Token, "fleet-default", name+"-machine-plan"))
}

func (s *Server) findMachine(name string) *Machine {
	for _, m := range s.machines {
		if m.Name == name && m.alive() {
			return m
		}
	}
	return nil
}

func (s *Server) servePlan(w http.ResponseWriter, r *http.Request) {
	var update stock.Secret
	decoded := json.NewDecoder(r.Body).Decode(&update) == nil
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.findMachine(strings.TrimSuffix(r.PathValue("name"), "-machine-plan"))
	if m == nil || r.Header.Get("Authorization") != "Bearer "+m.Token {
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = io.WriteString(w, `{"kind": "Status", "message": "Unauthorized", "code": 401}`)
		return
	}
	if r.Method == http.MethodPut && decoded {
		for key, value := range update.Data {
			if key != "plan" {
				m.data[key] = value
			}
		}
		m.cluster.stats.Writes++
	}
	secret := stock.Secret{Kind: "Secret", Data: m.data}
	secret.Metadata.Labels = map[string]string{
		"rke.cattle.io/cluster-name": m.cluster.Name, "rke.cattle.io/machine-id": m.ID, "rke.cattle.io/node-name": m.NodeName,
	}
	_ = json.NewEncoder(w).Encode(secret)
}
