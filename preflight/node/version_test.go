package node

import "testing"

func TestDistributionGoesByTheVersionAndThenByTheImages(t *testing.T) {
	const hyperkube, runtime = "rancher/hyperkube:v1.24.4-rancher1", "rancher/rke2-runtime:v1.30.4-rke2r1"
	for _, c := range []struct {
		version string
		images  []string
		want    string
	}{
		{"v1.30.4+rke2r1", nil, RKE2},
		{"v1.30.4-k3s1", []string{hyperkube, runtime}, K3s},
		{"v1.24.4-rancher1-1", nil, RKE1},
		{"v1.30.4", []string{"rancher/hardened-etcd:v3.5.13-k3s1-build20240531"}, RKE2},
		{"", []string{hyperkube, runtime}, ""},
		{"", []string{"rancher/klipper-helm:v0.9.5", "rancher/local-path-provisioner:v0.0.31"}, K3s},
		{"v1.30.4", []string{"nginx:1.27", "quay.io/team/app:1-k3s1"}, ""},
	} {
		if got := DistributionOf(c.version, c.images...); got != c.want {
			t.Errorf("%q with %v: got %q, want %q", c.version, c.images, got, c.want)
		}
	}
}
