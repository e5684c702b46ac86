package sim

import (
	"bytes"
	"cmp"
	"context"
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

// plan is Rancher's planner.
func (c *Cluster) plan(ctx context.Context) {
	for retry.Sleep(ctx, 25*time.Millisecond) == nil {
		c.locked(c.replan)
	}
}

// replan is one pass of the planner. Controls call it too, so that the API shows their effect as soon as they return.
func (c *Cluster) replan() {
	if c.Version != "" && !c.paused && !c.suspended {
		c.waiting = c.reconcile(c.server.ctx)
	}
}

// reconcile gives out the plans that are due, and returns what the cluster waits for. Nobody gets a plan until all three
// roles have a Machine. Then each tier waits for the one before: the init node, the other etcd nodes all at once, the
// control plane, the workers.
func (c *Cluster) reconcile(ctx context.Context) string {
	machines := c.machines()
	has := func(role func(*Machine) bool) bool { return slices.ContainsFunc(machines, role) }
	etcd, controlPlane := func(m *Machine) bool { return m.Etcd }, func(m *Machine) bool { return m.ControlPlane }
	if !has(etcd) || !has(controlPlane) || !has(func(m *Machine) bool { return m.Worker }) {
		return "waiting for at least one control plane, etcd, and worker node to be registered"
	}
	if !slices.Contains(machines, c.initNode) {
		c.initNode = machines[slices.IndexFunc(machines, etcd)]
	}
	c.bringUp(ctx, machines)
	c.registerNodes(machines)
	if c.serving.IsZero() && has(func(m *Machine) bool { return m.ControlPlane && m.up }) {
		c.serving = time.Now()
	}
	for _, tier := range []struct {
		name  string
		holds func(*Machine) bool
	}{
		{"bootstrap", func(m *Machine) bool { return m == c.initNode }}, {"etcd", etcd},
		{"control plane", controlPlane}, {"worker", func(*Machine) bool { return true }},
	} {
		var names []string
		var reason string
		for _, m := range machines {
			if !tier.holds(m) {
				continue
			}
			c.assign(m)
			if m.waiting = c.waitingFor(m); m.waiting != "" {
				names, reason = append(names, m.Name), cmp.Or(reason, m.waiting)
			}
		}
		if len(names) > 0 {
			return fmt.Sprintf("configuring %s node(s) %s: %s", tier.name, strings.Join(names, ","), reason)
		}
	}
	if i := slices.IndexFunc(machines, func(m *Machine) bool { return !m.hasNode() }); i >= 0 {
		return "non-ready worker machine(s) " + machines[i].Name
	}
	return ""
}

// waitingFor returns the message that Rancher gives a Machine that has a plan and is not done, or nothing.
func (c *Cluster) waitingFor(m *Machine) string {
	switch failing := m.failingProbes(); {
	case !m.applied() && string(m.data["failed-checksum"]) == m.checksum:
		return "error applying plan -- check rancher-system-agent.service logs on node for more information"
	case !m.applied():
		return "waiting for plan to be applied"
	case m.etcdFails():
		return etcdProbeFails
	case m.neverReady:
		return "waiting for probes: calico"
	case len(failing) > 0 || !m.up:
		return "waiting for probes: " + strings.Join(failing, ", ")
	case m.ControlPlane && !c.agentConnected():
		return "waiting for cluster agent to connect"
	}
	return ""
}

func (c *Cluster) agentConnected() bool {
	return !c.holdAgent && !c.serving.IsZero() && time.Since(c.serving) >= c.server.paced(clusterAgentTime)
}

// assign gives a Machine the plan that it should have now. A new plan voids the results of the old one's probes.
func (c *Cluster) assign(m *Machine) {
	plan := c.planOf(m)
	if bytes.Equal(plan, m.data["plan"]) {
		return
	}
	m.checksum, m.probes = stock.Checksum(plan), c.probesOf(m)
	delete(m.data, "probe-statuses")
	m.set("plan", plan)
	m.set("max-failures", []byte("-1"))
	m.set("failure-threshold", []byte("1"))
	if !c.spec.RealProbes {
		m.set("probe-period-seconds", []byte("0.1"))
	} else if c.spec.ProbePeriod > 0 {
		m.set("probe-period-seconds", fmt.Append(nil, c.spec.ProbePeriod.Seconds()))
	}
	if c.server.options.Dialect == V215 {
		m.set("plan-state", []byte("pending"))
	}
	if m.hostless {
		m.set("applied-checksum", []byte(m.checksum))
	}
}

func (m *Machine) applied() bool {
	return m.checksum != "" && string(m.data["applied-checksum"]) == m.checksum
}

// healthy reports whether the Machine passes its probes, and has not lost its Node.
func (m *Machine) healthy() bool {
	return m.up && !m.etcdFails() && (m.NodeRef == "" || m.ownNode() != nil)
}

// hasNode reports whether a Node has the name in the Machine's nodeRef. That Node may be another Machine's.
func (m *Machine) hasNode() bool { return m.cluster.kubeNodes[m.NodeRef] != nil }

// ownNode returns the Node that the Machine's host registered, or nil.
func (m *Machine) ownNode() *kubeNode {
	if n := m.cluster.kubeNodes[m.NodeName]; n != nil && n.machine == m {
		return n
	}
	return nil
}

const etcdProbeFails = "waiting for probes: etcd"

// etcdFails reports whether the Machine's agent sees its etcd probe fail. A host that is down reports nothing.
func (m *Machine) etcdFails() bool { return m.ownNode() != nil && m.cluster.memberFails(m.ownNode()) }

// bringUp stands for Kubernetes coming up on the hosts that have applied their plan.
func (c *Cluster) bringUp(ctx context.Context, machines []*Machine) {
	serving := slices.ContainsFunc(machines, func(m *Machine) bool { return m.ControlPlane && m.up })
	coming := slices.ContainsFunc(machines, func(m *Machine) bool { return m.ControlPlane && m.Etcd })
	for _, m := range machines {
		if c.spec.RealProbes && !m.hostless {
			m.up = m.applied() && len(m.failingProbes()) == 0
			continue
		}
		if !m.applied() || m.up && m.data["probe-statuses"] != nil || c.holdProbes || m.Etcd && !c.admitMember(ctx, m) {
			continue
		}
		// A worker's probes need a control plane. Where Rancher's own order could never give it one, they are let off.
		m.up = !m.neverReady && (m.up || !m.Worker || m.ControlPlane || serving || !coming || m == c.initNode)
		statuses := map[string]stock.ProbeStatus{}
		for name, probe := range m.probes {
			statuses[name] = stock.ProbeStatus{}.After(probe, m.up || name == "etcd")
		}
		text, _ := json.Marshal(statuses)
		m.set("probe-statuses", text)
	}
}

// admitMember reports whether the host has become a voting member.
func (c *Cluster) admitMember(ctx context.Context, m *Machine) bool {
	switch {
	case m.member:
	case c.etcd != nil && m.ownNode() == nil && c.kubeNodes[m.NodeName] != nil:
		// etcd refuses a second member of one node name.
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

// HoldProbes keeps applied plans from becoming healthy, or lets them. It has no effect on real probes.
func (c *Cluster) HoldProbes(hold bool) { c.locked(func() { c.holdProbes = hold }) }

// HoldClusterAgent keeps the cluster agent from connecting, or lets it. Workers get no plan without it.
func (c *Cluster) HoldClusterAgent(hold bool) { c.locked(func() { c.holdAgent = hold }) }

// Healthy reports whether a Machine of that node name has applied its plan and passes its probes.
func (c *Cluster) Healthy(nodeName string) (healthy bool) {
	c.locked(func() {
		healthy = slices.ContainsFunc(c.machines(), func(m *Machine) bool { return m.NodeName == nodeName && m.healthy() })
	})
	return healthy
}
