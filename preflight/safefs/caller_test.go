package safefs

import (
	"errors"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyACallThatHangsEndsAPass(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		made := 0
		err := watched(t.Context(), func(c *caller) error {
			for _, call := range []struct {
				name  string
				takes time.Duration
			}{{"slow", callTimeout - time.Second}, {"slow-too", callTimeout - time.Second}, {"hung", time.Hour}, {"later", 0}} {
				_ = c.at(filepath.Join(dir, call.name), func(string) error {
					time.Sleep(call.takes)
					made++
					return nil
				})
			}
			return nil
		})
		time.Sleep(2 * time.Hour)
		synctest.Wait()
		if !errors.Is(err, stuckError(filepath.Join(dir, "hung"))) || made != 3 {
			t.Errorf("got %v after %d calls, want the hung one named and none after it", err, made)
		}
	})
}
