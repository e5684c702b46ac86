package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file begins and ends a node's maintenance. All its progress is in the cluster: the mark on the Node, and the pinned lock.
// The lock is pinned before the mark is written and freed after the mark is removed, so a pinned lock with no mark is only
// what a killed run has left, and the next run that needs it takes it over.

// MaintenanceTerms are the conditions on which an operator begins or ends a maintenance.
type MaintenanceTerms struct {
	// DryRun judges the cluster once, and writes nothing.
	DryRun bool
	// Downtime accepts a cluster that is too small to spare the node.
	Downtime bool
	// Unmanaged lets the drain evict pods that no controller will make again.
	Unmanaged bool
	// Rebooted makes End wait for a later boot than that of the latest Begin.
	Rebooted bool
	// Boot is the present boot of the node's host. It is empty unless the command runs there.
	Boot string
}

// Maintenance is what Begin or End did, or would do.
type Maintenance struct {
	NodeName string `json:"nodeName"`
	DryRun   bool   `json:"dryRun"`
	// Changed says whether this run wrote the Node or evicted a pod, or would.
	Changed bool `json:"changed"`
	// Cordoned says whether the command leaves the node closed to pods.
	Cordoned bool `json:"cordoned"`
	// Evicted names the pods that this run evicted, and EmptyDirs those of them that lose an emptyDir volume.
	Evicted   []string `json:"evicted,omitempty"`
	EmptyDirs []string `json:"emptyDirs,omitempty"`
	// Skipped says what is left undone.
	Skipped []string `json:"skipped,omitempty"`

	// seen is set once all that was asked has been seen to be true.
	seen bool
}

// Unmet returns an error unless the run saw all that it was asked for.
func (m *Maintenance) Unmet() error { return fault.Unseen(m.seen, "the node is as it was asked to be") }

// gate is what a credential can see and lock of a node's cluster: all of it with an API token, or one Node with a kubelet's.
type gate interface {
	kube(context.Context) (rancher.Kube, error)
	// admit returns the Node once a look that was taken under the locks shows that the cluster can spare it.
	// drains is false if no other node could take its pods.
	admit(context.Context, MaintenanceTerms) (n *rancher.KubeNode, drains bool, err error)
	// pin makes the locks outlast this run, and reports whether a lease store's etcd slot is among them.
	pin(context.Context) (slot bool, err error)
	// well returns the Node, or a retry.Wait unless the node does the work of each of its roles.
	well(context.Context) (*rancher.KubeNode, error)
	// release frees the locks of the node's maintenance, whichever run took them.
	release(context.Context) error
	// explain words an error for the credential that met it.
	explain(error) error
	close(context.Context)
}

// Maintainer is one run that begins or ends the maintenance of one node.
type Maintainer struct {
	access Access
	gate   gate
	terms  MaintenanceTerms
	result Maintenance
	// marked is set once this run has seen the Node's mark.
	marked bool
	// firstPods holds the pods that had to leave when the Node was first seen with this maintenance's cordon.
	firstPods []rancher.Pod
}

func newMaintainer(a Access, g gate, node string, terms MaintenanceTerms) *Maintainer {
	return &Maintainer{access: a, gate: g, terms: terms, result: Maintenance{NodeName: node, DryRun: terms.DryRun}}
}

// until repeats a step until it succeeds. A dry run does not wait for the cluster to change, and says what a real run would wait for.
func (m *Maintainer) until(ctx context.Context, wait retry.Wait, step func(context.Context) error) error {
	return m.access.poll(ctx, wait, func() error {
		err := m.gate.explain(step(ctx))
		if pending, isWait := errors.AsType[retry.Wait](err); isWait && m.terms.DryRun && !fault.Final(err) {
			return fault.Timeout.New(pending.Reason, "a real run would wait for %s", pending.What).Fix(pending.Remedy)
		}
		return err
	})
}

// Begin returns once the node is marked and drained, its locks are pinned, and the cluster can spare it.
// A run that fails after it has marked the Node leaves all as it is, for Begin to resume or for End to undo.
func (m *Maintainer) Begin(ctx context.Context) (*Maintenance, error) {
	defer m.gate.close(ctx)
	wait := retry.Wait{Reason: reasonDraining, What: "the node to be drained", Remedy: "Run the command again, with a longer --timeout if need be."}
	if err := m.until(ctx, wait, m.advance); err != nil {
		if m.marked && !m.terms.DryRun {
			m.access.Log.Warnf("%s stays in maintenance, and must not go down yet; to call that off, run: nodegate maintain end", m.result.NodeName)
		}
		return nil, err
	}
	m.result.seen = true
	return &m.result, nil
}

// advance takes Begin as far as it can go now. It judges the cluster anew each time, since a drain can take long.
func (m *Maintainer) advance(ctx context.Context) error {
	n, drains, err := m.gate.admit(ctx, m.terms)
	if err != nil {
		return err
	}
	if m.marked && n.Mark() == nil {
		m.marked = false
		return fault.Refused.New("maintenance-ended", "another run has ended the maintenance of %s", n.Metadata.Name).Fix("Do not take the node down.")
	}
	m.marked, m.result.Cordoned, m.result.Skipped = n.Mark() != nil, drains || n.Spec.Unschedulable, nil
	kube, err := m.gate.kube(ctx)
	if err != nil {
		return err
	}
	var pods []rancher.Pod
	if !drains {
		m.result.Skipped = []string{"the drain, because no other node could take its pods"}
	} else if pods, err = m.podsToEvict(ctx, kube, n); err != nil {
		return err
	}
	// A Begin that is repeated after a reboot permits another one, which is then the one that End may be asked to wait for.
	needsMark := !m.marked || drains && !n.Spec.Unschedulable || n.Mark().BootID != n.Status.NodeInfo.BootID
	if m.terms.DryRun {
		m.result.Changed = needsMark
		for _, pod := range pods {
			m.noteEviction(pod)
		}
		return nil
	}
	slot, err := m.gate.pin(ctx)
	if err != nil {
		return err
	}
	if needsMark || slot && !n.Mark().Slot {
		return m.mark(ctx, kube, n, slot)
	}
	return m.evict(ctx, kube, pods)
}

