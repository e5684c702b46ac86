package registration

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/node"
)

var timing = retry.TimingFor(15 * time.Second)

// sighting is an observer that always sees the same.
type sighting struct {
	kubelet  node.Kubelet
	presence node.Presence
	uptime   time.Duration
}

func (s sighting) Kubelet(context.Context) node.Kubelet { return s.kubelet }
func (s sighting) Uptime() time.Duration                { return s.uptime }
func (s sighting) Node(context.Context) node.Object {
	return node.Object{Name: "node", Presence: s.presence}
}
func (sighting) Explain(context.Context, node.Kubelet) (node.Program, bool) {
	return node.Program{}, false
}

// healthy returns a sighting of a kubelet that answers and has its Node.
func healthy(run string) sighting {
	return sighting{kubelet: node.Kubelet{Run: run}, presence: node.Exists}
}

func TestJoinSucceedsOnlyOnceTheKubeletHasStayedUp(t *testing.T) {
	const never = -1
	for name, c := range map[string]struct {
		at func(second int) sighting
		// want is the second at which the join succeeds.
		want int
	}{
		"a steady kubelet": {func(int) sighting { return healthy("1") }, 5},
		"one restart":      {func(second int) sighting { return healthy(strconv.Itoa(min(second/3, 1))) }, 8},
		"two restarts":     {func(second int) sighting { return healthy(strconv.Itoa(min(second/3, 2))) }, 16},
		"a crash loop that passes every health check": {func(second int) sighting { return healthy(strconv.Itoa(second / 3)) }, never},
		"one failed health check": {func(second int) sighting {
			s := healthy("1")
			if second == 4 {
				s.kubelet.Down = errors.New("refused")
			}
			return s
		}, 10},
		"a Node that never appears": {func(int) sighting {
			s := healthy("1")
			s.presence = node.Gone
			return s
		}, never},
	} {
		synctest.Test(t, func(t *testing.T) {
			w, got := NewWatch(timing), never
			for second := range 600 {
				if w.Check(t.Context(), c.at(second)) == nil {
					got = second
					break
				}
				time.Sleep(time.Second)
			}
			if got != c.want {
				t.Errorf("%s: succeeded at second %d, want %d", name, got, c.want)
			}
		})
	}
}

func TestMembersKubeletCountsTheTimeThatItHasRun(t *testing.T) {
	for uptime, want := range map[time.Duration]time.Duration{time.Hour: 0, 2 * time.Second: 3 * time.Second, 0: timing.SteadyKubelet} {
		synctest.Test(t, func(t *testing.T) {
			s, started := healthy("1"), time.Now()
			s.uptime = uptime
			seen := NewWatch(timing).Observe(t.Context(), s, false)
			if took := time.Since(started); seen.Lacks != nil || took != want {
				t.Errorf("a kubelet that had run for %s was watched for %s, with %v", uptime, took, seen.Lacks)
			}
		})
	}
}

func TestOnlyALastingCrashLoopEndsTheWait(t *testing.T) {
	const words = "an error that nodegate does not know"
	for name, c := range map[string]struct {
		status node.Program
		final  bool
	}{
		"a crash loop":                 {node.Program{LastError: words, Restarts: node.LoopRestarts}, true},
		"a start that may yet succeed": {node.Program{LastError: words, Restarts: node.LoopRestarts, Running: true}, false},
		"one exit":                     {node.Program{LastError: words, Restarts: 1}, false},
		"a wait for another host":      {node.Program{LastError: "dial tcp 192.0.2.1:9345: connect: connection refused", Restarts: 50}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			w, pending := NewWatch(timing), &Pending{}
			if err := w.Blame(pending, "distribution-down", c.status); err != nil || len(pending.Causes) != 1 {
				t.Errorf("%s, at first: got %v with the causes %q, want one cause and no fault", name, err, pending.Causes)
			}
			time.Sleep(timing.CrashLoop)
			if err := w.Blame(pending, "distribution-down", c.status); fault.Final(err) != c.final {
				t.Errorf("%s, later: got %v, want final to be %t", name, err, c.final)
			}
		})
	}
}

func TestRancherIsAskedWhySeldom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked := 0
		explainer := newExplainer(func(context.Context) string { asked++; return "waiting for probes" }, timing)
		var err error
		// The second answer is not new, so the third question comes four minutes after it.
		for range 400 {
			err = explainer.Explain(t.Context(), retry.Wait{What: "a plan"}, nil)
			time.Sleep(time.Second)
		}
		if want := "waiting for a plan; Rancher says: waiting for probes"; asked != 3 || err.Error() != want {
			t.Errorf("asked %d times in 400 s and said %q, want 3 times and %q", asked, err, want)
		}
	})
}
