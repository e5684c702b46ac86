// Package state defines nodegate's memory on a host: one versioned file, written atomically, by one run at a time.
package state

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/registration"
)

const (
	// Dir holds the state.
	Dir = "/var/lib/nodegate"
	// Quarantines holds one folder for each cleanup.
	Quarantines = Dir + "/quarantine"
	fileName    = "state.json"
	// spareName is a copy as of the last step that matters, for a disk that has torn the first.
	spareName = "state.spare.json"
	format    = 1
)

// State is the content of the state file. It holds no secret.
type State struct {
	Format int `json:"format"`
	// ID is random. Clones share hostnames and machine ids, so neither can stand in for it.
	ID      string  `json:"id"`
	Machine Machine `json:"machine"`
	// Cleanup is set from the decision to clean until the cleanup has finished.
	Cleanup *hoststate.SavedCleanup `json:"cleanup,omitempty"`
	// Reboot is set by a cleanup that only a reboot completes.
	Reboot *Reboot `json:"reboot,omitempty"`
	// Join is set from just before the agent is made.
	Join *hoststate.SavedJoin `json:"join,omitempty"`
	Run  Run                  `json:"run"`
}

// Reboot is what a cleanup had to leave in the kernel. It has no meaning in any other boot.
type Reboot struct {
	BootID string   `json:"bootId"`
	Left   []string `json:"left"`
}

// Machine holds digests of what identifies a machine.
type Machine struct {
	UUID string `json:"uuid,omitempty"`
	ID   string `json:"id,omitempty"`
}

// Progress is how far a join has come, both in the state file and in what "status" prints.
type Progress struct {
	Phase        string             `json:"phase"`
	HostState    string             `json:"hostState"`
	WaitingFor   string             `json:"waitingFor"`
	LastError    string             `json:"lastError"`
	Remedy       string             `json:"remedy"`
	ExitCode     int                `json:"exitCode"`
	PhaseSeconds map[string]float64 `json:"phaseSeconds"`
	// Reason is the id of LastError, or else of WaitingFor.
	Reason string `json:"reason,omitempty"`
	// Outcome is as of the join, not of now.
	Outcome *registration.Outcome `json:"outcome,omitempty"`
	// Version is that of the nodegate which made the run.
	Version string `json:"version,omitempty"`
	// Attempts counts the runs that this join has taken so far, this one included.
	Attempts int `json:"attempts,omitempty"`
	// WaitingSince is when the run began to wait for the present Reason.
	WaitingSince time.Time `json:"waitingSince,omitzero"`
}

// FoundLeft reports whether the run found that the host had left its cluster.
func (p Progress) FoundLeft() bool { return p.HostState == string(hoststate.Left) }

// Run is the latest run.
type Run struct {
	Progress
	// PhaseStarted is when the run entered Phase. Once the run has ended, it is when LastError or Outcome was seen.
	PhaseStarted time.Time `json:"phaseStarted,omitzero"`
	BootID       string    `json:"bootId,omitempty"`
	// Supervised means that the run was a unit's, so that systemd starts another after a failure that may pass.
	Supervised bool `json:"supervised,omitempty"`
}

// New returns the state of a host that nodegate has not seen.
func New(root hostfs.Root) *State {
	id := make([]byte, 16)
	_, _ = rand.Read(id) // It never fails.
	return &State{Format: format, ID: hex.EncodeToString(id), Machine: ThisMachine(root)}
}

// ThisMachine reads the machine's identity.
func ThisMachine(root hostfs.Root) Machine {
	digest := func(path string) string {
		text := strings.ToLower(root.Text(path))
		if strings.Trim(text, "0f-") == "" || text == "uninitialized" {
			return ""
		}
		return secret.Value("nodegate " + text).Digest()[:32]
	}
	return Machine{UUID: digest("/sys/class/dmi/id/product_uuid"), ID: digest("/etc/machine-id")}
}

// Differs reports whether two machines are known to be different. The firmware's UUID
// decides when both have one, since people regenerate the machine id of live hosts.
func (m Machine) Differs(other Machine) bool {
	if m.UUID != "" && other.UUID != "" {
		return m.UUID != other.UUID
	}
	return m.ID != "" && other.ID != "" && m.ID != other.ID
}

// Load reads the state, from the spare if the main file is damaged. It returns nil if there is no state yet, and needs no lock.
func Load(root hostfs.Root) (*State, error) {
	s, err := load(root, fileName)
	if errors.Is(err, errDamaged) || errors.Is(err, syscall.EIO) {
		if spare, _ := load(root, spareName); spare != nil {
			return spare, nil
		}
	}
	return s, err
}

var errDamaged = errors.New("damaged")

// Files lists the files that Commit writes.
var Files = []string{Dir + "/" + fileName, Dir + "/" + spareName}

func load(root hostfs.Root, name string) (*State, error) {
	path := filepath.Join(Dir, name)
	raw, err := root.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, accessError(err)
	}
	var version struct{ Format int }
	if json.Unmarshal(raw, &version) == nil && version.Format > format {
		return nil, fault.Refused.New("state-too-new", "%s has format %d, and this nodegate reads up to %d", root.Literal(path), version.Format, format).
			Fix("Install the newer nodegate that wrote it.")
	}
	var s State
	if err = json.Unmarshal(raw, &s); err == nil && (s.Format < 1 || len(s.ID) < 8) {
		err = errors.New("it has no format or no id")
	}
	if err != nil {
		return nil, fault.Refused.New("state-damaged", "%s is %w: %w", root.Literal(path), errDamaged, err).
			Fix("Move it aside. nodegate then judges the host by what is on it, and leaves a member alone.")
	}
	return &s, nil
}

func accessError(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fault.Usage.New("root-needed", "%w", err).Fix("Run nodegate as root.")
	}
	return err
}

// Commit saves a step, and returns once that would survive a power cut. The spare goes first, so it is never the older.
func (l *Lock) Commit(s *State) error {
	if err := l.write(spareName, s); err != nil {
		return err
	}
	l.hasSpare = true
	return l.write(fileName, s)
}

// Save writes only the main file, once the spare exists. It is for progress, which a later run can do without.
func (l *Lock) Save(s *State) error {
	if !l.hasSpare {
		return l.Commit(s)
	}
	return l.write(fileName, s)
}

func (l *Lock) write(name string, s *State) error {
	raw, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	dir := l.dir.Name()
	err = hostfs.Replace(filepath.Join(dir, name), append(raw, '\n'), 0o600)
	if err == nil {
		err = l.dir.Sync()
	}
	if err != nil {
		return fmt.Errorf("saving the state in %s: %w", dir, err)
	}
	return nil
}
