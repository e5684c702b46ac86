package agent

import (
	"context"
	"encoding/json"
	"math"
	"time"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/progress"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/registration"
)

// Status is where the latest join stands.
type Status struct {
	// Phase is "none" before the first run.
	Phase        string             `json:"phase"`
	HostState    string             `json:"hostState"`
	Running      bool               `json:"running"`
	WaitingFor   string             `json:"waitingFor"`
	LastError    string             `json:"lastError"`
	Remedy       string             `json:"remedy"`
	ExitCode     int                `json:"exitCode"`
	PhaseSeconds map[string]float64 `json:"phaseSeconds"`
	Server       string             `json:"server,omitempty"`
	ClusterID    string             `json:"clusterId,omitempty"`
	NodeName     string             `json:"nodeName,omitempty"`
	// Outcome is as of the join, not of now.
	Outcome *registration.Outcome `json:"outcome,omitempty"`

	thisBoot bool
}

const earlyFailure = "/run/nodegate/failure.json"

// NoteEarlyFailure tells "status" and "wait" of a unit that failed on its config, and so never reached the state.
func NoteEarlyFailure(root hostfs.Root, err error, secrets []secret.Value) {
	raw, _ := json.Marshal(state.Run{LastError: secret.Redact(err.Error(), secrets...), Remedy: fault.RemedyOf(err), ExitCode: int(fault.KindOf(err))})
	// The journal has the error in any case.
	_ = root.WriteFile(earlyFailure, raw, 0o600)
}

// ReadStatus reads the saved state. It asks neither Docker nor the server.
func ReadStatus(root hostfs.Root) (*Status, error) {
	running := state.Running(root)
	saved, err := state.Load(root)
	if err != nil {
		return nil, err
	}
	status := &Status{Phase: "none", HostState: string(preflight.Unknown), Running: running, PhaseSeconds: map[string]float64{}}
	var early state.Run
	if json.Unmarshal([]byte(root.Text(earlyFailure)), &early) == nil && !running {
		status.Phase, status.LastError, status.Remedy, status.ExitCode, status.thisBoot = phaseValidate, early.LastError, early.Remedy, early.ExitCode, true
		return status, nil
	}
	if saved == nil || saved.Run.Phase == "" {
		return status, nil
	}
	run := saved.Run
	if run.Phase == phaseJoined && saved.Machine.Differs(state.ThisMachine(root)) {
		// That was the original's join.
		status.HostState = string(preflight.Clone)
		return status, nil
	}
	status.Phase, status.LastError, status.Remedy, status.ExitCode = run.Phase, run.LastError, run.Remedy, run.ExitCode
	status.Outcome, status.thisBoot = run.Outcome, run.BootID == bootID()
	if run.HostState != "" {
		status.HostState = run.HostState
	}
	if run.PhaseSeconds != nil {
		status.PhaseSeconds = run.PhaseSeconds
	}
	if running {
		status.WaitingFor = run.WaitingFor
		if run.Phase != phaseJoined && run.LastError == "" {
			status.PhaseSeconds[run.Phase] += math.Round(max(0, time.Since(run.PhaseStarted).Seconds())*1000) / 1000
		}
	}
	if j := saved.Join; j != nil {
		status.Server, status.ClusterID, status.NodeName = j.Server, j.ClusterID, j.Node.Name
	}
	return status, nil
}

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
		// While a run is under way, a result with nothing to wait for may be the one before it.
		joined := s.Phase == phaseJoined && (!s.Running || s.WaitingFor != "")
		if failed := s.ExitCode != 0 && !s.Running && s.thisBoot; joined || failed {
			if !sawRun && time.Since(started) < startGrace && retry.Sleep(ctx, pollEvery) == nil {
				continue
			}
			if failed {
				return s, fault.New(fault.Kind(s.ExitCode), "%s", s.LastError).Fix(s.Remedy)
			}
			return s, nil
		}
		waiting(s.awaited())
		if retry.Sleep(ctx, pollEvery) != nil {
			return s, fault.New(fault.Timeout, "timed out waiting for %s", s.awaited()).Fix("See \"nodegate status\" and \"journalctl -u nodegate\".")
		}
	}
}

func (s *Status) awaited() string {
	switch {
	case !s.Running:
		return "a join to start"
	case s.WaitingFor == "":
		return "the " + s.Phase + " phase to end"
	}
	return s.WaitingFor
}

// Phases lists the phases in order.
func Phases() []string {
	return []string{
		phaseValidate, phaseClassify, phaseCheck, phaseClean, phaseImages,
		phaseJitter, phaseLease, phaseRegister, phaseHandOver, phaseWait, phaseJoined,
	}
}
