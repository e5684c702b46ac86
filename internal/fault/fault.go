// Package fault gives a failure its exit code, its reason id and its remedy.
//
// Whether a failure is worth another try is a separate matter. A fault ends a retry loop unless it is marked with Passing.
package fault

import (
	"errors"
	"fmt"
	"syscall"
)

// Kind is a class of failure. Its value is the exit code.
type Kind int

// The kinds, in exit code order.
const (
	None Kind = iota
	Unexpected
	Usage
	Check
	Refused
	Rejected
	Timeout
)

// StopsUnit reports whether nodegate.service stays stopped after a failure of this kind. These are its RestartPreventExitStatus.
func (k Kind) StopsUnit() bool { return k == Usage || k == Refused || k == Rejected }

// Reason is the stable, kebab-case id of an error or a wait. It is the same in JSON, the journal, metrics and the manual.
// A test requires a row in docs/reasons for every constant of this type.
type Reason string

// Error is a failure that has been understood.
type Error struct {
	kind   Kind
	reason Reason
	cause  error
	remedy string
}

// New returns a fault of this kind that says what was seen. The format is fmt.Errorf's.
func (k Kind) New(reason Reason, format string, args ...any) *Error {
	return &Error{kind: k, reason: reason, cause: fmt.Errorf(format, args...)}
}

// Fix returns a copy of the fault that also says what to do about it.
func (e *Error) Fix(remedy string) *Error {
	fixed := *e
	fixed.remedy = remedy
	return &fixed
}

func (e *Error) Error() string { return e.cause.Error() }
func (e *Error) Unwrap() error { return e.cause }
func (e *Error) final() bool   { return true }

type passing struct{ error }

func (p passing) Unwrap() error { return p.error }
func (p passing) final() bool   { return false }

// Passing marks an error as worth another try, though it may be a fault. Its kind, reason and remedy are kept.
func Passing(err error) error {
	if err == nil {
		return nil
	}
	return passing{err}
}

// Final reports whether trying again within this run is useless: err is a fault that is not marked with Passing.
func Final(err error) bool {
	outermost, ok := errors.AsType[interface {
		error
		final() bool
	}](err)
	return ok && outermost.final()
}

// Known reports whether err has an exit code of its own.
func Known(err error) bool {
	return errors.As(err, new(*Error))
}

// KindOf returns the outermost kind in err.
func KindOf(err error) Kind {
	if err == nil {
		return None
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e.kind
	}
	return Unexpected
}

// ReasonOf returns the outermost reason in err. Only a nil error has none.
func ReasonOf(err error) Reason {
	e, ok := errors.AsType[*Error](err)
	switch {
	case err == nil:
		return ""
	case ok && e.reason != "":
		return e.reason
	case ok:
		return ReasonOf(e.cause)
	}
	reason, _ := diskTrouble(err)
	return reason
}

// RemedyOf returns the outermost remedy in err, if any.
func RemedyOf(err error) string {
	e, ok := errors.AsType[*Error](err)
	switch {
	case ok && e.remedy != "":
		return e.remedy
	case ok:
		return RemedyOf(e.cause)
	}
	_, remedy := diskTrouble(err)
	return remedy
}

// Unseen returns nil if seen is true, and otherwise the error of a command that ended without having seen what it was asked for.
func Unseen(seen bool, what string) error {
	if seen {
		return nil
	}
	return Timeout.New("result-unseen", "the command ended without having seen that %s", what).Fix("Run it again.")
}

// diskTrouble recognises a full or read-only disk, which any step that writes a file can meet.
func diskTrouble(err error) (reason Reason, remedy string) {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), errors.Is(err, syscall.EFBIG):
		return "disk-full", "Free some space on that disk, then run nodegate again."
	case errors.Is(err, syscall.EROFS):
		return "disk-read-only", "Make that file system writable, then run nodegate again."
	}
	return "unexpected", ""
}
