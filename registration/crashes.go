package registration

import (
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/node"
)

// failing is how long one program has been failing in one way.
type failing struct {
	reason   fault.Reason
	patience retry.Patience
}

// Blame adds a program that is not well to the causes of a wait. reason is used unless its error is a known one.
// Blame returns a fault once the failure is plainly final, and otherwise nil.
//
// A failure is plainly final if the program has kept exiting for long with an error that does not come of waiting for
// something else. The fault is a failed check, on which the unit tries again, because an operator may yet mend the cause.
func (w *Watch) Blame(p *Pending, reason fault.Reason, s node.Program) error {
	if s.Well {
		delete(w.failing, s.Name)
		return nil
	}
	limit := w.timing.CrashLoop
	symptom, known := node.Recognize(s.LastError)
	if known {
		reason, limit = symptom.Reason, w.timing.FinalError
	}
	p.Add(node.Cause{Reason: reason, Seen: s.String(), Remedy: s.Remedy(), Follows: s.Waits()})
	if s.LastError == "" || node.MayPass(s.LastError) {
		delete(w.failing, s.Name)
		return nil
	}
	if w.failing[s.Name] == nil || w.failing[s.Name].reason != reason {
		w.failing[s.Name] = &failing{reason: reason, patience: retry.Patience{Limit: limit}}
	}
	lasted := w.failing[s.Name].patience.Lasted()
	// While the program runs, this may be the start that succeeds.
	if !lasted || s.Running || !known && s.Restarts < node.LoopRestarts {
		return nil
	}
	return fault.Check.New(reason, "the node cannot come up: %s", s).Fix(s.Remedy() + " " + nothingUndone)
}
