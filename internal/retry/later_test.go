package retry

import (
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestRetryAfterIsHonouredWithinALimit(t *testing.T) {
	// The clock of a synctest bubble starts at midnight on 1 January 2000.
	for value, want := range map[string]time.Duration{
		"7": 7 * time.Second, "86400": time.Minute, "Sat, 01 Jan 2000 00:00:20 GMT": 20 * time.Second, "": 0, "-3": 0, "soon": 0,
	} {
		synctest.Test(t, func(t *testing.T) {
			started, tries := time.Now(), 0
			err := Policy{First: time.Millisecond, Max: time.Millisecond}.Do(t.Context(), func() error {
				if tries++; tries > 1 {
					return nil
				}
				return AsAsked(errors.New("429"), http.Header{"Retry-After": {value}})
			})
			if took := time.Since(started).Round(time.Second); err != nil || took != want {
				t.Errorf("Retry-After %q: waited %s, want %s: %v", value, took, want, err)
			}
		})
	}
}
