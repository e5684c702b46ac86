package sim

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/stock"
)

// routeMachines serves what the host of an RKE2 or K3s cluster asks for with a registration token or its plan's account.
func (s *Server) routeMachines(mux *http.ServeMux) {
	mux.HandleFunc("/cacerts", s.serveCA)
	mux.HandleFunc("/system-agent-install.sh", s.serveInstaller)
	mux.HandleFunc("/v3/connect/agent", s.withMachine(func(w http.ResponseWriter, m *Machine) {
		_, _ = io.WriteString(w, stock.ConnectionFile(s.URL, s.CA, m.Token, workspace, m.Name+"-machine-plan"))
	}))
	mux.HandleFunc("/v3/connect/cluster-info", s.withMachine(func(w http.ResponseWriter, m *Machine) {
		_, _ = fmt.Fprintf(w, `{"kubernetesversion":%q}`, m.cluster.Version)
	}))
	mux.HandleFunc("/v3/connect/config-yaml", s.withMachine(func(w http.ResponseWriter, _ *Machine) {
		http.Error(w, "timed out waiting for the condition", http.StatusInternalServerError)
	}))
	mux.HandleFunc("/api/v1/namespaces/"+workspace+"/secrets/{name}", s.servePlan)
	mux.HandleFunc("GET /api/v1/namespaces/"+workspace+"/secrets", s.watchPlan)
}

// workspace is the namespace of every cluster's Machines and plan Secrets.
const workspace = "fleet-default"

// serveInstaller puts Rancher's assignments in front of the script. Only the newest releases export STRICT_VERIFY.
func (s *Server) serveInstaller(w http.ResponseWriter, _ *http.Request) {
	strict := fmt.Sprintf(`STRICT_VERIFY="%t"`, !s.options.SystemStore)
	switch s.options.Dialect {
	case V215:
		strict = fmt.Sprintf(`export STRICT_VERIFY='%t'`, !s.options.SystemStore)
	case V24, V26, V28:
		// These releases come before the setting agent-tls-mode.
		strict = ""
	}
	checksum := fmt.Sprintf("CATTLE_CA_CHECKSUM=%q", s.Checksum())
	if s.options.PublicCA {
		checksum = ""
	}
	_, _ = fmt.Fprintf(w, "#!/usr/bin/env sh\n%s\n\nCATTLE_AGENT_BINARY_BASE_URL=\"%s/assets\"\nCATTLE_SERVER=%[2]s\n%s\n\n\n%s",
		strict, s.URL, checksum, s.options.Installer)
}

func (s *Server) serveCA(w http.ResponseWriter, r *http.Request) {
	body, nonce := s.CA+"\n", r.Header.Get("X-Cattle-Nonce")
	s.mu.Lock()
	defer s.mu.Unlock()
	for token, c := range s.tokens {
		digest := sha256.Sum256([]byte(token))
		if r.Header.Get("Authorization") == "Bearer "+base64.StdEncoding.EncodeToString(digest[:]) && c.answers() {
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

// withMachine registers the host, as all three of Rancher's paths do, and holds the request until its Machine is ready.
func (s *Server) withMachine(answer func(http.ResponseWriter, *Machine)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id := r.Header.Get("X-Cattle-Id")
		c, err := s.clusterOf(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		switch {
		case id == "" || err != nil && s.options.Dialect == V26:
			w.WriteHeader(http.StatusUnauthorized)
		case err != nil:
			http.Error(w, "machine not found by request", http.StatusInternalServerError)
		case c.Version == "" || s.justRestarted.Swap(false):
			if c.Version != "" || retry.Sleep(r.Context(), s.paced(machineTimeout)) == nil {
				http.Error(w, "timeout waiting for "+c.ID+"/"+MachineName(id)+" to be ready", http.StatusInternalServerError)
			}
		default:
			m := c.register(id, r.Header)
			for !m.hasAccount() {
				if retry.Sleep(r.Context(), 10*time.Millisecond) != nil {
					return
				}
			}
			answer(w, m)
		}
	}
}

// register finds or makes the Machine. Rancher looks for it by name in the workspace, whichever cluster the token is for.
func (c *Cluster) register(id string, header http.Header) *Machine {
	s := c.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.findMachine(MachineName(id)); m != nil {
		return m
	}
	// Each registration that is still held adds to the controllers' backlog.
	hold := shortestHold + time.Duration(s.random.Int64N(int64(longestHold-shortestHold)))
	for _, other := range s.machines {
		if time.Now().Before(other.ready) {
			hold = min(hold+shortestHold, burstHold)
		}
	}
	get := func(name string) string { return header.Get("X-Cattle-" + name) }
	m := &Machine{
		ID: id, RequestedName: get("Node-Name"), Address: get("Address"), InternalAddress: get("Internal-Address"),
		Etcd: get("Role-Etcd") == "true", ControlPlane: get("Role-Control-Plane") == "true", Worker: get("Role-Worker") == "true",
		Labels: get("Labels"), Taints: get("Taints"), ready: time.Now().Add(s.paced(hold)),
	}
	c.addMachine(m)
	return m
}

// hasAccount reports whether the controllers have made the Machine's account. They make none while the cluster is paused.
func (m *Machine) hasAccount() (has bool) {
	m.cluster.locked(func() { has = !time.Now().Before(m.ready) && (!m.cluster.suspended || m.checksum != "") })
	return has
}
