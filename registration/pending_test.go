package registration

import (
	"testing"

	"github.com/nodegate/nodegate/preflight/node"
)

func TestPendingPutsTheCauseBeforeItsConsequences(t *testing.T) {
	p := &Pending{Reason: "probes-failing", What: "the probes"}
	unit := node.Program{Name: "the unit", State: "activating", LastError: "connection refused"}
	p.Add(unit.Cause("distribution-down"))
	p.Add(node.Cause{Reason: "etcd-member-in-the-way", Seen: "a member is down", Remedy: "Bring it back."})
	const want = "waiting for the probes (a member is down; as a result, the unit is activating; it last said: connection refused)"
	if p.Error() != want || p.Reason != "etcd-member-in-the-way" || p.Remedy != "Bring it back." {
		t.Errorf("got %s, %s, %s", p, p.Reason, p.Remedy)
	}
}
