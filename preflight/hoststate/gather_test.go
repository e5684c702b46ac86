package hoststate

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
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

func TestOnlyAnUnbrokenSilenceIsAskedSeldom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timing, silence := retry.TimingFor(15*time.Second), retry.Patience{Limit: retry.LongWait}
		silent := Decision{Action: Refuse, Verdict: Verdict{State: Unknown, Facts: Facts{
			ServerAsked: true, Saved: Saved{Attempted: true, Relation: SameCluster}, SavedRecord: Unsure("it answered 503"),
		}}}
		denied := Decision{Action: Wipe, Verdict: Verdict{Facts: Facts{Plan: No("")}}}
		// The rounds are 40 s apart.
		var pauses []time.Duration
		for _, d := range []Decision{silent, silent, silent, denied, denied, denied, silent} {
			pauses = append(pauses, d.pause(timing, &silence)/time.Second)
			time.Sleep(40 * time.Second)
		}
		if want := []time.Duration{1, 1, 15, 1, 1, 1, 1}; !slices.Equal(pauses, want) {
			t.Errorf("the pauses are %d seconds, want %d", pauses, want)
		}
	})
}

func TestADenialThatBeginsJustBeforeTheLimitIsHeardOut(t *testing.T) {
	for outage, want := range map[time.Duration]State{279 * time.Second: Leftovers, 299 * time.Second: Leftovers, time.Hour: Unknown} {
		synctest.Test(t, func(t *testing.T) {
			s, back := newScene(t).rke2(false).disabled(), time.Now().Add(outage)
			ask, denials := s.Ask.Plan, 0
			s.Ask.Plan = func(ctx context.Context) (Record, error) {
				if s.down = time.Now().Before(back); !s.down {
					denials++
				}
				return ask(ctx)
			}
			if got := Decide(s.Gather(t.Context())).State; got != want || want == Leftovers && denials < 15 {
				t.Errorf("after an outage of %s and %d denials, the host is %v, want %v", outage, denials, got, want)
			}
		})
	}
}
