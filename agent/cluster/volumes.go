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

// storage is what a cluster shows of the data on one node.
type storage struct {
	// volumes holds only those that are bound.
	volumes  []rancher.Volume
	replicas []rancher.Replica
	// pods are those on the node.
	pods []rancher.Pod
}

// parallelRequests bounds the requests that are sent at once about the nodes of one plan.
const parallelRequests = 10

// noteLosses reads the cluster's storage, and sets in each step what would be lost with its node after the steps before it.
func (c *Cluster) noteLosses(ctx context.Context, s Snapshot, steps []Step) error {
	hasData := func(step Step) bool {
		// A pending node has no Node yet, so any volume that goes by its name is that of an earlier host.
		n := step.Node()
		return step.State != Absent && !n.Removing() && (n.Kube != nil || !n.Pending())
	}
	if s.Stale != nil || !slices.ContainsFunc(steps, hasData) {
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
		if s, data.pods = s.without(step.Node()), pods[i]; hasData(step) {
			steps[i].Losses = Losses{EmptyDirs: data.emptyDirs(), AbandonedVolumes: data.soleCopies(step.Node(), s.Nodes)}
		}
	}
	return nil
}

// readVolumes returns the part of storage that is the same for every node.
func readVolumes(ctx context.Context, kube rancher.Kube) (s storage, err error) {
	if s.volumes, err = kube.Volumes(ctx); err != nil {
		return s, err
	}
	s.volumes = slices.DeleteFunc(s.volumes, func(v rancher.Volume) bool { return v.Status.Phase != "Bound" })
	if slices.ContainsFunc(s.volumes, func(v rancher.Volume) bool { return v.Spec.CSI.Driver == longhornDriver }) {
		s.replicas, err = kube.Replicas(ctx)
	}
	return s, err
}

// emptyDirs names the pods that lose an emptyDir volume with the node.
func (s storage) emptyDirs() (pods []string) {
	for _, pod := range s.pods {
		if slices.ContainsFunc(pod.Spec.Volumes, func(v rancher.PodVolume) bool { return v.EmptyDir != nil }) {
			pods = append(pods, pod.Metadata.Namespace+"/"+pod.Metadata.Name)
		}
	}
	return pods
}

// soleCopies names the claims whose data is on the node, and is not shown to be on any of the others.
func (s storage) soleCopies(node rancher.Node, others rancher.Nodes) (claims []string) {
	for _, v := range s.volumes {
		claim := v.Spec.ClaimRef.Namespace + "/" + v.Spec.ClaimRef.Name
		switch {
		case v.Spec.CSI.Driver == longhornDriver && len(s.replicas) == 0:
			claims = append(claims, claim+" (Longhorn lists no replicas, so its copies are unknown)")
		case v.Spec.CSI.Driver == longhornDriver:
			if s.isLastReplica(v, node, others) {
				claims = append(claims, claim)
			}
		case s.isOnDiskOf(v, node, others):
			claims = append(claims, claim)
		}
	}
	slices.Sort(claims)
	return claims
}

// isLastReplica reports whether a Longhorn volume has a replica on the node, and no whole one on a node that stays.
// A node that is closed to pods does not count as staying, since another run may be removing it.
func (s storage) isLastReplica(v rancher.Volume, node rancher.Node, others rancher.Nodes) bool {
	var here, elsewhere bool
	for _, r := range s.replicas {
		if r.Spec.VolumeName != v.Spec.CSI.VolumeHandle {
			continue
		}
		here = here || r.Spec.NodeID == node.Name()
		elsewhere = elsewhere || r.Spec.HealthyAt != "" && r.Spec.FailedAt == "" && slices.ContainsFunc(others, func(n rancher.Node) bool {
			return n.Name() == r.Spec.NodeID && n.Healthy() && n.Kube != nil && n.Kube.Ready() && !n.Kube.Spec.Unschedulable
		})
	}
	return here && !elsewhere
}

// isOnDiskOf reports whether a volume's data is in a folder or on a disk of the node's host.
func (s storage) isOnDiskOf(v rancher.Volume, node rancher.Node, others rancher.Nodes) bool {
	terms := v.Spec.NodeAffinity.Required.NodeSelectorTerms
	fitsWith := func(n rancher.Node, registered labels.Set) bool {
		return slices.ContainsFunc(terms, func(term rancher.NodeTerm) bool { return selects(term, n, registered) })
	}
	// The labels that a host registered with may be out of date, so they can show that the data is here, but not that it is elsewhere.
	fitsHere := fitsWith(node, nil) || node.Kube == nil && fitsWith(node, labels.Merge(node.Labels, node.CustomConfig.Label))
	fitsElsewhere := slices.ContainsFunc(others, func(n rancher.Node) bool { return fitsWith(n, nil) })
	// Any driver ties a volume to a node by that node's name if it keeps the data there, as LVM and ZFS drivers do.
	// A driver that mirrors the data names each node that has a copy. A volume that is tied only to a zone is on the network.
	var namesNode, namesOnlyNode bool
	for _, term := range terms {
		for _, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			if r.Operator == meta.LabelSelectorOpIn && slices.Contains(r.Values, node.Name()) {
				namesNode, namesOnlyNode = true, namesOnlyNode || len(terms) == 1 && len(r.Values) == 1
			}
		}
	}
	switch {
	case namesOnlyNode, namesNode && !fitsElsewhere:
		return true
	case v.Spec.Local == nil && v.Spec.HostPath == nil, len(terms) > 0 && !fitsHere:
		return false
	case len(terms) > 0 && !fitsElsewhere:
		return true
	}
	// The volume may be on any of several nodes, and its data is where its pod runs.
	return s.uses(v)
}

// selects reports whether a node meets a term. A node whose Node is gone is known only by its name and the registered labels.
func selects(term rancher.NodeTerm, n rancher.Node, registered labels.Set) bool {
	set := labels.Merge(registered, labels.Set{hostnameLabel: n.Name(), "metadata.name": n.Name()})
	if n.Kube != nil {
		maps.Copy(set, n.Kube.Metadata.Labels)
	}
	selector, err := meta.LabelSelectorAsSelector(&meta.LabelSelector{MatchExpressions: slices.Concat(term.MatchExpressions, term.MatchFields)})
	// A term that cannot be judged, such as one that compares numbers, may select any node.
	return err != nil || selector.Matches(set)
}

// uses reports whether a pod on the node mounts a volume. A DaemonSet's pods do not count, since they mount a path of every node.
func (s storage) uses(v rancher.Volume) bool {
	return slices.ContainsFunc(s.pods, func(pod rancher.Pod) bool {
		onEveryNode := slices.ContainsFunc(pod.Metadata.OwnerReferences, func(o meta.OwnerReference) bool { return o.Kind == "DaemonSet" })
		return !onEveryNode && pod.Metadata.Namespace == v.Spec.ClaimRef.Namespace &&
			slices.ContainsFunc(pod.Spec.Volumes, func(mounted rancher.PodVolume) bool {
				return mounted.PersistentVolumeClaim.ClaimName == v.Spec.ClaimRef.Name
			})
	})
}
