package hoststate

import (
	"testing"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
)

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

func TestOnlyALongSilenceIsAskedSeldom(t *testing.T) {
	timing := retry.TimingFor(15 * time.Second)
	denied := Decision{Action: Wipe, Verdict: Verdict{Facts: Facts{Plan: No("")}}}.awaited(false, false)
	for _, c := range []struct {
		awaited      string
		waited, want time.Duration
	}{
		{anyAnswer, 30 * time.Second, time.Second},
		{anyAnswer, 2 * time.Minute, 15 * time.Second},
		{denied, 2 * time.Minute, time.Second},
	} {
		if got := pauseBefore(c.awaited, c.waited, timing); c.awaited == "" || got != c.want {
			t.Errorf("after %v of waiting for %q, the pause is %v, want %v", c.waited, c.awaited, got, c.want)
		}
	}
}
