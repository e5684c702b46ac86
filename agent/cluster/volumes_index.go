package cluster

import (
	"slices"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodegate/nodegate/registration/rancher"
)

// storage is what a cluster shows of its bound volumes, with indexes by which those that may be on one node are found.
type storage struct {
	volumes []rancher.Volume
	// byValue has each volume under every value that its node affinity asks for. Longhorn's are under the nodes of their replicas.
	// anywhere has the volumes that no such value ties down. Both hold places in volumes.
	byValue  map[string][]int
	anywhere []int
	// replicas has Longhorn's, by the name of their volume.
	replicas map[string][]rancher.Replica
}

func newStorage(volumes []rancher.Volume, replicas []rancher.Replica) storage {
	s := storage{volumes: volumes, byValue: map[string][]int{}, replicas: map[string][]rancher.Replica{}}
	for _, r := range replicas {
		s.replicas[r.Spec.VolumeName] = append(s.replicas[r.Spec.VolumeName], r)
	}
	for i, v := range volumes {
		values, isTiedDown := affinityValues(v)
		if v.Spec.CSI.Driver == longhornDriver {
			values, isTiedDown = nil, len(replicas) > 0
			for _, r := range s.replicas[v.Spec.CSI.VolumeHandle] {
				values = append(values, r.Spec.NodeID)
			}
		}
		for _, value := range values {
			s.byValue[value] = append(s.byValue[value], i)
		}
		if !isTiedDown && (v.Spec.CSI.Driver == longhornDriver || isFolder(v)) {
			s.anywhere = append(s.anywhere, i)
		}
	}
	return s
}

// affinityValues returns the values that a volume's node affinity asks for. isTiedDown means that only a node with one of them fits.
func affinityValues(v rancher.Volume) (values []string, isTiedDown bool) {
	terms := v.Spec.NodeAffinity.Required.NodeSelectorTerms
	isTiedDown = len(terms) > 0
	for _, term := range terms {
		before := len(values)
		for _, r := range requirementsOf(term) {
			if r.Operator == meta.LabelSelectorOpIn {
				values = append(values, r.Values...)
			}
		}
		_, err := selectorOf(term)
		isTiedDown = isTiedDown && len(values) > before && err == nil
	}
	return values, isTiedDown
}

func isFolder(v rancher.Volume) bool { return v.Spec.Local != nil || v.Spec.HostPath != nil }

func requirementsOf(term rancher.NodeTerm) []meta.LabelSelectorRequirement {
	return slices.Concat(term.MatchExpressions, term.MatchFields)
}

func selectorOf(term rancher.NodeTerm) (labels.Selector, error) {
	return meta.LabelSelectorAsSelector(&meta.LabelSelector{MatchExpressions: requirementsOf(term)})
}

// candidates returns the places of the volumes that may be on a node.
func (s storage) candidates(node rancher.Node) []int {
	places := slices.Concat(s.anywhere, s.byValue[node.Name()])
	sets := []map[string]string{node.Labels, node.CustomConfig.Label}
	if node.Kube != nil {
		sets = append(sets, node.Kube.Metadata.Labels)
	}
	for _, set := range sets {
		for _, value := range set {
			places = append(places, s.byValue[value]...)
		}
	}
	slices.Sort(places)
	return slices.Compact(places)
}
