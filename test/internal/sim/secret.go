package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/stock"
)

// servePlan reads or updates a plan Secret. The Secret of a deleted Machine goes a little before its account does.
func (s *Server) servePlan(w http.ResponseWriter, r *http.Request) {
	var update stock.Secret
	isUpdate := r.Method == http.MethodPut && json.NewDecoder(r.Body).Decode(&update) == nil
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.machines, func(m *Machine) bool {
		return r.Header.Get("Authorization") == "Bearer "+m.Token && (m.alive() || time.Since(m.goneAt()) < s.paced(planMissingTime))
	})
	if i < 0 {
		writeStatus(w, http.StatusUnauthorized, "Unauthorized")
		return
	}
	m, name := s.machines[i], r.PathValue("name")
	switch {
	case name != m.Name+"-machine-plan":
		writeStatus(w, http.StatusForbidden, fmt.Sprintf("secrets %q is forbidden", name))
	case !m.alive():
		writeStatus(w, http.StatusNotFound, fmt.Sprintf("secrets %q not found", name))
	case isUpdate && update.Metadata.ResourceVersion != "" && update.Metadata.ResourceVersion != strconv.Itoa(m.version):
		writeStatus(w, http.StatusConflict, fmt.Sprintf("Operation cannot be fulfilled on secrets %q: the object has been modified", name))
	default:
		if isUpdate {
			for key, value := range update.Data {
				m.set(key, value)
			}
			m.NodeName = cmp.Or(m.NodeName, update.Metadata.Annotations[stock.HostnameNote])
			m.cluster.stats.Writes++
		}
		_ = json.NewEncoder(w).Encode(m.secret())
	}
}

// watchPlan streams a plan Secret as the API server does to a watch from version 0: first as it is, then at each change.
// The plan's account may watch only with a selector for its own Secret.
func (s *Server) watchPlan(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	i := slices.IndexFunc(s.machines, func(m *Machine) bool { return m.alive() && r.Header.Get("Authorization") == "Bearer "+m.Token })
	var m *Machine
	if i >= 0 {
		m = s.machines[i]
	}
	s.mu.Unlock()
	switch query := r.URL.Query(); {
	case m == nil:
		writeStatus(w, http.StatusUnauthorized, "Unauthorized")
		return
	case query.Get("watch") != "true" || query.Get("fieldSelector") != "metadata.name="+m.Name+"-machine-plan":
		writeStatus(w, http.StatusForbidden, "secrets is forbidden")
		return
	}
	for sent, alive := "", true; alive; alive = alive && retry.Sleep(r.Context(), 10*time.Millisecond) == nil {
		var line []byte
		m.cluster.locked(func() {
			event := struct {
				Type   string       `json:"type"`
				Object stock.Secret `json:"object"`
			}{"MODIFIED", m.secret()}
			if alive = m.alive(); !alive {
				event.Type, event.Object.Metadata.ResourceVersion = "DELETED", strconv.Itoa(m.version+1)
			} else if sent == "" {
				event.Type = "ADDED"
			}
			if version := event.Object.Metadata.ResourceVersion; version != sent {
				line, _ = json.Marshal(event)
				sent = version
			}
		})
		if line != nil {
			_, _ = w.Write(append(line, '\n'))
			_ = http.NewResponseController(w).Flush()
		}
	}
}

func (m *Machine) secret() stock.Secret {
	secret := stock.Secret{APIVersion: "v1", Kind: "Secret", Type: "rke.cattle.io/machine-plan", Data: m.data}
	meta := &secret.Metadata
	meta.Name, meta.Namespace, meta.ResourceVersion = m.Name+"-machine-plan", workspace, strconv.Itoa(m.version)
	meta.Labels, meta.Annotations = m.labels(), map[string]string{stock.APIServerNote: m.cluster.ownAPI()}
	for name, value := range map[string]string{"address": m.Address, "internal-address": m.InternalAddress} {
		if value != "" {
			meta.Annotations["rke.cattle.io/"+name] = value
		}
	}
	meta.Labels["rke.cattle.io/machine-name"] = m.Name
	if m == m.cluster.initNode {
		meta.Labels["rke.cattle.io/init-node"] = "true"
	}
	if m.checksum != "" {
		meta.Annotations["rke.cattle.io/joined-to"] = m.cluster.joinedTo(m)
	}
	if !m.cluster.spec.RealProbes {
		meta.Annotations[stock.InventedProbes] = "true"
	}
	return secret
}
