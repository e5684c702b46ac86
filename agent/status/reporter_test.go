package status

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/test/kit"
)

func TestOnlyAWaitThatLastsIsPublished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, logged := test.NewNullLogger()
		r := New(log, []secret.Value{"a-token-of-some-length"})
		defer r.Close()
		r.Own(state.LedgerInMemory("id", nil), "1.0")
		var waits []string
		r.Watch(func(run state.Run) { waits = append(waits, run.WaitingFor) })
		r.Enter("register")
		r.Waiting("jitter", "a moment")
		time.Sleep(brief / 2)
		r.Waiting("", "")
		r.Waiting("server-unavailable", "the server, with a-token-of-some-length")
		time.Sleep(2 * brief)
		synctest.Wait()

		want := "the server, with " + secret.Mask
		if !slices.Equal(waits, []string{"", "", want}) || len(logged.AllEntries()) != 1 {
			t.Fatalf("published %q, and logged %d lines", waits, len(logged.AllEntries()))
		}
		if fields := logged.LastEntry().Data; fields[ReasonField] != "server-unavailable" {
			t.Errorf("the fields are %v", fields)
		}

		ended, cancel := context.WithTimeout(t.Context(), 0)
		defer cancel()
		err := r.Explain(ended, errors.New("context deadline exceeded"))
		kit.Contains(t, err.Error(), "timed out while waiting for "+want)
		if fault.ReasonOf(err) != "server-unavailable" || fault.KindOf(err) != fault.Timeout {
			t.Errorf("the reason is %s", fault.ReasonOf(err))
		}
	})
}
