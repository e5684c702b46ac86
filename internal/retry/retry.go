// Package retry holds the loops that try again or wait, and the durations that they use. Every loop has a deadline.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/nodegate/nodegate/internal/fault"
)

// Policy is a jittered exponential backoff.
type Policy struct {
	First, Max time.Duration
	// Within is the time after which a try that fails is the last, unless Ease extends it. Zero leaves that to the context.
	Within time.Duration
	// Ease is added to each pause of Do once every try for LongWait has failed with the same words. A host thus notices the
	// end of a short outage quickly, and in a long one a fleet does not flood a server that is trying to come back.
	// When the error changes after such an outage, Do goes on for at least LongWait, even past Within. A server that has
	// just come back can refuse a good request until its caches are filled.
	Ease time.Duration
}

// LongWait is how long a host keeps its usual pace while Rancher's answer stays the same.
const LongWait = time.Minute

// Pauses returns the policy's pauses, one for each call and without end, for a loop that also waits for something else.
func (p Policy) Pauses() backoff.BackOff {
	return backoff.NewExponentialBackOff(backoff.WithInitialInterval(p.First), backoff.WithMaxInterval(p.Max), backoff.WithMaxElapsedTime(0))
}

// Do calls op until it succeeds or returns a final fault. When time runs out it returns the last
// reason that op gave, because "deadline exceeded" tells an operator nothing.
func (p Policy) Do(ctx context.Context, op func() error) error {
	var last error
	deadline, unchanged, eased := time.Now().Add(p.Within), Patience{Limit: LongWait}, false
	for pauses := p.Pauses(); ; {
		err := op()
		if err == nil || fault.Final(err) {
			return err
		}
		if last != nil && ctx.Err() != nil {
			return last
		}
		if last != nil && err.Error() != last.Error() {
			// A new answer restores the usual pace, so that a refusal after an outage is heard many times before it is believed.
			unchanged.Reset()
			if eased && time.Until(deadline) < LongWait {
				deadline = time.Now().Add(LongWait)
			}
		}
		last, eased = err, p.Ease > 0 && unchanged.Lasted()
		pause, extra := pauses.NextBackOff(), PauseOf(err)
		if eased {
			extra = max(extra, p.Ease)
		}
		// Only the policy's own pause is held against Within, so a longer one is always followed by another try.
		if p.Within != 0 && pause > time.Until(deadline) || Sleep(ctx, pause+extra) != nil || ctx.Err() != nil {
			return last
		}
	}
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Patience tells when the same answer has been given for long enough to be believed. One refusal proves little, because
// Rancher answers from caches that lag, above all just after a restart.
type Patience struct {
	Limit time.Duration
	since time.Time
}

// Lasted records the same answer once more, and reports whether it has now been given for Limit with no Reset.
func (p *Patience) Lasted() bool {
	if p.since.IsZero() {
		p.since = time.Now()
	}
	return time.Since(p.since) >= p.Limit
}

// After records one more refusal. Once refusals have lasted for Limit, it returns final, which ends Do.
// Before that it returns the same error marked as passing, which Do tries again.
func (p *Patience) After(final error) error {
	if p.Lasted() {
		return final
	}
	return fault.Passing(final)
}

// Reset starts the count again. Call it whenever the answer differs.
func (p *Patience) Reset() { p.since = time.Time{} }
