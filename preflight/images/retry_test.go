package images

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/test/kit"
)

// fetchWith runs a pull whose tries fail with each of the errors in turn, and then succeed.
func fetchWith(t *testing.T, failures ...error) error {
	log := logrus.New()
	log.SetOutput(io.Discard)
	ref, err := parse("registry.example.test/a:1")
	kit.Must(t, err)
	return Source{Log: log}.fetch(t.Context(), ref, []origin{{ref: ref}}, func(origin) (err error) {
		if len(failures) > 0 {
			err, failures = failures[0], failures[1:]
		}
		return err
	})
}

func TestOnlyARepeatedRefusalOfTheRegistryIsFinal(t *testing.T) {
	unknown := &transport.Error{StatusCode: http.StatusNotFound, Errors: []transport.Diagnostic{{Code: transport.ManifestUnknownErrorCode}}}
	twice := func(err error) []error { return []error{err, err} }
	for _, c := range []struct {
		failures []error
		want     fault.Reason
	}{
		{[]error{unknown}, ""},
		{twice(unknown), "image-missing"},
		{twice(&transport.Error{StatusCode: http.StatusNotFound}), ""},
		{twice(&transport.Error{StatusCode: http.StatusForbidden}), "registry-denied"},
		{twice(errors.New("received unexpected HTTP status: 503 upstream host not found")), ""},
		{twice(errors.New("dial tcp 192.0.2.1:443: connect: permission denied")), ""},
		{twice(errors.New("manifest for a:1 not found: manifest unknown")), "image-missing"},
	} {
		synctest.Test(t, func(t *testing.T) {
			if got := fault.ReasonOf(fetchWith(t, c.failures...)); got != c.want {
				t.Errorf("%v: want %q, got %q", c.failures, c.want, got)
			}
		})
	}
}

type answerFunc func(*http.Request) *http.Response

func (f answerFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r), nil }

// silentBody sends nothing until its request is cancelled.
type silentBody struct{ ctx context.Context }

func (b silentBody) Read([]byte) (int, error) {
	<-b.ctx.Done()
	return 0, context.Cause(b.ctx)
}

func TestLayerThatStallsOrIsLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		watcher := &answerWatcher{next: answerFunc(func(r *http.Request) *http.Response {
			return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"120"}}, Body: io.NopCloser(silentBody{r.Context()})}
		})}
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://registry.example.test/v2/a/blobs/x", nil)
		kit.Must(t, err)
		answer, err := watcher.RoundTrip(request)
		kit.Must(t, err)
		defer answer.Body.Close()
		_, err = io.ReadAll(answer.Body)
		kit.Contains(t, err.Error(), "sent nothing for 1m0s")

		started := time.Now()
		kit.Must(t, fetchWith(t, watcher.explain(err)))
		if waited := time.Since(started); waited < 2*time.Minute {
			t.Errorf("the next try came after %s", waited)
		}
	})
}
