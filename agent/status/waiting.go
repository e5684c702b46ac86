package status

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

// Waiting notes what the run is waiting for, and shows it if the wait lasts. An empty phrase ends the wait.
// It is the run's retry.Listener.
func (r *Reporter) Waiting(reason fault.Reason, what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	what = secret.Redact(what, r.secrets...)
	if what == r.run.WaitingFor {
		return
	}
	if r.run.WaitingFor == "" || what == "" {
		// A notice that is pending belongs to the phase, or to the wait that has just ended.
		r.cancelNotice()
	}
	if r.run.WaitingFor == "" || r.run.Reason != string(reason) {
		r.run.WaitingSince = time.Now().UTC()
	}
	r.run.WaitingFor, r.run.Reason = what, string(reason)
	if what == "" {
		r.publish()
	} else if r.notice == nil {
		r.scheduleNotice()
	}
}

// scheduleNotice publishes the progress, and logs any wait, once brief has passed.
func (r *Reporter) scheduleNotice() {
	var timer *time.Timer
	timer = time.AfterFunc(brief, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		// The notice may have been cancelled while this function waited for the lock.
		if r.notice != timer {
			return
		}
		r.notice = nil
		if r.run.WaitingFor != "" {
			r.endDeferringSoon()
			r.log.WithField(ReasonField, r.run.Reason).Info("waiting for " + r.run.WaitingFor)
		}
		r.publish()
	})
	r.notice = timer
}

// endDeferringSoon has a member's progress saved if the run is still waiting after slowBoot. A node that comes up in the
// usual time then changes no file, and one that does not shows in "status".
func (r *Reporter) endDeferringSoon() {
	if !r.deferWrites || r.slow != nil {
		return
	}
	r.slow = time.AfterFunc(slowBoot, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.deferWrites = false
		r.publish()
	})
}

func (r *Reporter) cancelNotice() {
	if r.notice != nil {
		r.notice.Stop()
		r.notice = nil
	}
}

// where completes a sentence such as "timed out", and returns the reason of the present wait, if there is one.
func (r *Reporter) where() (string, fault.Reason) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.run.WaitingFor != "" {
		return "while waiting for " + r.run.WaitingFor, fault.Reason(r.run.Reason)
	}
	return "in the " + cmp.Or(r.run.Phase, "first") + " phase", ""
}

// NameTimeout replaces an error that the deadline caused, and that has no cause of its own, by one that names the wait.
func (r *Reporter) NameTimeout(ctx context.Context, err error) error {
	if err == nil || fault.Final(err) || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return err
	}
	where, reason := r.where()
	return fault.Timeout.New(cmp.Or(reason, "timed-out"), "timed out %s", where).Fix("Run nodegate again to resume, or raise --timeout.")
}

// Explain makes the error that ended a join fit for an operator: it says where the run stood, and always has a remedy.
func (r *Reporter) Explain(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		// A stop has no exit code for "wait" to report, since the next run resumes.
		where, _ := r.where()
		return fault.None.New("stopped", "stopped %s", where).Fix("Run nodegate again to resume.")
	}
	err = r.NameTimeout(ctx, err)
	if fault.RemedyOf(err) != "" {
		return err
	}
	return fault.KindOf(err).New(fault.ReasonOf(err), "%w", err).Fix("Run nodegate again to resume. If this comes back, see: nodegate doctor")
}
