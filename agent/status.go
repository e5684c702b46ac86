package agent

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/hoststate"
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
	// Machine is the name of the host's Machine in Rancher, on RKE2 and K3s. Unlike a node's name, no other host can have it.
	Machine string `json:"machine,omitempty"`
	// Reason is the id of LastError, or else of WaitingFor.
	Reason string `json:"reason,omitempty"`
	// Outcome is as of the join, not of now.
	Outcome     *registration.Outcome `json:"outcome,omitempty"`
	ClusterName string                `json:"clusterName,omitempty"`
	// Version is that of the nodegate which made the run, and Attempts counts the runs that the join has taken.
	Version  string `json:"version,omitempty"`
	Attempts int    `json:"attempts,omitempty"`
	// Since is when the run entered its phase. Once the run has ended, it is when LastError or Outcome was seen.
	Since time.Time `json:"since,omitzero"`
	// WaitingSince is when the present wait began.
	WaitingSince time.Time `json:"waitingSince,omitzero"`

	thisBoot, supervised bool
}

// NoteEarlyFailure tells "status" and "wait" of a unit that failed on its config, and so never reached the state.
func NoteEarlyFailure(root hostfs.Root, err error, secrets []secret.Value) {
	raw, _ := json.Marshal(state.Run{
		LastError: secret.Redact(err.Error(), secrets...), Remedy: fault.RemedyOf(err), ExitCode: int(fault.KindOf(err)), Reason: string(fault.ReasonOf(err)),
		PhaseStarted: time.Now().UTC(),
	})
	// A failed write is ignored, since the journal has the error in any case.
	_ = root.WriteFile(status.EarlyFailure, raw, 0o600)
}

// ReadStatus reads the saved state. It asks neither Docker nor the server.
func ReadStatus(root hostfs.Root) (*Status, error) {
	running := state.Running(root)
	saved, err := state.Load(root)
	if err != nil {
		return nil, err
	}
	s := &Status{Phase: "none", HostState: string(hoststate.Unknown), Running: running, PhaseSeconds: map[string]float64{}}
	var early state.Run
	if json.Unmarshal([]byte(root.Text(status.EarlyFailure)), &early) == nil && !running {
		s.Phase, s.LastError, s.Remedy, s.ExitCode, s.thisBoot = join.FirstPhase, early.LastError, early.Remedy, early.ExitCode, true
		s.Reason, s.Since = early.Reason, early.PhaseStarted
		return s, nil
	}
	if saved == nil {
		return s, nil
	}
	run := saved.Run
	cloned := saved.Machine.Differs(state.ThisMachine(root))
	if run.Phase == status.Joined && cloned {
		// The saved run is that of the machine which this one was cloned from.
		s.HostState = string(hoststate.Clone)
		return s, nil
	}
	// A clone's saved join names the original's node, which a script must never take for this host's.
	if j := saved.Join; j != nil && !cloned {
		s.Server, s.ClusterID, s.ClusterName, s.NodeName = j.Server, j.ClusterID, cmp.Or(j.ClusterName, j.Cluster), j.Node.Name
		s.Machine = state.MachineName(j)
		if j.Left {
			s.HostState = string(hoststate.Left)
		}
	}
	// A join that has not been run since the node was removed says nothing about the host any more.
	if run.Phase == "" || run.Phase == status.Joined && s.HostState == string(hoststate.Left) {
		return s, nil
	}
	s.Version, s.Attempts, s.Since = run.Version, run.Attempts, run.PhaseStarted
	s.Phase, s.LastError, s.Remedy, s.ExitCode = run.Phase, run.LastError, run.Remedy, run.ExitCode
	s.Outcome, s.thisBoot, s.supervised = run.Outcome, run.BootID == status.BootID(), run.Supervised
	if running || run.LastError != "" {
		s.Reason = run.Reason
	}
	if run.HostState != "" {
		s.HostState = run.HostState
	}
	if run.PhaseSeconds != nil {
		s.PhaseSeconds = run.PhaseSeconds
	}
	if running {
		s.WaitingFor = run.WaitingFor
		if run.WaitingFor != "" {
			s.WaitingSince = run.WaitingSince
		}
		if run.Phase != status.Joined && run.LastError == "" {
			s.PhaseSeconds[run.Phase] += status.Seconds(max(0, time.Since(run.PhaseStarted)))
		}
	}
	return s, nil
}
