package rke2

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/test/kit/memserver"
)

const connectionFile = `{"namespace": "fleet-default", "secretName": "custom-1-machine-plan",
	"kubeConfig": "clusters: [{cluster: {server: 'https://rancher.invalid'}}]\nusers: [{user: {token: abc}}]"}`

// register sends registrations to handler for up to five minutes, and returns how long that took.
func register(t *testing.T, doubted bool, handler http.HandlerFunc) (time.Duration, error) {
	log := logrus.New()
	log.Out = io.Discard
	j := newJoin(registration.Options{Link: rancher.NewLink(rancher.Trust{}), Token: "join-token", Settle: 15 * time.Second, Log: log})
	j.server = &rancher.Server{URL: memserver.URL, Transport: memserver.Start(t, handler)}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	started := time.Now()
	_, err := j.request(ctx, registration.Attempt{
		MachineID: "id", TokenDoubted: doubted, Admit: func(context.Context) error { return nil }, Sending: func() error { return nil },
	})
	return time.Since(started), err
}

// refuseFor gives one answer for a while, and a connection file from then on.
func refuseFor(d time.Duration, status int, body string) http.HandlerFunc {
	end := time.Now().Add(d)
	return func(w http.ResponseWriter, _ *http.Request) {
		if time.Now().Before(end) {
			w.WriteHeader(status)
			_, _ = io.WriteString(w, body)
			return
		}
		_, _ = io.WriteString(w, connectionFile)
	}
}

func TestOnlyALastingRefusalOfTheTokenEndsARegistration(t *testing.T) {
	const wrongToken = "machine not found by request"
	for name, c := range map[string]struct {
		lasts   time.Duration
		status  int
		body    string
		doubted bool
		want    fault.Reason
	}{
		"a wrong token":                  {time.Hour, 500, wrongToken, false, "registration-token-refused"},
		"a cache that lags":              {5 * time.Second, 500, wrongToken, false, ""},
		"a wrong token on Rancher 2.6":   {time.Hour, 401, "", true, "registration-token-refused"},
		"401 for a token that was good":  {time.Minute, 401, "", false, ""},
		"a login page":                   {time.Minute, 401, "<html>", true, ""},
		"a maintenance page":             {time.Minute, 200, `{"status": "maintenance"}`, false, ""},
		"an ingress that stays down":     {time.Hour, 502, "<html>", false, "machine-pending"},
		"controllers that make no reply": {time.Hour, 500, "timeout waiting for c-m-1/custom-1 to be ready", false, "machine-not-made"},
	} {
		synctest.Test(t, func(t *testing.T) {
			took, err := register(t, c.doubted, refuseFor(c.lasts, c.status, c.body))
			if fault.ReasonOf(err) != c.want {
				t.Errorf("%s: got %q (%v), want %q", name, fault.ReasonOf(err), err, c.want)
			}
			if c.want == "registration-token-refused" && (took < tokenPatience || took > 2*tokenPatience || !errors.Is(err, errTokenRefused)) {
				t.Errorf("%s: got %v after %s, want errTokenRefused soon after %s", name, err, took, tokenPatience)
			}
		})
	}
}

func TestRefusalAfterAnUnclearAnswerMayHaveMadeAMachine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := 0
		_, err := register(t, false, func(w http.ResponseWriter, _ *http.Request) {
			requests++
			if requests == 1 {
				w.WriteHeader(http.StatusGatewayTimeout)
				return
			}
			http.Error(w, "machine not found by request", http.StatusInternalServerError)
		})
		if fault.KindOf(err) != fault.Rejected || errors.Is(err, errTokenRefused) {
			t.Errorf("got %v, want a rejection that does not let the host forget its cattle-id", err)
		}
	})
}

func TestHeldRegistrationNamesAPausedCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := register(t, false, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		if fault.KindOf(err) != fault.Timeout || fault.ReasonOf(err) != "registration-held" {
			t.Errorf("got %q (%v), want registration-held", fault.ReasonOf(err), err)
		}
	})
}

func TestRegistrationHonoursRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests, limited := 0, refuseFor(20*time.Second, http.StatusTooManyRequests, "")
		_, err := register(t, false, func(w http.ResponseWriter, r *http.Request) {
			requests++
			w.Header().Set("Retry-After", "20")
			limited(w, r)
		})
		if err != nil || requests != 2 {
			t.Errorf("sent %d requests, want 2: %v", requests, err)
		}
	})
}

func TestRegistrationIsSentSeldomInALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late, requests := time.Now().Add(100*time.Second), 0
		_, err := register(t, false, func(w http.ResponseWriter, _ *http.Request) {
			if time.Now().After(late) {
				requests++
			}
			w.WriteHeader(http.StatusServiceUnavailable)
		})
		if fault.KindOf(err) != fault.Timeout || requests < 5 || requests > 20 {
			t.Errorf("sent %d requests in the last 200 s, want 5 to 20: %v", requests, err)
		}
	})
}