// mark writes the mark and the cordon. The drain starts only once a later look shows them.
func (m *Maintainer) mark(ctx context.Context, kube rancher.Kube, n *rancher.KubeNode, slot bool) error {
	mark := n.Mark()
	if mark == nil {
		mark = &rancher.Mark{Since: time.Now().UTC().Truncate(time.Second)}
	}
	mark.BootID = n.Status.NodeInfo.BootID
	mark.Cordoned, mark.Slot = mark.Cordoned || m.result.Cordoned && !n.Spec.Unschedulable, mark.Slot || slot
	err := kube.SetMark(ctx, n, mark, m.result.Cordoned)
	if fault.Final(err) && !m.marked {
		return errors.Join(err, m.gate.release(ctx))
	}
	if err != nil {
		return err
	}
	m.result.Changed, m.firstPods = true, nil
	return retry.Wait{Reason: reasonDraining, What: "the node to be drained"}
}

// End returns once the node has been shown to be well, has lost its mark and our cordon, and its locks are free.
// It does the same for a node that is not in maintenance, which finishes the work of a run that was killed.
func (m *Maintainer) End(ctx context.Context) (*Maintenance, error) {
	defer m.gate.close(ctx)
	proof := comeback{steady: retry.Patience{Limit: m.access.Timing().Absence}}
	err := m.until(ctx, awaitBack("the node to be well"), func(ctx context.Context) error {
		kube, n, err := m.proveBack(ctx, &proof)
		if err != nil {
			return err
		}
		mark := n.Mark()
		if m.result.Cordoned = n.Spec.Unschedulable && (mark == nil || !mark.Cordoned); mark == nil {
			return nil
		}
		// Only the mark tells of the slot, so it stays for a run that can free that.
		if mark.Slot && !KeepsEtcdSlots(m.access.Settings) {
			return fault.Timeout.New("etcd-slot-not-released", "the maintenance also holds the etcd slot of a lease store, and none is configured").
				Fix("Run the command again with --lease-kubeconfig or --lease-token-file.")
		}
		if m.result.Changed = true; m.terms.DryRun {
			return nil
		}
		return kube.SetMark(ctx, n, nil, m.result.Cordoned)
	})
	if err == nil && !m.terms.DryRun {
		err = m.until(ctx, retry.Wait{Reason: reasonLockUnreachable, What: "the cluster's lock to be freed", Remedy: seeToConnection}, m.gate.release)
	}
	if err != nil {
		return nil, err
	}
	if m.result.seen = true; m.result.Cordoned {
		m.result.Skipped = []string{"the uncordon, because somebody else cordoned the node"}
	}
	return &m.result, nil
}

func awaitBack(what string) retry.Wait {
	return retry.Wait{
		Reason: "node-not-back", What: what,
		Remedy: "See why with \"nodegate doctor\", then run the command again. If the host is gone for good, use \"nodegate remove\".",
	}
}

// comeback is the proof so far that a node is back.
type comeback struct {
	// steady times how long the node has been well in boot, and beat is its kubelet's heartbeat as of the end of that time.
	steady retry.Patience
	boot   string
	beat   *string
}

func (c *comeback) restart(boot string) {
	c.steady.Reset()
	c.boot, c.beat = boot, nil
}

// proveBack returns the Node once it has been well for the settle time, and its kubelet has reported after that. One look is
// not enough: a Node stays Ready for most of a minute after its host has gone down, and the word on its etcd member lags too.
func (m *Maintainer) proveBack(ctx context.Context, proof *comeback) (kube rancher.Kube, n *rancher.KubeNode, err error) {
	if n, err = m.gate.well(ctx); err == nil {
		err = m.awaitBoot(n)
	}
	if err == nil {
		kube, err = m.gate.kube(ctx)
	}
	if err != nil || m.terms.DryRun {
		proof.restart("")
		return kube, n, err
	}
	if boot := n.Status.NodeInfo.BootID; boot != proof.boot {
		proof.restart(boot)
	}
	unproven := awaitBack("the node to stay well, and its kubelet to report")
	if !proof.steady.Lasted() {
		return kube, n, unproven
	}
	beat, err := kube.Heartbeat(ctx, n)
	if err != nil {
		return kube, n, err
	}
	if proof.beat == nil {
		proof.beat = &beat
	}
	if beat == *proof.beat {
		return kube, n, unproven
	}
	return kube, n, nil
}

// awaitBoot returns a retry.Wait while the Node's status is known to be from before the reboot.
func (m *Maintainer) awaitBoot(n *rancher.KubeNode) error {
	if mark := n.Mark(); m.terms.Rebooted && mark != nil && mark.BootID == n.Status.NodeInfo.BootID {
		return awaitBack("the node to reboot")
	}
	return m.terms.awaitOwnBoot(n)
}

// awaitOwnBoot returns a retry.Wait while a Node reports another boot than that of the host on which the command runs.
func (t MaintenanceTerms) awaitOwnBoot(n *rancher.KubeNode) error {
	if reported := n.Status.NodeInfo.BootID; t.Boot != "" && reported != "" && reported != t.Boot {
		return awaitBack("the Node to report this boot, since its status is from an earlier one or from another host")
	}
	return nil
}
