package retry

import (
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
	value := header.Get("Retry-After")
	var pause time.Duration
	if seconds, bad := strconv.ParseInt(value, 10, 32); bad == nil {
		pause = time.Duration(seconds) * time.Second
	} else if at, bad := http.ParseTime(value); bad == nil {
		pause = time.Until(at)
	}
	if err == nil || pause <= 0 {
		return err
	}
	return later{err, min(pause, maxLater)}
}
