package retry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
)

// Wait names something that is waited for.
type Wait struct {
	Reason fault.Reason
	// What completes "waiting for".
	What string
	// Remedy says what to do if the wait never ends. It may be empty.
	Remedy string
}

// Error lets a probe return a Wait to mean "not yet".
func (w Wait) Error() string { return "waiting for " + w.What }

// GaveUp turns the last error of a retry loop into a timeout that names the wait. Nil and final errors are returned as they are.
// If the last error was a passing fault, the timeout keeps that fault's reason and remedy, since they are the more exact.
func (w Wait) GaveUp(err error) error {
	if err == nil || fault.Final(err) {
		return err
	}
	if pending, ok := errors.AsType[Wait](err); ok {
		return fault.Timeout.New(pending.Reason, "gave up waiting for %s", pending.What).Fix(cmp.Or(pending.Remedy, w.Remedy))
	}
	reason := w.Reason
	if fault.Known(err) {
		reason = fault.ReasonOf(err)
	}
	return fault.Timeout.New(reason, "gave up waiting for %s: %w", w.What, err).Fix(cmp.Or(fault.RemedyOf(err), w.Remedy))
}

// Until calls probe until it succeeds or returns a final fault, and reports each wait to the context's listener.
// A probe that returns a Wait is waiting for that. After any other error, the wait is w, and the error is its cause.
func (p Policy) Until(ctx context.Context, w Wait, probe func() error) error {
	return w.GaveUp(p.Do(ctx, func() error {
		err := probe()
		pending, isWait := errors.AsType[Wait](err)
		switch {
		case err == nil, fault.Final(err), ctx.Err() != nil:
		case isWait:
			Say(ctx, pending.Reason, pending.What)
		case fault.Known(err):
			Say(ctx, fault.ReasonOf(err), fmt.Sprintf("%s (%v)", w.What, err))
		default:
			Say(ctx, w.Reason, fmt.Sprintf("%s (%v)", w.What, err))
		}
		return err
	}))
}

// Stable asks probe at each interval, and reports whether it said yes every time for the whole of d.
// It stops at the first no or the first error.
func Stable(ctx context.Context, d, interval time.Duration, probe func() (bool, error)) (bool, error) {
	patience := Patience{Limit: d}
	for {
		if yes, err := probe(); err != nil || !yes {
			return false, err
		}
		if patience.Lasted() {
			return true, nil
		}
		if err := Sleep(ctx, interval); err != nil {
			return false, err
		}
	}
}
