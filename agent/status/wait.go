package status

import (
	"cmp"
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/systemd"
)

const (
	// A unit started with --no-block needs a moment before its run replaces the last one's result.
	startGrace = time.Second
	pollEvery  = 100 * time.Millisecond
	// Between the unit's runs each look starts systemctl, so the looks are further apart.
	askSystemdEvery = time.Second
)

// Wait blocks until the host has joined or the join has failed for good, and returns the last run's error. It also waits for
// a run that has not started yet, for one that was cut off and will resume, and unless firstAttempt is set, for as long as
// the unit will try again.
func Wait(ctx context.Context, root hostfs.Root, log logrus.FieldLogger, firstAttempt bool) (*Status, error) {
	started, sawRun, said := time.Now(), false, ""
	for {
		s, err := Read(root)
		if err != nil {
			return nil, err
		}
		sawRun = sawRun || s.Running
		// A run that has just started still shows the previous run's "joined". Believe it only if nothing is running,
		// or the run is waiting for its tunnel to go idle.
		joined := s.Phase == Joined && (!s.Running || s.WaitingFor != "")
		pause, ended := pollEvery, joined
		if s.failure() != nil {
			ended = firstAttempt || !unitWillRetry(ctx, root, s)
		}
		switch {
		case ended && (sawRun || time.Since(started) >= startGrace):
			return s, s.failure()
		case !ended:
			if s.awaited() != said {
				said = s.awaited()
				log.Info("waiting for " + said)
			}
			if s.failure() != nil {
				pause = askSystemdEvery
			}
		}
		if retry.Sleep(ctx, pause) == nil {
			continue
		}
		if ended || s.failure() != nil {
			return s, s.failure()
		}
		return s, fault.Timeout.New("timed-out", "timed out waiting for %s", s.awaited()).Fix("See \"nodegate status\" and \"journalctl -u nodegate\".")
	}
}

// Unmet returns an error unless the latest join has succeeded.
func (s *Status) Unmet() error {
	return cmp.Or(s.failure(), fault.Unseen(s.Phase == Joined, "the host has joined"))
}

// failure returns the error that ended the latest run. It is nil while a run is under way, and for a run before the last boot.
func (s *Status) failure() error {
	if s.ExitCode == 0 || s.Running || !s.thisBoot {
		return nil
	}
	return fault.Kind(s.ExitCode).New(fault.Reason(s.Reason), "%s", s.LastError).Fix(s.Remedy)
}

// unitWillRetry reports whether systemd will start another join after the one that has failed.
func unitWillRetry(ctx context.Context, root hostfs.Root, s *Status) bool {
	if !s.supervised || fault.Kind(s.ExitCode).StopsUnit() {
		return false
	}
	if !systemd.Available(root) {
		return true
	}
	// An operator may have stopped the unit, or turned its restarts off. If systemd does not answer, keep waiting.
	unit, _ := systemd.UnitState(ctx, "nodegate.service")
	return unit != "inactive" && unit != "failed"
}

// awaited completes "waiting for", from the point of view of Wait.
func (s *Status) awaited() string {
	switch {
	case s.failure() != nil:
		return "the unit to try again, since its last join failed: " + s.LastError
	case !s.Running:
		return "a join to start"
	case s.WaitingFor == "":
		return "the " + s.Phase + " phase to end"
	}
	return s.WaitingFor
}
