package rancher

import (
	"context"
	"errors"
	"slices"
	"time"
)

// This file tells since when a node has been down. Every time in it comes from a server, and none from this machine's wall clock.

// Now returns the time by the server's clock: the date of its first answer, plus what the monotonic clock has counted since.
// It returns the zero time if that answer had no date.
func (s *Server) Now() time.Time {
	if !s.SkewKnown {
		return time.Time{}
	}
	return s.skewMeasured.Round(0).Add(time.Since(s.skewMeasured) - s.Skew)
}

// latest returns the last time at which any of the conditions that fit was changed or reported, or the zero time.
func latest(conditions []Condition, fits func(Condition) bool) (last time.Time) {
	for _, c := range conditions {
		for _, text := range []string{c.LastTransitionTime, c.LastHeartbeatTime} {
			if at, err := time.Parse(time.RFC3339, text); err == nil && fits(c) && at.After(last) {
				last = at
			}
		}
	}
	return last
}

// saysNodeIsGone reports whether a Machine's condition is Cluster API's note that the Machine's Node has been deleted.
// The first reason is that of the API version v1beta1, and the second that of v1beta2.
func saysNodeIsGone(c Condition) bool {
	return c.Status == "False" && slices.Contains([]string{"NodeNotFound", "NodeDeleted"}, c.Reason)
}

// Silent reports whether the cluster has stopped hearing from the Node's kubelet. A kubelet that says that it is not ready is alive.
func (n *KubeNode) Silent() bool { return StatusOf(n.Status.Conditions, "Ready") == "Unknown" }

// Heard returns when the Node's kubelet last reported, or when the cluster noted its silence if that is later.
func (n *KubeNode) Heard() time.Time {
	return latest(n.Status.Conditions, func(c Condition) bool { return c.Type == "Ready" })
}

// DownSince returns when the node's kubelet fell silent, or when its Node was deleted. It returns the zero time for a node
// that is neither, or if nothing shows the time.
func (n Node) DownSince() time.Time {
	switch {
	case n.Kube != nil && n.Kube.Silent():
		return n.Kube.Heard()
	case n.Kube != nil, n.Pending(), n.Healthy():
		return time.Time{}
	case n.MachineStatus != nil && !n.MachineStatus.NodeGone.IsZero():
		return n.MachineStatus.NodeGone
	}
	// Rancher's record has a copy of the Node's conditions.
	return latest(n.Conditions, func(c Condition) bool { return c.Type == "Ready" && c.Status == "Unknown" })
}

// NodeIfAny returns the Node of that name, or nil if the cluster has none.
func (k Kube) NodeIfAny(ctx context.Context, name string) (*KubeNode, error) {
	node, err := get[KubeNode](ctx, k.api.impatient(), k.nodePath(name))
	if errors.Is(err, errNotFound) {
		return nil, nil
	}
	return &node, err
}
