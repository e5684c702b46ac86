package lease

import (
	"strings"
	"testing"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodegate/nodegate/internal/fault"
)

func TestChooseSlots(t *testing.T) {
	held := func(name, kind, holder string) coordination.Lease {
		return coordination.Lease{
			ObjectMeta: meta.ObjectMeta{Name: name, Labels: map[string]string{slotLabel: kind}},
			Spec:       coordination.LeaseSpec{HolderIdentity: &holder},
		}
	}
	slots := []coordination.Lease{
		held(etcdName("prod"), etcdSlot, "db/1"), held(etcdName("c-test"), etcdSlot, "db/2"),
		held(etcdName("old"), etcdSlot, "moved/3"), held(etcdName("new"), etcdSlot, "moved/3"),
		held("r0", "register", "db/2"), held("r1", "register", "web/4"),
	}
	const refused = "(refused)"
	for _, c := range []struct{ cluster, names, want string }{
		{"", "", "r0 r1"},
		{"", "web", "r1"},
		{"", "db", refused},
		{"", "web db", refused},
		{"", "moved", refused},
		{"", "db/1", "nodegate-etcd-prod"},
		{"", "nodegate-etcd-prod", "nodegate-etcd-prod"},
		{"prod", "db", "nodegate-etcd-prod"},
		{"test c-test", "db", "nodegate-etcd-c-test r0"},
		{"old", "moved", "nodegate-etcd-old"},
		{"prod", "web", "r1"},
		{"other", "db", refused},
		{"prod", "nodegate-etcd-old", refused},
	} {
		chosen, err := chooseSlots(slots, strings.Fields(c.cluster), strings.Fields(c.names))
		var got []string
		for _, l := range slots {
			if chosen[l.Name] {
				got = append(got, l.Name)
			}
		}
		if fault.KindOf(err) == fault.Usage {
			got = append(got, refused)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%q in the cluster %q: got %v (%v), want %s", c.names, c.cluster, got, err, c.want)
		}
	}
}
