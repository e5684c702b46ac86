package cluster

import (
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
)

// awayFacts is plainFacts, in which a node's condition may also be "away", for one that is in maintenance.
func awayFacts(node, others string) Facts {
	f := plainFacts(node, others)
	f.Node.InMaintenance = strings.HasSuffix(node, ":away")
	for i, m := range f.Others {
		f.Others[i].InMaintenance = strings.HasSuffix(m.Name, ":away")
	}
	return f
}

func TestSpareForNow(t *testing.T) {
	for _, c := range []struct {
		node, others string
		// withDowntime is the answer once downtime is accepted.
		want, withDowntime fault.Reason
	}{
		{"ec", "ec ec w", "", ""},
		{"ec:down", "ec ec w", "", ""},
		{"ec", "ec ec:sick w", "cannot-spare-node", "cannot-spare-node"},
		{"ec", "ec ec:unproven w", "cannot-spare-node", "cannot-spare-node"},
		{"ec", "ec ec ec:down w", "cannot-spare-node", "cannot-spare-node"},
		{"ec", "ec ec ec ec:down w", "", ""},
		{"ec", "ec ec ec ec:away w", "node-in-maintenance", "node-in-maintenance"},
		{"ec:away", "ec ec ec:down ec:away w", "node-in-maintenance", "node-in-maintenance"},
		{"ec", "ec ec ec:leaving w", "etcd-busy", "etcd-busy"},
		{"ec", "ec ec ec:registered w", "cannot-spare-node", "cannot-spare-node"},
		{"ec:away", "ec ec ec:registered w", "", ""},
		{"ec:away", "ec ec ec:joining w", "cannot-spare-node", "cannot-spare-node"},
		{"ec", "ec w", "maintenance-needs-downtime", ""},
		{"ec", "ec:sick w", "maintenance-needs-downtime", "cannot-spare-node"},
		{"ec", "w:cordoned", "maintenance-needs-downtime", "cannot-spare-node"},
		{"ecw", "", "maintenance-needs-downtime", ""},
		{"c", "e e e c:down w", "cannot-spare-node", "cannot-spare-node"},
		{"w", "ec:away w", "", ""},
		{"w", "ec w:away", "node-in-maintenance", "node-in-maintenance"},
		{"w:joining", "ec w", "maintenance-no-node", "maintenance-no-node"},
	} {
		f := awayFacts(c.node, c.others)
		if got, waived := reasonOf(SpareForNow(f, false)), reasonOf(SpareForNow(f, true)); got != c.want || waived != c.withDowntime {
			t.Errorf("%s among %s: got %q and %q, want %q and %q", c.node, c.others, got, waived, c.want, c.withDowntime)
		}
		if f.Fresh = Unknown; reasonOf(SpareForNow(f, true)) != "cluster-unreachable" {
			t.Errorf("%s among %s was judged on stale facts", c.node, c.others)
		}
	}
}

func TestSpareCountsMaintenanceAsAway(t *testing.T) {
	for _, c := range []struct {
		node, others string
		want         fault.Reason
	}{
		{"ec", "ec ec ec ec:away w", "node-in-maintenance"},
		{"ec:down", "ec ec:away w", "node-in-maintenance"},
		{"ec:down", "ec ec ec ec:away w", ""},
		{"ec:away", "ec ec w", ""},
		{"w", "ec w:away", "node-in-maintenance"},
		{"w", "ec:away w w:away", ""},
	} {
		if got := reasonOf(Spare(awayFacts(c.node, c.others), Waivers{})); got != c.want {
			t.Errorf("%s among %s: got %q, want %q", c.node, c.others, got, c.want)
		}
	}
}
