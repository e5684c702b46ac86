package fleet

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestDoctorHasACauseForEveryStateThatItShows(t *testing.T) {
	for _, state := range slices.DeleteFunc(slices.Clone(states), func(s State) bool { return s == Joined || s == Leaving }) {
		h := Host{Reported: time.Now()}
		h.NodeName, h.State = "web-1", state
		found := (&View{judged: []Host{h}}).aboutNode("web-1").Findings
		if len(found) != 1 || found[0].Cause == "" {
			t.Errorf("%s: want one finding with a cause, got %+v", state, found)
		} else if f := found[0]; state == Maintenance && (f.ID != "node-in-maintenance" || !strings.Contains(f.NextStep, "maintain end web-1")) {
			t.Errorf("a node in maintenance is found to be: %+v", f)
		}
	}
}
