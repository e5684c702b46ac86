package rke1

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration"
)

// Each try is two requests, so ten tries in 200 s are one request each 10 s.
func TestRegistrationIsTriedSeldomInALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := logrus.New()
		log.Out = io.Discard
		late, tries := time.Now().Add(100*time.Second), 0
		j := join{Options: registration.Options{Token: "token", Settle: 15 * time.Second, Log: log}}
		j.server = serverOf(t, http.StatusServiceUnavailable, func() (int, string) {
			if since := time.Since(late); since > 0 && since < 200*time.Second {
				tries++
			}
			return http.StatusServiceUnavailable, ""
		})
		err := j.handshake(t.Context(), registration.Attempt{Admit: func(context.Context) error { return nil }})
		if fault.KindOf(err) != fault.Timeout || tries < 5 || tries > 10 {
			t.Errorf("tried %d times between 100 and 300 s, want 5 to 10: %v", tries, err)
		}
	})
}
