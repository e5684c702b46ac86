package sim

import (
	"net/http"
	"slices"
	"time"
)

// How long Rancher's own drain takes.
const drainTime = 200 * time.Millisecond

// withNode finds the node that a request to /v3/nodes names, and runs handle under the lock.
func (s *Server) withNode(handle func(c *Cluster, w http.ResponseWriter, r *http.Request, name string)) http.HandlerFunc {
	return s.withToken(func(w http.ResponseWriter, r *http.Request) {
		for _, c := range s.clusters {
			for _, n := range c.nodes() {
				if n.ID == r.PathValue("id") {
					handle(c, w, r, n.RequestedHostname)
					return
				}
			}
		}
		writeError(w, http.StatusNotFound, "not found")
	})
}

// act carries out an action on a node. No action brings a node that is down back up.
func (c *Cluster) act(w http.ResponseWriter, r *http.Request, name string) {
	action, state := r.FormValue("action"), c.states[name]
	down := state == unavailable || state == DrainedAndDown
	switch action {
	case "drain":
		c.drain(name, down)
	case "stopDrain":
		if state == "draining" || state == DrainFails {
			c.states[name] = Cordoned
		}
	case "uncordon":
		if n := c.findKubeNode(name); n != nil {
			c.editsOf(n).cordoned = false
		}
		if down {
			c.states[name] = unavailable
		} else if closedToPods(state) {
			delete(c.states, name)
		}
	default:
		writeError(w, http.StatusUnprocessableEntity, "Invalid action: "+action)
		return
	}
	c.stats.Changes = append(c.stats.Changes, "POST "+name+" "+action)
}

func (c *Cluster) drain(name string, down bool) {
	switch {
	case c.failingDrains[name]:
		c.states[name] = DrainFails
	case down:
		c.states[name] = DrainedAndDown
	default:
		c.states[name] = "draining"
		time.AfterFunc(drainTime, func() {
			c.locked(func() {
				if c.states[name] == "draining" {
					c.states[name] = "drained"
				}
			})
		})
	}
}

// deleteNode deletes an RKE1 record. The node of a Machine can be deleted only through that Machine.
func (c *Cluster) deleteNode(w http.ResponseWriter, _ *http.Request, name string) {
	if c.Version != "" {
		writeError(w, http.StatusMethodNotAllowed, "the node belongs to a Machine")
		return
	}
	c.removing = append(c.removing, name)
	c.noteChanging()
	c.stats.Changes = append(c.stats.Changes, "DELETE "+name)
}

func (s *Server) deleteMachine(w http.ResponseWriter, r *http.Request) {
	m := s.findMachine(r.PathValue("id"))
	if m == nil {
		writeError(w, http.StatusNotFound, "not found")
		return
	}
	m.deleting = true
	m.cluster.noteChanging()
	m.cluster.stats.Changes = append(m.cluster.stats.Changes, "DELETE "+m.nameInChanges())
}

// nameInChanges is the Machine's node name, unless that would stand for another Machine. Then it is the Machine's own name.
func (m *Machine) nameInChanges() string {
	shared := slices.ContainsFunc(m.cluster.machines(), func(other *Machine) bool { return other != m && other.NodeName == m.NodeName })
	if m.NodeName == "" || shared && m.ownNode() == nil {
		return m.Name
	}
	return m.NodeName
}
