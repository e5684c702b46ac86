package preflight

import (
	"testing"

	"github.com/nodegate/nodegate/preflight/inventory"
)

func TestJoinDoesNotTakeOverADatastoreThatStays(t *testing.T) {
	const rke1, k3s, rke2 = "/var/lib/etcd/member", k3sDataDir + "server/db/etcd", rke2DataDir + "server/db/etcd"
	for name, c := range map[string]struct {
		held, version, rancher string
		rke1, member           bool
		want                   Status
	}{
		"RKE1 in its place":                {held: rke1, rke1: true, want: Fail},
		"RKE1 beside K3s's data":           {held: k3s, rke1: true, want: Pass},
		"RKE2 beside another etcd":         {held: rke1, want: Pass},
		"RKE2 in its place":                {held: rke2, version: "v1.31.4+rke2r1", want: Fail},
		"RKE2 beside a Rancher container":  {held: k3s, version: "v1.31.4+rke2r1", rancher: "rancher", want: Pass},
		"K3s over a Rancher container":     {held: k3s, version: "v1.31.4+k3s1", rancher: "rancher", want: Fail},
		"either, with a Rancher container": {held: k3s, rancher: "rancher", want: Warn},
		"either, with other data":          {held: k3s, want: Fail},
		"a member that is monitored":       {held: rke2, member: true, want: Skipped},
	} {
		host := &inventory.Host{Held: []inventory.HeldPath{{Name: c.held, Reason: "in use"}}, RancherContainer: c.rancher}
		if c.held == rke1 {
			host.StrangeEtcd = []string{rke1}
		}
		if c.member {
			host.Paths = []inventory.Path{{Name: c.held}}
		}
		s := &Subject{Host: host, RKE1: c.rke1, KubernetesVersion: c.version, Occupied: c.member}
		if got := checkEtcdData(t.Context(), s); got.Status != c.want {
			t.Errorf("%s: want %s, got %+v", name, c.want, got)
		}
	}
}
