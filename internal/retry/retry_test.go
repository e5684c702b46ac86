package retry

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
)

var everySecond = Policy{First: time.Second, Max: time.Second}

func TestUntil(t *testing.T) {
	denied := fault.Rejected.New("denied", "the server says no").Fix("Ask for the right.")
	wait := Wait{Reason: "server", What: "the server", Remedy: "Start it."}
	for _, c := range []struct {
		name         string
		answer       error
		kind         fault.Kind
		reason       fault.Reason
		text, remedy string
		said         []string
	}{
		{name: "success"},
		{"a final fault", denied, fault.Rejected, "denied", "the server says no", "Ask for the right.", nil},
		{"a passing fault", fault.Passing(denied), fault.Timeout, "denied", "gave up waiting for the server: the server says no", "Ask for the right.",
			[]string{"denied: the server (the server says no)"}},
		{"a plain error", errors.New("refused"), fault.Timeout, "server", "gave up waiting for the server: refused", "Start it.",
			[]string{"server: the server (refused)"}},
		{"not yet", Wait{Reason: "plan", What: "a plan"}, fault.Timeout, "plan", "gave up waiting for a plan", "Start it.", []string{"plan: a plan"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				var said []string
				ctx = Listen(ctx, func(reason fault.Reason, what string) { said = append(said, string(reason)+": "+what) })
				err := everySecond.Until(ctx, wait, func() error { return c.answer })
				if fault.KindOf(err) != c.kind || fault.ReasonOf(err) != c.reason || fault.RemedyOf(err) != c.remedy || err != nil && err.Error() != c.text {
					t.Errorf("got exit %d, reason %q, %v, remedy %q", fault.KindOf(err), fault.ReasonOf(err), err, fault.RemedyOf(err))
				}
				if got := slices.Compact(said); !slices.Equal(got, c.said) {
					t.Errorf("reported %q, want %q", got, c.said)
				}
			})
		})
	}
}

func TestPatienceBelievesOnlyAnUnbrokenRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, patience := time.Now(), Patience{Limit: 10 * time.Second}
		err := everySecond.Do(t.Context(), func() error {
			if since := time.Since(start); since > 5*time.Second && since < 8*time.Second {
				patience.Reset()
				return errors.New("no answer")
			}
			return patience.After(fault.Rejected.New("denied", "no"))
		})
		if took := time.Since(start); !fault.Final(err) || took < 18*time.Second {
			t.Fatalf("after %v: %v; want a final refusal 10 s after the break", took, err)
		}
	})
}

func TestDoKeepsTheLastCauseAtTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		refused, tries := errors.New("refused"), 0
		err := everySecond.Do(ctx, func() error {
			if tries++; tries == 1 {
				return refused
			}
			<-ctx.Done()
			return ctx.Err()
		})
		if !errors.Is(err, refused) {
			t.Fatalf("got %v, want the refusal", err)
		}
	})
}

func TestStable(t *testing.T) {
	for lasts, want := range map[time.Duration]bool{9 * time.Second: false, 11 * time.Second: true} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			got, err := Stable(t.Context(), 10*time.Second, time.Second, func() (bool, error) { return time.Since(start) < lasts, nil })
			if got != want || err != nil {
				t.Errorf("a yes for %v gave %v, %v", lasts, got, err)
			}
		})
	}
}

func TestDoEasesOnlyWhileTheFailureStaysTheSame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pace := Policy{First: time.Second, Max: time.Second, Ease: 10 * time.Second}
		// The server is down for three minutes, has conflicts for half a minute, and then agrees.
		start, triesInMinute := time.Now(), [4]int{}
		var agreed time.Time
		err := pace.Do(t.Context(), func() error {
			since := time.Since(start)
			triesInMinute[since/time.Minute]++
			switch {
			case since < 3*time.Minute:
				return errors.New("no answer")
			case since < 210*time.Second:
				return errors.New("a conflict")
			}
			agreed = time.Now()
			return nil
		})
		if err != nil || time.Since(agreed) > 0 {
			t.Fatalf("%v, %v after the last try", err, time.Since(agreed))
		}
		if n := triesInMinute; n[0] < 40 || n[1] > 6 || n[2] > 6 || n[3] < 12 {
			t.Fatalf("tries in each minute: %v; want many in the first and the last, and at most 6 between", n)
		}
	})
}

func TestDoTriesAgainAfterItsLastLongPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pace, start := Policy{First: time.Second, Max: time.Second, Within: 5 * time.Minute, Ease: 100 * time.Second}, time.Now()
		err := pace.Do(t.Context(), func() error {
			if time.Since(start) < pace.Within-5*time.Second {
				return errors.New("no answer")
			}
			return nil
		})
		if err != nil {
			t.Fatalf("the server was back in time, and Do gave up: %v", err)
		}
	})
}

func TestDoGivesANewAnswerAfterAnOutageTimeToSettle(t *testing.T) {
	for lasts, succeeds := range map[time.Duration]bool{40 * time.Second: true, time.Hour: false} {
		synctest.Test(t, func(t *testing.T) {
			pace, start := Policy{First: time.Second, Max: time.Second, Within: 5 * time.Minute, Ease: 10 * time.Second}, time.Now()
			err := pace.Do(t.Context(), func() error {
				switch since := time.Since(start) - (pace.Within - 5*time.Second); {
				case since < 0:
					return errors.New("no answer")
				case since < lasts:
					return errors.New("a refusal")
				}
				return nil
			})
			if took := time.Since(start); (err == nil) != succeeds || took > pace.Within+2*LongWait {
				t.Errorf("a refusal for %s gave %v after %s", lasts, err, took)
			}
		})
	}
}
