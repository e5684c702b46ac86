package sim

// AddLabelledMachine is AddMachine for a host that registered with labels, which are written as "a=b,c=d".
func (c *Cluster) AddLabelledMachine(nodeName, labels string, roles ...string) {
	c.locked(func() { c.addHostless(nodeName, roles).Labels = labels })
}
