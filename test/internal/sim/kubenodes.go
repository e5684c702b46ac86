package sim

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// machineLabel holds the uid of a Node's Machine, from the moment that the Node registers.
	machineLabel = "rke.cattle.io/machine"
	// machineAnnotation holds the name of a Node's Machine, once the Node has been Ready.
	machineAnnotation = "cluster.x-k8s.io/machine"
)

// kubeNode is a Node of the downstream cluster.
type kubeNode struct {
	name, uid                  string
	address, internalAddress   string
	etcd, controlPlane, worker bool
	// machine is the Machine whose host registered the Node, and may have been deleted since. It is nil on RKE1.
	machine *Machine
	// notReady is the kubelet's own report. SetState can also take a Node down.
	notReady bool
	// cordoned is set by Cluster API's drain, and deleting once the Node only waits for its etcd member to go.
	cordoned, deleting bool
	// published means that a real API server has listed the Node.
	published bool
}

// addKubeNode registers the Node of a Machine's host.
func (c *Cluster) addKubeNode(m *Machine) *kubeNode {
	n := &kubeNode{
		name: m.NodeName, uid: c.server.newUID(), address: m.Address, internalAddress: m.InternalAddress,
		etcd: m.Etcd, controlPlane: m.ControlPlane, worker: m.Worker, machine: m,
	}
	c.kubeNodes[n.name] = n
	return n
}

// registerNodes gives each Machine that has come up its Node and its nodeRef. A Machine whose name is taken waits until
// that Node is deleted. A Machine never gets a second Node. With a real API server, a host registers its own Node there.
func (c *Cluster) registerNodes(machines []*Machine) {
	for _, m := range machines {
		if m.up && m.NodeRef == "" && m.NodeName != "" && c.kubeNodes[m.NodeName] == nil && (m.hostless || c.apiServer == nil) {
			m.NodeRef = c.addKubeNode(m).name
		}
	}
}

// listKubeNodes returns the Nodes in the order of their names. On RKE1 they follow from the records of provisioned hosts.
func (c *Cluster) listKubeNodes() (nodes []*kubeNode) {
	for _, name := range slices.Sorted(maps.Keys(c.records)) {
		if r := c.stored(name); r != nil && c.provisioned && (c.deployed[name] || !r.Etcd && !r.ControlPlane) {
			nodes = append(nodes, &kubeNode{
				name: name, uid: c.recordUID(name), address: r.CustomConfig.Address, internalAddress: r.CustomConfig.InternalAddress,
				etcd: r.Etcd, controlPlane: r.ControlPlane, worker: r.Worker,
			})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.kubeNodes)) {
		nodes = append(nodes, c.kubeNodes[name])
	}
	return nodes
}

func (c *Cluster) findKubeNode(name string) *kubeNode {
	nodes := c.listKubeNodes()
	if i := slices.IndexFunc(nodes, func(n *kubeNode) bool { return n.name == name }); i >= 0 {
		return nodes[i]
	}
	return nil
}

// KubeNodes returns the downstream cluster's Nodes by name, whether or not its API answers.
func (c *Cluster) KubeNodes() map[string]corev1.Node {
	nodes := map[string]corev1.Node{}
	c.locked(func() {
		for _, n := range c.listKubeNodes() {
			nodes[n.name] = c.nodeObject(n)
		}
	})
	return nodes
}

func (c *Cluster) isReady(n *kubeNode) bool {
	return !n.notReady && !slices.Contains([]string{unavailable, DrainedAndDown, "registering"}, c.states[n.name])
}

func (c *Cluster) isUnschedulable(n *kubeNode) bool {
	return n.cordoned || c.editsOf(n).cordoned || closedToPods(c.states[n.name])
}

// memberFails reports whether a host that is up has an etcd member that is not: BreakEtcd broke it, or its real process has ended.
func (c *Cluster) memberFails(n *kubeNode) bool {
	return n.etcd && c.isReady(n) && (c.brokenEtcd[n.name] || c.etcd != nil && !slices.Contains(c.etcd.Running(), n.name))
}

