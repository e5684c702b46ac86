package sim

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/test/internal/stock"
)

// Machine is a host of an RKE2 or K3s cluster. The first request for a cattle-id decides all of it.
type Machine struct {
	Name, ID, RequestedName, Address, InternalAddress, Labels, Taints string
	// NodeName is the requested name. If the host sent none, it is empty until the host has run its plan, and then its hostname.
	NodeName                   string
	Etcd, ControlPlane, Worker bool
	// Token is that of the account which may read and update the plan Secret.
	Token string
	// UID is metadata.uid. NodeRef is the name of the Node once that has been Ready, and stays when the Node is deleted.
	UID, NodeRef string

	cluster *Cluster
	// ready is when the Machine's account exists, and deleted is when the Machine was deleted.
	ready, deleted time.Time
	// data and version are those of the plan Secret. checksum and probes are those of the plan in it.
	data     map[string][]byte
	version  int
	checksum string
	probes   map[string]stock.Probe
	// waiting is the planner's message for this Machine.
	waiting string
	// starting and member follow its etcd member, and up all of its probes.
	starting, member, up bool
	// hostless means that no agent runs for the Machine, and the simulator applies its plans.
	hostless bool
	// neverReady keeps the Machine from coming up. deleting is set from the request for its deletion until it has gone.
	neverReady, deleting bool
}

// machineRoles has a test for each role.
var machineRoles = []func(*Machine) bool{
	func(m *Machine) bool { return m.Etcd }, func(m *Machine) bool { return m.ControlPlane }, func(m *Machine) bool { return m.Worker },
}

// NewDistribution creates an RKE2 or K3s cluster, by its Kubernetes version, and starts its planner.
func (s *Server) NewDistribution(name, version string) *Cluster {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addDistribution(name, version)
}

func (s *Server) addDistribution(name, version string) *Cluster {
	c := s.addCluster("c-m-" + s.randomText(8))
	c.Name, c.Version = name, version
	go c.plan(s.ctx)
	return c
}

// AddCrowd adds RKE2 clusters whose names start with "stranger", each with some Machines. Nothing plans for them, so they
// only fill the server's lists.
func (s *Server) AddCrowd(clusters, machinesEach int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range clusters {
		c := &Cluster{ID: "c-m-" + s.randomText(8), Name: fmt.Sprint("stranger-", i), Version: "v1.32.5+rke2r1", server: s}
		s.clusters = append(s.clusters, c)
		for j := range machinesEach {
			c.addMachine(&Machine{ID: s.randomText(63), RequestedName: fmt.Sprint("node-", j), Worker: true})
		}
	}
}

// NewImported creates an imported cluster. It has a join command, but no controller ever makes a Machine for it.
func (s *Server) NewImported(name string) *Cluster {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.addCluster("c-m-" + s.randomText(8))
	c.Name, c.imported = name, true
	return c
}

// Suspend sets or clears the cluster's paused field in Cluster API. While it is set, registrations get no answer.
func (c *Cluster) Suspend(suspended bool) { c.locked(func() { c.suspended = suspended }) }

func (c *Cluster) installCommand(variables string) string {
	if dir := c.spec.DataDirectories.SystemAgent; dir != "" {
		variables = strings.TrimSpace(fmt.Sprintf("%s CATTLE_AGENT_VAR_DIR=%q", variables, dir))
	}
	return fmt.Sprintf("%[1]s curl -fL %[2]s/system-agent-install.sh | sudo %[1]s sh -s - "+
		"--server %[2]s --label 'cattle.io/os=linux' --token %[3]s --ca-checksum %[4]s",
		variables, c.server.URL, c.Token, c.server.Checksum())
}

// AddMachine adds a Machine that has no host behind it. It applies each plan at once, and its probes pass.
// The roles are "etcd", "controlplane" and "worker". After UseEtcd, an etcd Machine gets a real member.
func (c *Cluster) AddMachine(nodeName string, roles ...string) {
	c.locked(func() { c.addHostless(nodeName, roles) })
}

