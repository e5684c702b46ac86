package cluster

import (
	"context"
	"slices"
	"strings"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file drains a node by evicting its pods. Rancher's own drain is of no use here: it takes an API token, serves only
// workers, and would evict the very pod that asked for it.

// upgradeJobLabel is on the pods of the system-upgrade-controller's jobs, which run nodegate and patch the host.
const upgradeJobLabel = "upgrade.cattle.io/controller"

// staticPodAnnotation is on the pods that a kubelet runs from files.
const staticPodAnnotation = "kubernetes.io/config.mirror"

func podName(pod rancher.Pod) string { return pod.Metadata.Namespace + "/" + pod.Metadata.Name }

// controllerOf returns the object that would make a pod again. Its Kind is empty if there is none.
func controllerOf(pod rancher.Pod) meta.OwnerReference {
	if owner := meta.GetControllerOf(&meta.ObjectMeta{OwnerReferences: pod.Metadata.OwnerReferences}); owner != nil {
		return *owner
	}
	return meta.OwnerReference{}
}

// cameBack reports whether a pod is the successor of one that this drain began with. A pod that tolerates the cordon, as the
// operators of Calico and Cilium do, is put back on the emptied node as often as it is evicted. kubectl too evicts it only once.
func (m *Maintainer) cameBack(pod rancher.Pod) bool {
	owner := controllerOf(pod).UID
	return owner != "" && !slices.ContainsFunc(m.firstPods, func(first rancher.Pod) bool { return first.Metadata.UID == pod.Metadata.UID }) &&
		slices.ContainsFunc(m.firstPods, func(first rancher.Pod) bool { return controllerOf(first).UID == owner })
}

// staysOnNode reports whether a drain leaves a pod alone, because it belongs to its node or has finished.
// A pod that is being deleted also shows as finished while its volumes are unmounted, and that is waited for.
func staysOnNode(pod rancher.Pod) bool {
	_, static := pod.Metadata.Annotations[staticPodAnnotation]
	_, patches := pod.Metadata.Labels[upgradeJobLabel]
	finished := pod.Status.Phase == "Succeeded" || pod.Status.Phase == "Failed"
	return static || patches || finished && pod.Metadata.DeletionTimestamp == "" || controllerOf(pod).Kind == "DaemonSet"
}

// podsToEvict lists the pods that have yet to leave the node. It refuses if one of them would be lost for good.
func (m *Maintainer) podsToEvict(ctx context.Context, kube rancher.Kube, n *rancher.KubeNode) (leaving []rancher.Pod, err error) {
	pods, err := kube.Pods(ctx, n.Metadata.Name)
	if err != nil {
		return nil, err
	}
	var unmanaged []string
	for _, pod := range slices.DeleteFunc(pods, staysOnNode) {
		switch stopping := pod.Metadata.DeletionTimestamp != ""; {
		case stopping && n.Silent():
			// Only its kubelet can confirm that a pod has stopped.
			m.result.Skipped = append(m.result.Skipped, "the wait for "+podName(pod)+" to stop, because the node is down")
		case m.cameBack(pod):
			m.result.Skipped = append(m.result.Skipped, "the eviction of "+podName(pod)+", which was put on the node despite its cordon")
		case !stopping && controllerOf(pod).Kind == "" && !m.terms.Unmanaged:
			unmanaged = append(unmanaged, podName(pod))
		default:
			leaving = append(leaving, pod)
		}
	}
	if len(unmanaged) > 0 {
		return nil, fault.Refused.New("pod-unmanaged", "no controller would make these pods again: %s", strings.Join(unmanaged, ", ")).
			Fix("Move or delete them. To lose them, add --evict-unmanaged.")
	}
	return leaving, nil
}

// evict asks once for each pod's eviction, and returns a retry.Wait unless there is no pod left.
func (m *Maintainer) evict(ctx context.Context, kube rancher.Kube, pods []rancher.Pod) error {
	if len(pods) == 0 {
		return nil
	}
	if m.firstPods == nil {
		m.firstPods = pods
	}
	var left []string
	for _, pod := range pods {
		var held string
		if pod.Metadata.DeletionTimestamp == "" {
			var err error
			// One pod's error, such as that of a pod under two budgets, must not keep the pods after it from going.
			if held, err = kube.Evict(ctx, pod); fault.Final(err) || ctx.Err() != nil {
				return err
			} else if err != nil {
				held = err.Error()
			}
		}
		if held == "" {
			m.noteEviction(pod)
			held = "stopping"
		}
		left = append(left, podName(pod)+" ("+held+")")
	}
	return retry.Wait{
		Reason: reasonDraining, What: "these pods to leave the node: " + strings.Join(left, ", "),
		Remedy: "Give their disruption budgets room, then run the command again.",
	}
}

func (m *Maintainer) noteEviction(pod rancher.Pod) {
	if pod.Metadata.DeletionTimestamp == "" && !slices.Contains(m.result.Evicted, podName(pod)) {
		m.result.Changed, m.result.Evicted = true, append(m.result.Evicted, podName(pod))
		m.result.EmptyDirs = append(m.result.EmptyDirs, emptyDirs(pod)...)
	}
}
