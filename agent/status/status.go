package status

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/hoststate"
)

// Status is where the latest join stands. Its Phase is "none" before the first run.
type Status struct {
	state.Progress
	Running bool `json:"running"`
	// Since is when the run entered its phase. Once the run has ended, it is when LastError or Outcome was seen.
	Since       time.Time `json:"since,omitzero"`
	Server      string    `json:"server,omitempty"`
	ClusterID   string    `json:"clusterId,omitempty"`
	ClusterName string    `json:"clusterName,omitempty"`
	NodeName    string    `json:"nodeName,omitempty"`
	// Machine is the name of the host's Machine in Rancher, on RKE2 and K3s. Unlike a node's name, no other host can have it.
	Machine string `json:"machine,omitempty"`

	thisBoot, supervised bool
}

// EarlyFailure is the file in which a unit notes that it failed on its config, and so never reached the state.
const EarlyFailure = "/run/nodegate/failure.json"

// NoteEarlyFailure tells "status" and "wait" of a unit that failed on its config, and so never reached the state.
func NoteEarlyFailure(root hostfs.Root, err error, secrets []secret.Value) {
	raw, _ := json.Marshal(state.Run{
		LastError: secret.Redact(err.Error(), secrets...), Remedy: fault.RemedyOf(err), ExitCode: int(fault.KindOf(err)), Reason: string(fault.ReasonOf(err)),
		PhaseStarted: time.Now().UTC(),
	})
	// A failed write is ignored, since the journal has the error in any case.
	_ = root.WriteFile(EarlyFailure, raw, 0o600)
}

// Read reads the saved state. It asks neither Docker nor the server.
func Read(root hostfs.Root) (*Status, error) {
	running := state.Running(root)
	saved, err := state.Load(root)
	if err != nil {
		return nil, err
	}
	s := &Status{Phase: "none", HostState: string(hoststate.Unknown), Running: running, PhaseSeconds: map[string]float64{}}
	var early state.Run
	if json.Unmarshal([]byte(root.Text(EarlyFailure)), &early) == nil && !running {
		// The file is below /run, so it is of this boot.
		early.Phase, early.BootID = FirstPhase, BootID()
		s.show(early)
		return s, nil
	}
	if saved == nil {
		return s, nil
	}
	run := saved.Run
	cloned := saved.Machine.Differs(state.ThisMachine(root))
	if run.Phase == Joined && cloned {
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
	if run.Phase == "" || run.Phase == Joined && s.FoundLeft() {
		return s, nil
	}
	s.show(run)
	return s, nil
}

// show takes over a saved run. A wait counts only while the run is under way, and so does the time of its present phase.
func (s *Status) show(run state.Run) {
	run.HostState = cmp.Or(run.HostState, s.HostState)
	if run.PhaseSeconds == nil {
		run.PhaseSeconds = s.PhaseSeconds
	}
	s.Progress, s.Since, s.thisBoot, s.supervised = run.Progress, run.PhaseStarted, run.BootID == BootID(), run.Supervised
	if !s.Running || s.WaitingFor == "" {
		s.WaitingFor, s.WaitingSince = "", time.Time{}
	}
	switch {
	case s.LastError != "":
	case !s.Running:
		s.Reason = ""
	case s.Phase != Joined:
		s.PhaseSeconds[s.Phase] += seconds(max(0, time.Since(s.Since)))
	}
}
