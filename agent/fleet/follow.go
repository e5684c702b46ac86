package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
)

// Follow gives Watch each reading. It ends with no error when ctx does, since that is how a person stops watching.
func (r Reader) Follow(ctx context.Context) (last *View, failure error) {
	r.repeat(ctx, func(view *View, err error) bool {
		// Bad credentials end a watch that has never worked. Later, any failure may be a server that is restarting.
		if last == nil && isRefusal(err) {
			failure = err
			return true
		}
		last = cmp.Or(view, last)
		r.Watch(view, err)
		return false
	})
	return last, failure
}

// isRefusal reports whether reading again cannot help, as it may after a timeout.
func isRefusal(err error) bool { return fault.Final(err) && fault.KindOf(err) != fault.Timeout }

// Await returns when WaitFor hosts have joined, or one has failed for good.
func (r Reader) Await(ctx context.Context) (last *View, outcome error) {
	wait := retry.Wait{Reason: "fleet-joining", What: "the hosts to join"}
	outcome, said := wait, ""
	r.repeat(ctx, func(view *View, err error) bool {
		if r.Watch != nil {
			r.Watch(view, err)
		}
		switch {
		case err == nil:
			last, outcome = view, view.reached(r.WaitFor)
			view.goal = func(v *View) error { return v.reached(r.WaitFor) }
		case last == nil && isRefusal(err):
			outcome = err
		default:
			outcome = fault.Passing(err)
		}
		if outcome == nil || fault.Final(outcome) {
			return true
		}
		if r.Watch == nil && outcome.Error() != said {
			said = outcome.Error()
			r.access.Log.Info(said)
		}
		return false
	})
	return last, wait.GaveUp(outcome)
}

// repeat reads the fleet again and again, and passes each result to seen, until seen says that it is done or ctx ends.
// It pauses for four times as long as a reading took, so that following a large fleet does not burden the servers.
func (r Reader) repeat(ctx context.Context, seen func(*View, error) (done bool)) {
	interval := r.access.Timing().Poll / 2
	for {
		started := time.Now()
		view, err := r.Read(ctx)
		if ctx.Err() != nil || seen(view, err) || retry.Sleep(ctx, max(interval, min(4*time.Since(started), time.Minute))) != nil {
			return
		}
	}
}

// reached judges a wait for n hosts. It returns nil once that many have joined, a final fault if one has failed for good,
// and otherwise a retry.Wait.
func (v *View) reached(n int) error {
	if v.count(Host.hasJoined) >= n && len(v.Unread) == 0 {
		return nil
	}
	if i := slices.IndexFunc(v.judged, Host.failedForGood); i >= 0 {
		h := v.judged[i]
		return fault.Check.New("fleet-host-failed", "%s has failed and will not try again (%s): %s", h.NodeName, h.Cause(), h.Message).Fix(h.Remedy)
	}
	standing := v.Sentence()
	if len(v.Unread) > 0 {
		standing += "; " + v.Unread[0]
	}
	if len(v.Unplaced) > 0 {
		standing += fmt.Sprintf("; %d more have not learnt their cluster", len(v.Unplaced))
	}
	return retry.Wait{
		Reason: "fleet-joining", What: fmt.Sprintf("%d hosts to join (%s)", n, standing),
		Remedy: "The table says what each host is waiting for. Raise --timeout if they only need longer.",
	}
}
