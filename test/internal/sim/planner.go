package sim

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/stock"
)

// How long a new etcd member is a learner. etcd takes one at a time.
const learnerTime = 300 * time.Millisecond

// plan is Rancher's planner. Nobody gets a plan until all three roles have a Machine. Then each tier waits
// for the one before: the init node, the other etcd nodes all at once, the control plane, the workers.
func (c *Cluster) plan(ctx context.Context) {
	for retry.Sleep(ctx, 25*time.Millisecond) == nil {
		c.locked(func() {
			machines := c.machines()
			first := slices.IndexFunc(machines, func(m *Machine) bool { return m.Etcd })
			if c.paused || first < 0 || !slices.ContainsFunc(machines, func(m *Machine) bool { return m.ControlPlane }) ||
				!slices.ContainsFunc(machines, func(m *Machine) bool { return m.Worker }) {
				return
			}
			c.bringUp(ctx, machines, machines[first])
			for _, inTier := range []func(*Machine) bool{
				func(m *Machine) bool { return m == machines[first] }, func(m *Machine) bool { return m.Etcd },
				func(m *Machine) bool { return m.ControlPlane }, func(*Machine) bool { return true },
			} {
				done := true
				for _, m := range machines {
					if inTier(m) {
						c.assign(m)
						done = done && m.healthy()
					}
				}
				if !done {
					return
				}
			}
		})
	}
}

func (c *Cluster) probesOf(m *Machine) map[string]struct{} {
	probes := map[string]struct{}{}
	k3s := strings.Contains(c.Version, "k3s")
	if !k3s || m.ControlPlane || m.Worker {
		probes["kubelet"] = struct{}{}
	}
	if m.Etcd && !k3s {
		probes["etcd"] = struct{}{}
	}
	if m.ControlPlane {
		probes["kube-apiserver"] = struct{}{}
	}
	return probes
}

func (c *Cluster) assign(m *Machine) {
	if m.data["plan"] != nil {
		return
	}
	distribution := "rke2"
	if strings.Contains(c.Version, "k3s") {
		distribution = "k3s"
	}
	m.data["plan"], _ = json.Marshal(stock.NodePlan{
		Files: []stock.File{
			{Path: "/etc/rancher/" + distribution + "/config.yaml.d/50-rancher.yaml", Content: fmt.Appendf(nil, `{"token": %q, "node-name": %q}`, PlanSecret, m.NodeName)},
			{Path: "/var/lib/rancher/" + distribution + "/agent/client-ca.crt", Content: []byte(c.ID)},
		},
		Instructions: []stock.Instruction{{Name: "install", Image: "rancher/system-agent-installer-" + distribution + ":" + strings.ReplaceAll(c.Version, "+", "-")}},
		Probes:       c.probesOf(m),
	})
	if c.server.options.Dialect == V215 {
		m.data["plan-state"] = []byte("pending")
	}
}

func (m *Machine) applied() bool {
	return m.data["plan"] != nil && string(m.data["applied-checksum"]) == fmt.Sprintf("%x", sha256.Sum256(m.data["plan"]))
}

func (m *Machine) healthy() bool { return m.up }

// bringUp stands for Kubernetes coming up on the hosts that have applied their plan.
func (c *Cluster) bringUp(ctx context.Context, machines []*Machine, initNode *Machine) {
	serving := slices.ContainsFunc(machines, func(m *Machine) bool { return m.ControlPlane && m.up })
	coming := slices.ContainsFunc(machines, func(m *Machine) bool { return m.ControlPlane && m.Etcd })
	for _, m := range machines {
		if !m.applied() || m.up || c.holdProbes || m.Etcd && !c.admitMember(ctx, m) {
			continue
		}
		// A worker's probes need a control plane. Where Rancher's own order could never give it one, they are let off.
		m.up = !m.Worker || m.ControlPlane || serving || !coming || m == initNode
		statuses := map[string]map[string]bool{}
		for name := range c.probesOf(m) {
			statuses[name] = map[string]bool{"healthy": m.up || name == "etcd"}
		}
		m.data["probe-statuses"], _ = json.Marshal(statuses)
	}
}

// admitMember reports whether the host has become a voting member.
func (c *Cluster) admitMember(ctx context.Context, m *Machine) bool {
	switch {
	case m.member:
	case c.etcd != nil && !m.starting:
		m.starting = true
		start := c.startMembers(ctx, []string{m.NodeName})
		go func() {
			err := start(m.NodeName)
			c.locked(func() { m.member = err == nil })
		}()
	case c.etcd != nil:
	case c.learner == nil:
		c.learner, c.learnerSince = m, time.Now()
	case c.learner == m && time.Since(c.learnerSince) >= learnerTime:
		c.learner, m.member = nil, true
	}
	return m.member
}

// Applied counts the Machines that have applied their plan.
func (c *Cluster) Applied() (count int) {
	c.locked(func() {
		for _, m := range c.machines() {
			if m.applied() {
				count++
			}
		}
	})
	return count
}

// HoldProbes keeps applied plans from becoming healthy, or lets them.
func (c *Cluster) HoldProbes(hold bool) { c.locked(func() { c.holdProbes = hold }) }

// Healthy reports whether a Machine of that node name has applied its plan and passes its probes.
func (c *Cluster) Healthy(nodeName string) (healthy bool) {
	c.locked(func() {
		healthy = slices.ContainsFunc(c.machines(), func(m *Machine) bool { return m.NodeName == nodeName && m.healthy() })
	})
	return healthy
}
