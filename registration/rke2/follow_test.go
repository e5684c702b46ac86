package rke2

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/test/kit/memserver"
)

func TestAnHoursWaitAsksOnceInTenSecondsAtMost(t *testing.T) {
	const object = `{"kind": "Secret", "metadata": {"resourceVersion": "1"}}`
	stream := func(lasts time.Duration) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			_, _ = fmt.Fprintf(w, "{\"type\": \"ADDED\", \"object\": %s}\n", object)
			_ = http.NewResponseController(w).Flush()
			select {
			case <-r.Context().Done():
			case <-time.After(lasts):
			}
		}
	}
	for name, c := range map[string]struct {
		watch http.HandlerFunc
		most  int32
	}{
		"a watch that works":    {stream(10 * time.Minute), 140},
		"one that a proxy cuts": {stream(time.Minute), 360},
		"one that ends at once": {stream(0), 360},
		"one that is refused":   {http.NotFound, 360},
		"one that is held back": {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, 360},
	} {
		synctest.Test(t, func(t *testing.T) {
			var requests atomic.Int32
			transport := memserver.Start(t, func(w http.ResponseWriter, r *http.Request) {
				if requests.Add(1); r.URL.Query().Has("watch") {
					c.watch(w, r)
				} else {
					_, _ = io.WriteString(w, object)
				}
			})
			j := &join{
				Options: registration.Options{Settle: 15 * time.Second}, connection: &inventory.Connection{},
				server: &rancher.Server{URL: memserver.URL, Transport: transport},
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			_, err := j.awaitPlan(ctx)
			// Fewer than one a minute would mean that no poll stands behind the watch.
			if got := requests.Load(); err == nil || got > c.most || got < 60 {
				t.Errorf("%s: %d requests, and then %v", name, got, err)
			}
		})
	}
}
