package hoststate

import "testing"

func TestAnotherKubernetesIsRefusedWithoutWaitingForRancher(t *testing.T) {
	f := Facts{ServerAsked: true}
	f.Standalone, f.OtherServer, f.Plan = No(""), No(""), Yes("")
	for other, waits := range map[Fact]bool{No(""): true, Yes("MicroK8s"): false} {
		f.OtherKubernetes = other
		d := Decision{Action: Refuse, Verdict: Verdict{State: Foreign, Facts: f}}
		if got := d.awaited(true, false); (got != "") != waits {
			t.Errorf("%+v: waits for %q", other, got)
		}
	}
}
