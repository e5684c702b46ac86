package status

import (
	"testing"
	"time"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/test/kit"
)

func TestAWaitShowsOnlyWhileItsRunIsUnderWay(t *testing.T) {
	began := time.Now().Add(-time.Minute)
	run := state.Run{Phase: "wait", WaitingFor: "a plan", Reason: "plan-awaited", WaitingSince: began, PhaseStarted: began}
	for _, running := range []bool{true, false} {
		s := &Status{Running: running, PhaseSeconds: map[string]float64{}}
		s.show(run)
		for what, shown := range map[string]bool{
			"the wait": s.WaitingFor != "", "its reason": s.Reason != "", "its start": !s.WaitingSince.IsZero(), "its time": s.PhaseSeconds["wait"] >= 60,
		} {
			if shown != running {
				t.Errorf("with running=%t, %s is shown=%t", running, what, shown)
			}
		}
	}
}

func TestAUnitThatFailedOnItsConfigIsAFailedJoin(t *testing.T) {
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	NoteEarlyFailure(root, fault.Usage.New("bad-usage", "no such key"), nil)
	s, err := Read(root)
	kit.Must(t, err)
	if err := s.Unmet(); fault.KindOf(err) != fault.Usage || fault.ReasonOf(err) != "bad-usage" || s.Phase != FirstPhase {
		t.Errorf("got %v in the phase %s", err, s.Phase)
	}
}
