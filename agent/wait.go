package agent

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/agent/internal/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/progress"
	"github.com/nodegate/nodegate/internal/retry"
)

const (
	// A unit started with --no-block needs a moment before its run replaces the last one's result.
	startGrace = time.Second
	pollEvery  = 100 * time.Millisecond
)

// Wait blocks until the host has joined or a run has failed, and returns that run's error.
// It also waits for a run that has not started yet, or that was cut off and will resume.
func Wait(ctx context.Context, root hostfs.Root, waiting progress.Func) (*Status, error) {
	started, sawRun := time.Now(), false
	for {
		s, err := ReadStatus(root)
		if err != nil {
			return nil, err
		}
		sawRun = sawRun || s.Running
		// A run that has just started still shows the previous run's "joined". Believe it only if nothing is running,
		// or the run is waiting for its tunnel to go idle.
		joined := s.Phase == status.Joined && (!s.Running || s.WaitingFor != "")
		if failed := s.ExitCode != 0 && !s.Running && s.thisBoot; joined || failed {
			if !sawRun && time.Since(started) < startGrace && retry.Sleep(ctx, pollEvery) == nil {
				continue
			}
			if failed {
				return s, fault.Kind(s.ExitCode).New(fault.Reason(s.Reason), "%s", s.LastError).Fix(s.Remedy)
			}
			return s, nil
		}
		waiting(s.awaited())
		if retry.Sleep(ctx, pollEvery) != nil {
			return s, fault.Timeout.New("timed-out", "timed out waiting for %s", s.awaited()).Fix("See \"nodegate status\" and \"journalctl -u nodegate\".")
		}
	}
}

// awaited completes "waiting for", from the point of view of Wait.
func (s *Status) awaited() string {
	switch {
	case !s.Running:
		return "a join to start"
	case s.WaitingFor == "":
		return "the " + s.Phase + " phase to end"
	}
	return s.WaitingFor
}
