package agent

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
)

// A wait shorter than this is not worth a line in the log or a write to disk.
const briefWait = 300 * time.Millisecond

// waiting says what the run is waiting for. It is shown if the wait lasts.
func (t *tracker) waiting(what string) {
	what = t.redact(what)
	t.mu.Lock()
	defer t.mu.Unlock()
	if what == t.run.WaitingFor {
		return
	}
	if t.run.WaitingFor == "" {
		// The phase's own notice would come too soon for this wait.
		t.cancelNotice()
	}
	t.run.WaitingFor = what
	if what == "" {
		t.cancelNotice()
		t.publish()
	} else if t.notice == nil {
		t.noticeSoon()
	}
}

// noticeSoon needs the lock.
func (t *tracker) noticeSoon() {
	var timer *time.Timer
	timer = time.AfterFunc(briefWait, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		// It may have been replaced while it waited for the lock.
		if t.notice == timer {
			t.showWait()
		}
	})
	t.notice = timer
}

func (t *tracker) showWait() {
	if t.notice = nil; t.run.WaitingFor != "" {
		t.quiet = false
		t.log.Info("waiting for " + t.run.WaitingFor)
	}
	t.publish()
}

// notYet is waiting, for a retry loop to return.
func (t *tracker) notYet(what string) error {
	t.waiting(what)
	return errors.New("still waiting for " + what)
}

// waitingOn is waiting for something that gave an error, unless that error ends the run.
func (t *tracker) waitingOn(what string, err error) {
	if !fault.Final(err) {
		t.waiting(what)
		t.warnOnce(err.Error())
	}
}

func (t *tracker) warnOnce(message string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.warnLocked(message)
}

func (t *tracker) warnLocked(message string) {
	if !t.warned[message] && len(t.warned) < 1000 {
		t.warned[message] = true
		t.log.Warn(message)
	}
}

func (t *tracker) where() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.run.WaitingFor != "" {
		return "while waiting for " + t.run.WaitingFor
	}
	return "in the " + cmp.Or(t.run.Phase, "first") + " phase"
}

// timedOut names the wait that the deadline ended, where the error does not.
func (t *tracker) timedOut(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && !fault.Final(err) {
		return fault.New(fault.Timeout, "timed out %s", t.where()).Fix("Run nodegate again to resume, or raise --timeout.")
	}
	return err
}
