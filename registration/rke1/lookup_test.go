package rke1

import (
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/test/kit/memserver"
)

const nameIsFree = `nodes.management.cattle.io "c-abcde/m-1" not found`

// serverOf returns a server that gives answer's reply for a node's plan, and pingStatus for /ping.
func serverOf(t *testing.T, pingStatus int, answer func() (int, string)) *rancher.Server {
	return &rancher.Server{URL: memserver.URL, Transport: memserver.Start(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/ping" {
			w.WriteHeader(pingStatus)
			_, _ = io.WriteString(w, "pong")
			return
		}
		status, body := answer()
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})}
}

func TestLookupTellsYesFromNoFromUnknown(t *testing.T) {
	for name, c := range map[string]struct {
		ping, status int
		body         string
		// want is nil where the answer must be unknown.
		want *hoststate.Record
	}{
		"a free name":                {200, 500, nameIsFree, &hoststate.Record{ClusterID: "c-abcde"}},
		"a node with a plan":         {200, 200, `{"processes": {}}`, &hoststate.Record{Exists: true}},
		"a node that is not ready":   {200, 503, "", &hoststate.Record{Exists: true}},
		"a wrong token":              {200, 500, "cluster not found", &hoststate.Record{Refused: true}},
		"a balancer with no backend": {503, 503, "", nil},
		"a lost route":               {404, 404, "", nil},
		"a page that quotes Rancher": {200, 500, "<html>cluster not found</html>", nil},
		"Rancher 2.12's UI":          {200, 200, "<!doctype html>", nil},
	} {
		got, err := lookup(t.Context(), serverOf(t, c.ping, func() (int, string) { return c.status, c.body }), "token", "node")
		if c.want == nil && (err == nil || fault.Final(err)) {
			t.Errorf("%s: got %+v and %v, want an error that may pass", name, got, err)
		}
		if c.want != nil && (err != nil || got != *c.want) {
			t.Errorf("%s: got %+v and %v, want %+v", name, got, err, *c.want)
		}
	}
}

func TestNameIsTakenOnlyIfTheServerKeepsSayingSo(t *testing.T) {
	for lasts, want := range map[time.Duration]bool{time.Second: false, time.Hour: true} {
		synctest.Test(t, func(t *testing.T) {
			end := time.Now().Add(lasts)
			server := serverOf(t, http.StatusOK, func() (int, string) {
				if time.Now().Before(end) {
					return http.StatusServiceUnavailable, ""
				}
				return http.StatusInternalServerError, nameIsFree
			})
			err := confirmTaken(t.Context(), server, "token", "node", 15*time.Second)
			if err == nil || errors.Is(err, registration.ErrNameTaken) != want || fault.Final(err) != want {
				t.Errorf("a 503 for %s gave %v", lasts, err)
			}
		})
	}
}

func TestRejectionIsFinalOnlyIfNothingElseCameBetween(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := refusals{retry.Patience{Limit: 15 * time.Second}}
		for i, step := range []struct {
			err   error
			final bool
		}{
			{errTokenRefused, false}, {errors.New("502"), false}, {errTokenRefused, false}, {errTokenRefused, false}, {errTokenRefused, true},
			{errors.New("502"), false}, {fault.Rejected.New("handshake-too-large", "%w", hostfs.ErrTooLarge), true},
		} {
			if got := r.note(step.err); fault.Final(got) != step.final {
				t.Errorf("step %d, %v: want final to be %t", i, got, step.final)
			}
			time.Sleep(10 * time.Second)
		}
	})
}
