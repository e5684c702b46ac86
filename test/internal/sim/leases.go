package sim

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	coordinationv1 "k8s.io/api/coordination/v1"
)

// LockPath is the path, in the downstream cluster, of the Lease that nodegate holds while it changes the membership.
const LockPath = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/nodegate-etcd"

// LockHolder returns the holder of the Lease at LockPath, or nothing.
func (c *Cluster) LockHolder() string {
	var lease struct {
		Spec struct{ HolderIdentity string }
	}
	// A Lease that does not exist has no text, and so no holder.
	c.locked(func() { _ = json.Unmarshal(c.objects[LockPath].text, &lease) })
	return lease.Spec.HolderIdentity
}

// readLease decodes a request's Lease. If an API server would refuse it, it answers and returns nil.
func readLease(w http.ResponseWriter, r *http.Request) *coordinationv1.Lease {
	lease := &coordinationv1.Lease{}
	body, _ := io.ReadAll(r.Body)
	switch err := json.Unmarshal(body, lease); {
	case err != nil:
		writeStatus(w, http.StatusBadRequest, err.Error())
	case lease.Name == "":
		writeInvalidLease(w, "metadata.name: Required value")
	case lease.Spec.LeaseDurationSeconds != nil && *lease.Spec.LeaseDurationSeconds <= 0:
		writeInvalidLease(w, "spec.leaseDurationSeconds: must be greater than 0")
	default:
		return lease
	}
	return nil
}

func writeInvalidLease(w http.ResponseWriter, why string) {
	writeStatusWith(w, http.StatusUnprocessableEntity, "Invalid", "Lease.coordination.k8s.io is invalid: "+why, "")
}

func (c *Cluster) createLease(w http.ResponseWriter, r *http.Request) {
	lease := readLease(w, r)
	if lease == nil {
		return
	}
	path := downstreamPath(r) + "/" + lease.Name
	if _, exists := c.objects[path]; exists {
		writeStatusWith(w, http.StatusConflict, "AlreadyExists", fmt.Sprintf("leases.coordination.k8s.io %q already exists", lease.Name), "")
		return
	}
	c.writeLease(w, http.StatusCreated, path, lease)
}

func (c *Cluster) updateLease(w http.ResponseWriter, r *http.Request) {
	lease, path := readLease(w, r), downstreamPath(r)
	switch old, exists := c.objects[path]; {
	case lease == nil:
	case !exists && lease.UID == "":
		// Unlike most objects, a Lease can be created by an update.
		c.writeLease(w, http.StatusCreated, path, lease)
	case lease.ResourceVersion == "":
		writeInvalidLease(w, "metadata.resourceVersion: must be specified for an update")
	case lease.ResourceVersion != old.meta.ResourceVersion:
		writeStatus(w, http.StatusConflict, fmt.Sprintf("Operation cannot be fulfilled on leases.coordination.k8s.io %q: %v", lease.Name, errModified))
	default:
		c.writeLease(w, http.StatusOK, path, lease)
	}
}

func (c *Cluster) writeLease(w http.ResponseWriter, status int, path string, lease *coordinationv1.Lease) {
	text, _ := json.Marshal(lease)
	if err := c.store(path, text); err != nil {
		writeStatus(w, http.StatusInternalServerError, err.Error())
		return
	}
	writeObject(w, status, c.objects[path].text)
}
