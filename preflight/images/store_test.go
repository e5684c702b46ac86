package images

import (
	"slices"
	"strings"
	"testing"
)

func TestKindsOf(t *testing.T) {
	for list, want := range map[string][]string{
		"docker.io/rancher/hardened-etcd:v3.5.21-k3s1-build20250411 docker.io/rancher/klipper-lb:v0.4.13": {RKE2},
		"docker.io/rancher/klipper-helm:v0.9.5 docker.io/rancher/local-path-provisioner:v0.0.31":          {K3s},
		"rancher/hyperkube:v1.30.4-rancher1 rancher/rke2-runtime:v1.30.4-rke2r1 rancher/k3s-upgrade:v1":   {RKE1, RKE2, K3s},
		"nginx:1.27 quay.io/team/app:1-k3s1": nil,
	} {
		if got := KindsOf(strings.Fields(list)); !slices.Equal(got, want) {
			t.Errorf("%s: %v", list, got)
		}
	}
}
