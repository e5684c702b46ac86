package retry

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestWindowFollowsTheServersStrain(t *testing.T) {
	const limit, quick = 10 * time.Second, 5 * time.Millisecond
	for name, c := range map[string]struct {
		fixed      bool
		status     int
		took, want time.Duration
	}{
		"a quick answer":              {false, http.StatusOK, quick, spread * quick},
		"Rancher's 500 for not found": {false, http.StatusInternalServerError, quick, spread * quick},
		"a slow answer":               {false, http.StatusOK, time.Second / 2, spread * time.Second / 2},
		"a very slow answer":          {false, http.StatusOK, time.Minute, limit},
		"429":                         {false, http.StatusTooManyRequests, quick, limit},
		"a conflict":                  {false, http.StatusConflict, quick, limit},
		"an ingress with no backend":  {false, http.StatusServiceUnavailable, quick, limit},
		"a limit that the user set":   {true, http.StatusOK, quick, limit},
	} {
		p := &Pacer{Limit: limit, Fixed: c.fixed}
		ctx := p.Watch(t.Context())
		ObserveAnswer(ctx, c.status, c.took)
		// A later, better answer does not narrow the window again.
		ObserveAnswer(ctx, http.StatusOK, time.Millisecond)
		if got := p.takeWindow(); got != c.want {
			t.Errorf("%s: the window is %s, want %s", name, got, c.want)
		}
	}
}

func TestOnlyTheFirstPauseWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &Pacer{Limit: time.Hour, Fixed: true}
		pause := func() time.Duration {
			started := time.Now()
			if err := p.Pause(t.Context()); err != nil {
				t.Fatal(err)
			}
			return time.Since(started)
		}
		if first, second := pause(), pause(); first == 0 || first >= time.Hour || second != 0 {
			t.Errorf("paused for %s and then for %s", first, second)
		}
	})
}

func TestBurstLeftCountsDownFromThePause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &Pacer{Limit: 5 * time.Second}
		ctx := p.Watch(t.Context())
		ObserveAnswer(ctx, http.StatusOK, time.Second)
		before := BurstLeft(ctx)
		p.takeWindow()
		time.Sleep(2 * time.Second)
		during := BurstLeft(ctx)
		time.Sleep(time.Minute)
		if before != 0 || during != 3*time.Second || BurstLeft(ctx) != 0 || BurstLeft(t.Context()) != 0 {
			t.Errorf("%s before the pause, %s during it and %s after it", before, during, BurstLeft(ctx))
		}
	})
}
