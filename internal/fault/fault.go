// Package fault gives a failure its exit code and its remedy.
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

// Error is a failure that has been understood, so trying again within this run will not help.
type Error struct {
	kind   Kind
	cause  error
	remedy string
}

// New says what was seen. The format is fmt.Errorf's.
func New(kind Kind, format string, args ...any) *Error {
	return &Error{kind: kind, cause: fmt.Errorf(format, args...)}
}

// Fix adds what to do about it.
func (e *Error) Fix(remedy string) *Error {
	return &Error{kind: e.kind, cause: e.cause, remedy: remedy}
}

func (e *Error) Error() string { return e.cause.Error() }
func (e *Error) Unwrap() error { return e.cause }

// Known reports whether err has been given a kind.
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

// RemedyOf returns the outermost remedy in err, if any. A full or read-only disk has one wherever it is met.
func RemedyOf(err error) string {
	e, ok := errors.AsType[*Error](err)
	switch {
	case ok && e.remedy != "":
		return e.remedy
	case ok:
		return RemedyOf(e.cause)
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), errors.Is(err, syscall.EFBIG):
		return "Free some space on that disk, then run nodegate again."
	case errors.Is(err, syscall.EROFS):
		return "Make that file system writable, then run nodegate again."
	}
	return ""
}