// AddUnnamedMachine is AddMachine for a host that sent no node name, as by default none does. Its Node gets the hostname,
// and the Machine has no label with that name.
func (c *Cluster) AddUnnamedMachine(hostname string, roles ...string) {
	c.locked(func() { c.addHostless(hostname, roles).RequestedName = "" })
}

func (c *Cluster) addHostless(nodeName string, roles []string) *Machine {
	m := &Machine{
		ID: c.server.randomText(63), RequestedName: nodeName, hostless: true, member: c.etcd == nil, Etcd: slices.Contains(roles, "etcd"),
		ControlPlane: slices.Contains(roles, "controlplane"), Worker: slices.Contains(roles, "worker"),
	}
	c.addMachine(m)
	return m
}

func (c *Cluster) addMachine(m *Machine) {
	m.Name, m.Token, m.cluster, m.data = MachineName(m.ID), "plan-"+c.server.randomText(40), c, map[string][]byte{}
	m.NodeName, m.UID = m.RequestedName, c.server.newUID()
	c.server.machines = append(c.server.machines, m)
}

// Machines returns the cluster's Machines, oldest first.
func (c *Cluster) Machines() (machines []Machine) {
	c.locked(func() {
		for _, m := range c.machines() {
			machines = append(machines, *m)
		}
	})
	return machines
}

func (c *Cluster) machines() (machines []*Machine) {
	for _, m := range c.server.machines {
		if m.cluster == c && m.alive() {
			machines = append(machines, m)
		}
	}
	return machines
}

// machineNamed returns the Machine of that name, or the oldest one with that node name, or nil.
func (c *Cluster) machineNamed(name string) *Machine {
	machines := c.machines()
	if i := slices.IndexFunc(machines, func(m *Machine) bool { return m.NodeName == name || m.Name == name }); i >= 0 {
		return machines[i]
	}
	return nil
}

// MachineName is the name that a cattle-id gets.
func MachineName(id string) string { return fmt.Sprintf("custom-%x", sha256.Sum256([]byte(id)))[:19] }

// goneAt is when the Machine's plan Secret goes, or zero. A deleted cluster's Machines linger as the cluster does.
func (m *Machine) goneAt() time.Time {
	if m.deleted.IsZero() && !m.cluster.deletedAt.IsZero() {
		return m.cluster.deletedAt.Add(m.cluster.server.options.Linger)
	}
	return m.deleted
}

func (m *Machine) alive() bool { return m.goneAt().IsZero() || time.Now().Before(m.goneAt()) }

func (m *Machine) isServer() bool { return m.Etcd || m.ControlPlane }

// keptTaints leaves out each taint that has no "=", as Rancher does without a word.
func (m *Machine) keptTaints() []string {
	return slices.DeleteFunc(strings.Split(m.Taints, ","), func(taint string) bool { return !strings.Contains(taint, "=") })
}

// labels are those of both the Machine and its plan Secret. A role that the Machine lacks has no label.
func (m *Machine) labels() map[string]string {
	labels := map[string]string{
		"cluster.x-k8s.io/cluster-name": m.cluster.Name, "rke.cattle.io/cluster-name": m.cluster.Name, "rke.cattle.io/machine-id": m.ID,
	}
	if m.RequestedName != "" {
		labels["rke.cattle.io/node-name"] = m.RequestedName
	}
	for role, has := range map[string]bool{"etcd": m.Etcd, "control-plane": m.ControlPlane, "worker": m.Worker} {
		if has {
			labels["rke.cattle.io/"+role+"-role"] = "true"
		}
	}
	for pair := range strings.SplitSeq(m.Labels, ",") {
		if key, value, ok := strings.Cut(pair, "="); ok {
			labels[key] = cmp.Or(labels[key], value)
		}
	}
	return labels
}

// set changes one key of the plan Secret.
func (m *Machine) set(key string, value []byte) {
	if old, ok := m.data[key]; !ok || !bytes.Equal(old, value) {
		m.data[key] = value
		m.version++
	}
}

func (s *Server) findMachine(name string) *Machine {
	for _, m := range s.machines {
		if m.Name == name && m.alive() {
			return m
		}
	}
	return nil
}
