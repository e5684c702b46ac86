package config

import (
	"maps"
	"regexp"
	"slices"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration"
)

// A kubelet may give its own Node no label in Kubernetes' domains, apart from these. See IsKubeletLabel in
// staging/src/k8s.io/kubelet/pkg/apis/well_known_labels.go of kubernetes/kubernetes at 1c7b3d91.
var (
	kubernetesDomain = regexp.MustCompile(`^([^/]+\.)?(kubernetes|k8s)\.io/`)
	kubeletDomain    = regexp.MustCompile(`^([^/]+\.)?(kubelet|node)\.kubernetes\.io/`)
	kubeletLabel     = regexp.MustCompile(`^(kubernetes\.io/(hostname|os|arch)|beta\.kubernetes\.io/(instance-type|os|arch)|` +
		`(topology|failure-domain\.beta)\.kubernetes\.io/(zone|region))$`)
)

// checkReservedLabels refuses a label that would stop the kubelet from starting. RKE2 and K3s pass labels to the kubelet
// as a flag, and Rancher keeps a Machine's first labels for good. RKE1 sets labels through the API, which takes any.
func checkReservedLabels(s *Settings) error {
	if s.Method != registration.SystemAgent {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(s.LabelTemplates)) {
		if kubernetesDomain.MatchString(key) && !kubeletDomain.MatchString(key) && !kubeletLabel.MatchString(key) {
			return fault.Usage.New("label-reserved", "the label %s is reserved by Kubernetes, and the kubelet would not start with it", key).
				Fix("Leave it out, and set it with kubectl label node once the host has joined. Or use the prefix node.kubernetes.io/.")
		}
	}
	return nil
}
