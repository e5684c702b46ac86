package retry

import (
	"errors"
	"net/http"
	"strconv"
	"time"
)

// maxLater bounds the pause that a server may ask for, so that one bad header cannot use up a run's whole time.
const maxLater = time.Minute

// later is an error after which Do pauses for longer than its policy says.
type later struct {
	error
	pause time.Duration
}

func (l later) Unwrap() error { return l.error }

// AsAsked makes Do honour the Retry-After header of the answer that caused err. Without that header it returns err as it is.
func AsAsked(err error, header http.Header) error {
	return Later(err, min(AskedPause(header), maxLater))
}

// Later makes Do pause for that long after err, on top of its policy's pause. Without an error or a pause it returns err as it is.
func Later(err error, pause time.Duration) error {
	if err == nil || pause <= 0 {
		return err
	}
	return later{err, pause}
}

// PauseOf returns the pause that Later has put on an error, or zero.
func PauseOf(err error) time.Duration {
	asked, _ := errors.AsType[later](err)
	return asked.pause
}

// AskedPause returns how long a Retry-After header asks a client to wait. It is zero if there is none.
func AskedPause(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseInt(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(value); err == nil {
		return time.Until(at).Round(time.Second)
	}
	return 0
}
