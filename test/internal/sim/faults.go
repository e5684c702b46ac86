package sim

// Disconnect cuts Rancher off from the cluster, or lets it back in. Meanwhile the downstream API answers 503, /v3/nodes keeps
// its last states, and a deleted Machine that has a nodeRef stays, since its Node cannot be drained.
func (c *Cluster) Disconnect(disconnected bool) {
	c.locked(func() {
		c.lastSeen = c.nodes()
		c.disconnected = disconnected
	})
}

// BreakEtcd stops a node's etcd member, with its real process if it has one, and leaves its kubelet Ready. On RKE2 and K3s
// the Machine, the cluster and the condition EtcdIsVoter show it. On RKE1 only componentstatuses does.
func (c *Cluster) BreakEtcd(nodeName string) {
	c.locked(func() {
		c.brokenEtcd[nodeName] = true
		if c.etcd != nil {
			c.etcd.Kill(nodeName)
		}
		c.replan()
	})
}

// MendEtcd undoes BreakEtcd for a member that has no real process.
func (c *Cluster) MendEtcd(nodeName string) {
	c.locked(func() {
		delete(c.brokenEtcd, nodeName)
		c.replan()
	})
}

// DeleteKubeNode deletes a Node, with its etcd member and its record in /v3, as kubectl or a cloud controller does. Its Machine
// stays and keeps its nodeRef. A later Machine of that name gets a new Node, and then both Machines name that Node.
func (c *Cluster) DeleteKubeNode(nodeName string) {
	c.takeOut(c.server.ctx, departures{nodes: []string{nodeName}})
}

// AddNeverReady adds a Machine with no host, whose Node has registered and never becomes Ready. So the Machine gets no nodeRef,
// and only a label on the Node ties the two.
func (c *Cluster) AddNeverReady(nodeName string, roles ...string) {
	c.locked(func() {
		m := c.addHostless(nodeName, roles)
		m.neverReady = true
		c.addKubeNode(m).notReady = true
		c.replan()
	})
}

// HoldDrain makes Cluster API's drain of a Node wait, as a disruption budget does. A deleted Machine whose nodeRef has that
// name stays, whatever its roles, and shows the message. An empty message lets the drain end.
func (c *Cluster) HoldDrain(nodeName, message string) {
	c.locked(func() { c.heldDrains[nodeName] = message })
}
