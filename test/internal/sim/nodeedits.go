package sim

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// nodeEdits is what clients of the downstream API have written to one Node.
type nodeEdits struct {
	annotations map[string]string
	cordoned    bool
	// version counts the writes, and stands in for the Node's resourceVersion.
	version int
	// mirroredCordon is the cordon that the real Node last had, if there is a real API server.
	mirroredCordon bool
}

// editsOf returns a Node's edits. They are kept by its uid, because an RKE1 Node is built anew for each request.
func (c *Cluster) editsOf(n *kubeNode) *nodeEdits {
	if c.edits == nil {
		c.edits = map[string]*nodeEdits{}
	}
	if c.edits[n.uid] == nil {
		c.edits[n.uid] = &nodeEdits{annotations: map[string]string{}}
	}
	return c.edits[n.uid]
}

// setCordon sets spec.unschedulable. Clearing it also undoes a cordon that was made through Rancher.
func (c *Cluster) setCordon(n *kubeNode, cordoned bool) {
	switch state := c.states[n.name]; {
	case cordoned:
	case state == DrainedAndDown:
		c.states[n.name] = unavailable
	case closedToPods(state):
		delete(c.states, n.name)
	}
	c.editsOf(n).cordoned = cordoned
}

// serveNodePatch applies a merge patch of a Node's annotations and its cordon.
func (c *Cluster) serveNodePatch(w http.ResponseWriter, r *http.Request) {
	n := c.requestedNode(w, r)
	if n == nil {
		return
	}
	var patch struct {
		Metadata struct {
			ResourceVersion string
			Annotations     map[string]*string
		}
		Spec struct{ Unschedulable *bool }
	}
	if err := json.NewDecoder(r.Body).Decode(&patch); err != nil {
		writeStatus(w, http.StatusBadRequest, err.Error())
		return
	}
	edits := c.editsOf(n)
	if version := patch.Metadata.ResourceVersion; version != "" && version != strconv.Itoa(edits.version) {
		writeStatus(w, http.StatusConflict, fmt.Sprintf("Operation cannot be fulfilled on nodes %q: %v", n.name, errModified))
		return
	}
	for key, value := range patch.Metadata.Annotations {
		if delete(edits.annotations, key); value != nil {
			edits.annotations[key] = *value
		}
	}
	if cordon := patch.Spec.Unschedulable; cordon != nil && *cordon != c.isUnschedulable(n) {
		c.setCordon(n, *cordon)
	}
	edits.version++
	c.stats.Changes = append(c.stats.Changes, "PATCH "+n.name)
	writeObject(w, http.StatusOK, c.nodeObject(n))
}

// followEdits takes over what others have written to a real Node, so that the mirror does not undo it.
func (c *Cluster) followEdits(n *kubeNode, node corev1.Node) {
	edits, cordoned := c.editsOf(n), node.Spec.Unschedulable
	if cordoned != edits.mirroredCordon && cordoned != c.isUnschedulable(n) {
		c.setCordon(n, cordoned)
	}
	edits.annotations, edits.mirroredCordon = maps.Clone(node.Annotations), cordoned
}