// memberIsHealthy reports whether an etcd Node's member votes and answers. A Node that was never Ready can have such a member.
func (c *Cluster) memberIsHealthy(n *kubeNode) bool {
	if n.machine != nil && n.machine.neverReady {
		return n.machine.member && !c.brokenEtcd[n.name]
	}
	return c.isReady(n) && !c.memberFails(n)
}

// internalIPs lists the addresses that the host registered with. A dual-stack host gives two, with a comma between them.
func (n *kubeNode) internalIPs() []string {
	return strings.FieldsFunc(cmp.Or(n.internalAddress, n.address), func(r rune) bool { return r == ',' })
}

func (n *kubeNode) internalIP() string { return cmp.Or(n.internalIPs()...) }

func (n *kubeNode) labels() map[string]string {
	labels := map[string]string{corev1.LabelHostname: n.name}
	// RKE1 also has its own spelling of the control plane's label.
	roles := map[string]bool{"etcd": n.etcd, "control-plane": n.controlPlane, "controlplane": n.controlPlane && n.machine == nil, "worker": n.worker}
	for role, has := range roles {
		if has {
			labels["node-role.kubernetes.io/"+role] = "true"
		}
	}
	if n.machine != nil {
		for pair := range strings.SplitSeq(n.machine.Labels, ",") {
			if key, value, ok := strings.Cut(pair, "="); ok {
				labels[key] = value
			}
		}
		labels[machineLabel] = n.machine.UID
	}
	return labels
}

func (n *kubeNode) annotations() map[string]string {
	if n.machine == nil || n.machine.NodeRef == "" {
		return nil
	}
	return map[string]string{machineAnnotation: n.machine.Name}
}

// nodeObject builds the Node as the downstream API serves it.
func (c *Cluster) nodeObject(n *kubeNode) corev1.Node {
	node := corev1.Node{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
		ObjectMeta: metav1.ObjectMeta{
			Name: n.name, UID: types.UID(n.uid), CreationTimestamp: metav1.NewTime(c.created), Labels: n.labels(),
			Annotations: merged(c.editsOf(n).annotations, n.annotations()),
		},
		Spec:   corev1.NodeSpec{Unschedulable: c.isUnschedulable(n)},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{c.readyCondition(n)}},
	}
	if c.apiServer == nil {
		node.ResourceVersion = strconv.Itoa(c.editsOf(n).version)
	}
	if n.deleting {
		node.DeletionTimestamp = new(metav1.Now())
	}
	if n.etcd && n.machine != nil {
		voter := corev1.NodeCondition{Type: "EtcdIsVoter", Status: corev1.ConditionTrue, Reason: "MemberNotLearner"}
		if !c.memberIsHealthy(n) {
			voter.Status, voter.Reason = corev1.ConditionFalse, "Unhealthy"
		}
		voter.LastHeartbeatTime = metav1.Now()
		node.Status.Conditions = append(node.Status.Conditions, voter)
	}
	for _, ip := range n.internalIPs() {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip})
	}
	node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeHostName, Address: n.name})
	return node
}

func (c *Cluster) readyCondition(n *kubeNode) corev1.NodeCondition {
	ready := corev1.NodeCondition{Type: corev1.NodeReady, LastHeartbeatTime: metav1.Now()}
	switch {
	case c.isReady(n):
		ready.Status, ready.Reason = corev1.ConditionTrue, "KubeletReady"
	case n.notReady:
		ready.Status, ready.Reason, ready.Message = corev1.ConditionFalse, "KubeletNotReady", "cni plugin not initialized"
	default:
		ready.Status, ready.Reason, ready.Message = corev1.ConditionUnknown, "NodeStatusUnknown", "Kubelet stopped posting node status."
		ready.LastTransitionTime = metav1.NewTime(c.changed[n.name])
		ready.LastHeartbeatTime = ready.LastTransitionTime
	}
	return ready
}
