package removal

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/internal/ledger"
	"github.com/nodegate/nodegate/agent/internal/method"
	"github.com/nodegate/nodegate/agent/internal/slots"
	"github.com/nodegate/nodegate/agent/internal/target"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// outsider is the id under which a removal from outside holds a node's etcd slot. It is the same on every machine and in
// every run, so that the slot itself is the record of a removal that was cut off, and no file is needed.
const outsider = "remove"

// Step is the removal of one node.
type Step struct {
	NodeName string   `json:"nodeName"`
	Machine  string   `json:"machine,omitempty"`
	Roles    []string `json:"roles"`
	// State is Rancher's word for the node when the plan was made, or "absent" if it did not list one.
	State string `json:"state"`
	// Skipped says what is left undone because the node is down.
	Skipped []string `json:"skipped,omitempty"`

	// node is nil if Rancher does not list it.
	node *rancherapi.Node
}

// Outside removes nodes from a machine that is none of them.
type Outside struct {
	// Target must have its Cluster.
	Target target.Target
	Log    logrus.FieldLogger
	// Force is Rules.Force. It also lets a half-joined etcd node go.
	Force bool

	// Plan sets these. holder is who holds the cluster's etcd slot, as NODE/ID, and down names the nodes that are down.
	holder string
	down   []string
}

func (o *Outside) etcdSlot() string { return method.Of(o.Target.Cluster).EtcdSlot(o.Target.Cluster) }

func (o *Outside) holdsSlot(name string) bool {
	return strings.HasPrefix(strings.ToLower(o.holder), strings.ToLower(name)+"/")
}

// Plan finds the named nodes and puts them in a safe order. It refuses, with nothing changed, unless all of them may go.
func (o *Outside) Plan(ctx context.Context, names []string) (steps []Step, err error) {
	if o.holder, err = o.slots(ledger.InMemory(outsider, nil)).EtcdHolder(ctx, o.etcdSlot()); err != nil {
		return nil, err
	}
	all, err := o.listWith(ctx, names)
	if err != nil {
		return nil, err
	}
	var leaving rancherapi.Nodes
	for _, name := range names {
		node, err := Find(all, name)
		switch {
		case err != nil:
			return nil, err
		case node == nil:
			steps = append(steps, Step{NodeName: name, Roles: []string{}, State: "absent"})
		case !slices.ContainsFunc(leaving, Same(*node)):
			leaving = append(leaving, *node)
		}
	}
	Order(leaving)
	// A node that holds the etcd slot goes first, since every other etcd node would wait for that slot.
	if i := slices.IndexFunc(leaving, func(n rancherapi.Node) bool { return o.holdsSlot(n.Name()) }); i > 0 {
		leaving = slices.Concat(leaving[i:i+1], leaving[:i], leaving[i+1:])
	}
	for _, node := range all.Where(func(n rancherapi.Node) bool { return !n.Healthy() }) {
		o.down = append(o.down, node.Name())
	}
	for _, node := range leaving {
		steps = append(steps, stepFor(node))
	}
	return steps, Rehearse(o.Target.Cluster, all, leaving, o.rulesFor)
}

// listWith lists the cluster's nodes. It believes that a name is not among them only once that has lasted.
func (o *Outside) listWith(ctx context.Context, names []string) (all rancherapi.Nodes, err error) {
	timing := o.Target.Timing()
	missing := retry.Patience{Limit: timing.Absence}
	err = timing.Polling().Until(ctx, nil, nodeList, func() (err error) {
		if _, all, err = o.Target.Nodes(ctx, func(rancherapi.Node) bool { return false }); err != nil {
			return err
		}
		if len(all) == 0 || o.removalOf(Step{}, &state.Join{}).isBlank(nil, all) {
			missing.Reset()
			return nodeList
		}
		for _, name := range names {
			if node, err := Find(all, name); node == nil && err == nil && !missing.Lasted() {
				return retry.Wait{Reason: "confirming-removal", What: "Rancher to confirm that it does not list " + name}
			}
		}
		return nil
	})
	return all, err
}

func stepFor(node rancherapi.Node) Step {
	step := Step{NodeName: node.Name(), Machine: node.Machine, State: node.State, Roles: node.Roles(), node: &node}
	if node.Worker && !node.Healthy() && !node.Pending() && !node.Removing() {
		step.Skipped = append(step.Skipped, "the drain, because the node is down")
	}
	step.Skipped = append(step.Skipped, "the cleanup of its host; run \"nodegate clean\" there before it is used again")
	return step
}

// rulesFor stands in for a look at the host. A pending etcd node may be a member already, unless a lease store shows that
// its turn has not come.
func (o *Outside) rulesFor(node rancherapi.Node) Rules {
	mayBeMember := node.Etcd && !o.Force && (!o.Target.Settings.Lease.Enabled() || o.holdsSlot(node.Name()))
	return Rules{KubernetesHasRun: !node.Pending() || mayBeMember, HasEtcdData: mayBeMember, Force: o.Force}
}

func (o *Outside) slots(l *ledger.Ledger) slots.Client {
	return slots.Client{Settings: o.Target.Settings, Link: o.Target.Link, Ledger: l, Log: o.Log}
}

func (o *Outside) removalOf(step Step, join *state.Join) Removal {
	l := ledger.InMemory(outsider, join)
	r := Removal{
		Target: o.Target, Ledger: l, Slots: o.slots(l), Log: o.Log, AlreadyDown: o.down,
		IsNode: func(rancherapi.Node) bool { return false }, Rules: Rules{KubernetesHasRun: true},
	}
	if step.node != nil {
		r.IsNode, r.Rules = Same(*step.node), o.rulesFor(*step.node)
	}
	return r
}

// Carry removes one node of the plan, and returns once the cluster has recovered.
func (o *Outside) Carry(ctx context.Context, step Step) error {
	if step.node == nil && !o.holdsSlot(step.NodeName) {
		return nil
	}
	// Leaving is set, so that a node which somebody else deletes meanwhile counts as removed.
	join := &state.Join{Node: registration.Node{Name: step.NodeName}, Attempted: true, Registered: true, Joined: true, Leaving: true}
	r := o.removalOf(step, join)
	// A host that died while it joined or left still holds the slot, and a removal that was cut off may have pinned it.
	// Either way nobody else can change etcd, so the slot is left as it is until the cluster has recovered.
	r.SlotHeld = o.holdsSlot(step.NodeName)
	if step.node != nil {
		node, err := r.Admit(ctx)
		if err == nil && node != nil {
			err = r.Remove(ctx, *node)
		}
		if err != nil {
			return err
		}
	}
	if err := r.AwaitRecovery(ctx); err != nil {
		return o.explainStuck(step, err)
	}
	if r.SlotHeld {
		return r.Slots.FreeEtcd(ctx, o.etcdSlot(), o.holder)
	}
	return r.Slots.ReleaseEtcd(ctx)
}

// explainStuck points to the repair for an RKE1 node whose record outlives its dead host.
func (o *Outside) explainStuck(step Step, err error) error {
	if o.Target.Cluster.RKE == nil || fault.ReasonOf(err) != reasonBeingRemoved || errors.Is(err, context.Canceled) {
		return err
	}
	return fault.KindOf(err).New(reasonBeingRemoved, "%w", err).
		Fix("If its host was destroyed first, run \"nodegate repair ghost-node --node " + step.NodeName + "\", and then this command again.")
}
