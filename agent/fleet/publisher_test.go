package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// recorder is a sink that notes the phase of each report, and fails while it is down.
type recorder struct {
	mu              sync.Mutex
	phases          []string
	downUntil       time.Time
	tries, warnings int
}

func (r *recorder) send(_ context.Context, report Report) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tries++
	if time.Now().Before(r.downUntil) {
		return errors.New("down")
	}
	r.phases = append(r.phases, report.Phase)
	return nil
}

func (r *recorder) start(pace Pace, others ...Sink) *publisher {
	return startPublisher(append(others, Sink{Pace: pace, Send: r.send}), func(string, error) { r.warnings++ })
}

func (r *recorder) want(t *testing.T, phases ...string) {
	t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.phases, phases) {
		t.Errorf("want the reports %v, got %v", phases, r.phases)
	}
}

func TestAJoinSendsAtMostTwelveReports(t *testing.T) {
	for _, every := range []time.Duration{100 * time.Millisecond, 1100 * time.Millisecond, 20 * time.Second, 3 * time.Minute, 30 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			var sink recorder
			p := sink.start(JoinPace())
			for i := range int(30 * time.Minute / every) {
				p.Publish(Report{Phase: fmt.Sprint(i)})
				time.Sleep(every)
			}
			p.Publish(Report{Phase: "last"})
			p.Close(time.Second, false)
			// Fewer than five would mean a silence longer than the heartbeat.
			if n := len(sink.phases); n > 12 || n < 5 || sink.phases[n-1] != "last" {
				t.Errorf("with a change every %s, want 5 to 12 reports that end with the last, got %v", every, sink.phases)
			}
		})
	}
}

func TestOnlyChangesThatLastAreSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sink recorder
		p := sink.start(JoinPace())
		p.Publish(Report{Phase: "brief"})
		time.Sleep(settling / 2)
		for i := range 60 {
			p.Publish(Report{Phase: "images", Message: fmt.Sprint(i, " done")})
			time.Sleep(time.Second)
		}
		sink.want(t, "images")
		p.Publish(Report{Phase: "wait"})
		time.Sleep(settling)
		sink.want(t, "images", "wait")
		time.Sleep(heartbeat)
		sink.want(t, "images", "wait", "wait")
		p.Close(time.Second, false)
		sink.want(t, "images", "wait", "wait")
	})
}

func TestASinkThatHangsHoldsUpNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sink recorder
		unstick := make(chan struct{})
		defer close(unstick)
		p := sink.start(JoinPace(), Sink{Pace: JoinPace(), Send: func(context.Context, Report) error { <-unstick; return nil }})
		p.Publish(Report{Phase: "wait"})
		time.Sleep(time.Minute)
		started := time.Now()
		p.Publish(Report{Phase: "joined"})
		p.Close(2*time.Second, false)
		if took := time.Since(started); took != 2*time.Second {
			t.Errorf("want Close to give up after its limit, but it took %s", took)
		}
		sink.want(t, "wait", "joined")
	})
}

func TestAFailingSinkIsTriedAgainSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := recorder{downUntil: time.Now().Add(5 * time.Minute)}
		p := sink.start(JoinPace())
		p.Publish(Report{Phase: "wait"})
		time.Sleep(5*time.Minute + failurePause)
		sink.want(t, "wait")
		if sink.tries > 17 || sink.warnings != 1 {
			t.Errorf("want a try every %s and one warning, got %d and %d", failurePause, sink.tries, sink.warnings)
		}
		sink.downUntil = time.Now().Add(3 * time.Second)
		p.Publish(Report{Phase: "joined"})
		p.Close(15*time.Second, true)
		sink.want(t, "wait", "joined")
	})
}
