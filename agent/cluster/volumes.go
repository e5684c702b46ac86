package cluster

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/nodegate/nodegate/registration/rancher"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	longhornDriver = "driver.longhorn.io"
	hostnameLabel  = "kubernetes.io/hostname"
)

// parallelRequests bounds the requests that are sent at once about the nodes of one plan.
const parallelRequests = 10

// noteLosses reads the cluster's storage, and sets in each step what would be lost with its node after the steps before it.
// It drops their nodes from rest.
func (c *Cluster) noteLosses(ctx context.Context, rest *outlook, steps []Step) error {
	hasData := func(step Step) bool {
		// A pending node has no Node yet, so any volume that goes by its name is that of an earlier host.
		n := step.Node()
		return step.State != Absent && !n.Removing() && (n.Kube != nil || !n.Pending())
	}
	if rest.seen.Stale != nil || !slices.ContainsFunc(steps, hasData) {
		return nil //nolint:nilerr // No node is removed on a stale snapshot, so its losses are not needed yet.
	}
	api, err := c.API(ctx)
	if err != nil {
		return err
	}
	kube := api.Kube(c.Info)
	data, err := readVolumes(ctx, kube)
	if err != nil {
		return err
	}
	pods := make([][]rancher.Pod, len(steps))
	var group errgroup.Group
	group.SetLimit(parallelRequests)
	for i, step := range steps {
		if hasData(step) && step.Node().Kube != nil {
			group.Go(func() (err error) {
				pods[i], err = kube.Pods(ctx, step.Node().Kube.Metadata.Name)
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, step := range steps {
		if rest.drop(step.Node()); hasData(step) {
			steps[i].Losses = Losses{EmptyDirs: emptyDirs(pods[i]...), AbandonedVolumes: data.soleCopies(step.Node(), pods[i], rest)}
		}
	}
	return nil
}

func readVolumes(ctx context.Context, kube rancher.Kube) (storage, error) {
	volumes, err := kube.Volumes(ctx)
	if err != nil {
		return storage{}, err
	}
	volumes = slices.DeleteFunc(volumes, func(v rancher.Volume) bool { return v.Status.Phase != "Bound" })
	var replicas []rancher.Replica
	if slices.ContainsFunc(volumes, func(v rancher.Volume) bool { return v.Spec.CSI.Driver == longhornDriver }) {
		replicas, err = kube.Replicas(ctx)
	}
	return newStorage(volumes, replicas), err
}

// emptyDirs names those of the pods that lose an emptyDir volume with their node.
func emptyDirs(all ...rancher.Pod) (pods []string) {
	for _, pod := range all {
		if slices.ContainsFunc(pod.Spec.Volumes, func(v rancher.PodVolume) bool { return v.EmptyDir != nil }) {
			pods = append(pods, pod.Metadata.Namespace+"/"+pod.Metadata.Name)
		}
	}
	return pods
}

// soleCopies names the claims whose data is on the node, and is not shown to be on any of the others. pods are the node's.
func (s storage) soleCopies(node rancher.Node, pods []rancher.Pod, others *outlook) (claims []string) {
	for _, i := range s.candidates(node) {
		v := s.volumes[i]
		claim := v.Spec.ClaimRef.Namespace + "/" + v.Spec.ClaimRef.Name
		switch {
		case v.Spec.CSI.Driver == longhornDriver && len(s.replicas) == 0:
			claims = append(claims, claim+" (Longhorn lists no replicas, so its copies are unknown)")
		case v.Spec.CSI.Driver == longhornDriver:
			if s.isLastReplica(v, node, others) {
				claims = append(claims, claim)
			}
		case isOnDiskOf(v, node, pods, others):
			claims = append(claims, claim)
		}
	}
	slices.Sort(claims)
	return claims
}

// isLastReplica reports whether a Longhorn volume has a replica on the node, and no whole one on a node that stays.
// A node that is closed to pods does not count as staying, since another run may be removing it.
func (s storage) isLastReplica(v rancher.Volume, node rancher.Node, others *outlook) bool {
	var here, elsewhere bool
	for _, r := range s.replicas[v.Spec.CSI.VolumeHandle] {
		here = here || r.Spec.NodeID == node.Name()
		elsewhere = elsewhere || r.Spec.HealthyAt != "" && r.Spec.FailedAt == "" && slices.ContainsFunc(others.named(r.Spec.NodeID), func(n rancher.Node) bool {
			return n.Healthy() && n.Kube != nil && n.Kube.Ready() && !n.Kube.Spec.Unschedulable
		})
	}
	return here && !elsewhere
}

// isOnDiskOf reports whether a volume's data is in a folder or on a disk of the node's host.
func isOnDiskOf(v rancher.Volume, node rancher.Node, pods []rancher.Pod, others *outlook) bool {
	terms := v.Spec.NodeAffinity.Required.NodeSelectorTerms
	fitsWith := func(n rancher.Node, registered labels.Set) bool {
		return slices.ContainsFunc(terms, func(term rancher.NodeTerm) bool { return selects(term, n, registered) })
	}
	// The labels that a host registered with may be out of date, so they can show that the data is here, but not that it is elsewhere.
	fitsHere := func() bool {
		return fitsWith(node, nil) || node.Kube == nil && fitsWith(node, labels.Merge(node.Labels, node.CustomConfig.Label))
	}
	fitsElsewhere := func() bool {
		for n := range others.remaining() {
			if fitsWith(n, nil) {
				return true
			}
		}
		return false
	}
	// Any driver ties a volume to a node by that node's name if it keeps the data there, as LVM and ZFS drivers do.
	// A driver that mirrors the data names each node that has a copy. A volume that is tied only to a zone is on the network.
	var namesNode, namesOnlyNode bool
	for _, term := range terms {
		for _, r := range requirementsOf(term) {
			if r.Operator == meta.LabelSelectorOpIn && slices.Contains(r.Values, node.Name()) {
				namesNode, namesOnlyNode = true, namesOnlyNode || len(terms) == 1 && len(r.Values) == 1
			}
		}
	}
	switch {
	case namesOnlyNode, namesNode && !fitsElsewhere():
		return true
	case !isFolder(v), len(terms) > 0 && !fitsHere():
		return false
	case len(terms) > 0 && !fitsElsewhere():
		return true
	}
	// The volume may be on any of several nodes, and its data is where its pod runs.
	return uses(pods, v)
}

// selects reports whether a node meets a term. A node whose Node is gone is known only by its name and the registered labels.
func selects(term rancher.NodeTerm, n rancher.Node, registered labels.Set) bool {
	set := labels.Merge(registered, labels.Set{hostnameLabel: n.Name(), "metadata.name": n.Name()})
	if n.Kube != nil {
		maps.Copy(set, n.Kube.Metadata.Labels)
	}
	selector, err := selectorOf(term)
	// A term that cannot be judged, such as one that compares numbers, may select any node.
	return err != nil || selector.Matches(set)
}

// uses reports whether any of the pods mounts a volume. A DaemonSet's pods do not count, since they mount a path of every node.
func uses(pods []rancher.Pod, v rancher.Volume) bool {
	return slices.ContainsFunc(pods, func(pod rancher.Pod) bool {
		onEveryNode := slices.ContainsFunc(pod.Metadata.OwnerReferences, func(o meta.OwnerReference) bool { return o.Kind == "DaemonSet" })
		return !onEveryNode && pod.Metadata.Namespace == v.Spec.ClaimRef.Namespace &&
			slices.ContainsFunc(pod.Spec.Volumes, func(mounted rancher.PodVolume) bool {
				return mounted.PersistentVolumeClaim.ClaimName == v.Spec.ClaimRef.Name
			})
	})
}
