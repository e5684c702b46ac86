package cluster

import (
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/nodegate/nodegate/registration/rancher"
)

// This file says how long a node has been down. It does no I/O and reads no clock.

// statusPeriod is how often, by default, a kubelet writes its Node's status when nothing has changed.
const statusPeriod = 5 * time.Minute

// now returns the time of the snapshot, or the zero time if no server has told it. It is Rancher's time, but never later than the
// live kubelets bear out, so that a clock which has jumped ahead on the server does not make every outage look long.
func (s Snapshot) now() time.Time {
	if !s.heard.IsZero() && (s.taken.IsZero() || s.taken.After(s.heard.Add(statusPeriod))) {
		return s.heard
	}
	return s.taken
}

// downFor returns for how long the servers show that a node's kubelet has been silent, or its Node absent.
// It is zero if they do not show that.
func (s Snapshot) downFor(n rancher.Node) time.Duration {
	since := n.DownSince()
	if s.Stale != nil || since.IsZero() {
		return 0
	}
	return max(0, s.now().Sub(since))
}

// reports says whether a node has a kubelet that its cluster still hears from, ready or not.
func reports(n rancher.Node) bool { return n.Kube != nil && !n.Kube.Silent() }

// spell writes a duration as kubectl writes an age.
func spell(d time.Duration) string { return duration.HumanDuration(d) }
