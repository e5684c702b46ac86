package state

import (
	"errors"
	"io/fs"
	"maps"
	"sync"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// This file is the only writer of the saved state. Every change is a named transition that is on the disk before it
// returns, so a run that is cut off at any moment can be resumed.
//
// A ledger without the lock, as in a dry run, makes the same transitions in memory only.

// Ledger is a host's saved state. It may be used from several goroutines.
type Ledger struct {
	root hostfs.Root
	// nextID is the identity to join with. It differs from the saved one on a clone.
	nextID string

	// mu guards everything that follows.
	mu sync.Mutex
	// lock is nil if nothing is to be written.
	lock   *Lock
	saved  State
	cloned bool
	// progress is the running join's. It is nil for other commands, which leave the last join's progress as it is.
	progress  *Run
	committed bool
}

// OpenLedger reads the saved state. The ledger writes only if it is given the lock, which Close then releases.
func OpenLedger(s *config.Settings, lock *Lock) (*Ledger, error) {
	saved, err := Load(s.Root)
	// Commands that only read also work without root, and then see no state.
	if err != nil && (lock != nil || !errors.Is(err, fs.ErrPermission)) {
		return nil, err
	}
	cloned := saved != nil && saved.Machine.Differs(ThisMachine(s.Root))
	// A copied state that never came near a cluster says nothing about this machine.
	if saved == nil || cloned && saved.Join == nil {
		saved, cloned = New(s.Root), false
	}
	l := &Ledger{root: s.Root, nextID: saved.ID, lock: lock, saved: *saved, cloned: cloned}
	if cloned && !looksLikeOriginal(s, saved) {
		l.nextID = New(s.Root).ID
	}
	return l, nil
}

// LedgerInMemory returns a ledger that is not this host's, and is never written. join may be nil.
func LedgerInMemory(id string, join *hoststate.SavedJoin) *Ledger {
	return &Ledger{nextID: New(hostfs.Root{}).ID, saved: State{ID: id, Join: join}}
}

// looksLikeOriginal reports whether the settings still give the saved node name and address. If so, this may be the
// original host on new hardware, and it keeps its ID. A new ID would change a {random} name, and the host would be
// cleaned as a clone.
func looksLikeOriginal(s *config.Settings, saved *State) bool {
	now, err := s.LocalNode(randomName(saved.ID))
	return err == nil && now.Name == saved.Join.Node.Name && now.Address == saved.Join.LocalAddress
}

func randomName(id string) string { return id[:8] }

// Close releases the lock. Nothing is written afterwards.
func (l *Ledger) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lock != nil {
		l.lock.Release()
		l.lock = nil
	}
}

func (l *Ledger) snapshot() State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return copyOf(l.saved)
}

// copyOf copies the parts of a state that a transition edits in place.
func copyOf(s State) State {
	if s.Join != nil {
		s.Join = new(*s.Join)
	}
	if s.Cleanup != nil {
		s.Cleanup = new(*s.Cleanup)
	}
	return s
}

// ID returns the host's saved identity, which names it as the holder of a slot.
func (l *Ledger) ID() string { return l.snapshot().ID }

// RandomName returns the value of {random} in the name that the host joins under.
func (l *Ledger) RandomName() string { return randomName(l.nextID) }

// Join returns a copy of the saved join, or nil if there is none.
func (l *Ledger) Join() *hoststate.SavedJoin { return l.snapshot().Join }

// Cleanup returns a copy of the unfinished cleanup, or nil if there is none.
func (l *Ledger) Cleanup() *hoststate.SavedCleanup { return l.snapshot().Cleanup }

// Reboot returns the latest cleanup's call for a reboot, or nil if there has been none.
func (l *Ledger) Reboot() *Reboot { return l.snapshot().Reboot }

// LastRun returns the progress of the latest join that was saved.
func (l *Ledger) LastRun() Run { return l.snapshot().Run }

// Hints returns what an unfinished cleanup learnt about the host from files that it may since have removed.
func (l *Ledger) Hints() inventory.Hints {
	if c := l.Cleanup(); c != nil {
		return c.Hints
	}
	return inventory.Hints{}
}

// Cloned reports whether the saved join was made on another machine. It turns false once the host adopts its own identity.
func (l *Ledger) Cloned() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cloned
}

// SharesMachineID reports whether the host is a clone that still has its original's /etc/machine-id.
func (l *Ledger) SharesMachineID() bool {
	id := ThisMachine(l.root).ID
	return l.Cloned() && id != "" && id == l.snapshot().Machine.ID
}

// Committed reports whether this run has made any transition.
func (l *Ledger) Committed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.committed
}

// Commit saves one transition. If it is refused or cannot be written, the ledger stays as it was, and the caller
// must not take the step that the transition stands for.
func (l *Ledger) Commit(change Transition) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := copyOf(l.saved)
	if err := change(&next); err != nil {
		return err
	}
	if l.progress != nil {
		next.Run = *l.progress
	}
	if l.lock != nil {
		if err := l.lock.Commit(&next); err != nil {
			return err
		}
	}
	l.cloned = l.cloned && next.Machine == l.saved.Machine
	l.saved, l.committed = next, true
	return nil
}

// SetProgress sets the join's progress, which is written with the next transition or by SaveProgress.
func (l *Ledger) SetProgress(run Run) {
	l.mu.Lock()
	defer l.mu.Unlock()
	run.PhaseSeconds = maps.Clone(run.PhaseSeconds)
	l.progress = &run
}

// SaveProgress writes the progress that was last set.
func (l *Ledger) SaveProgress() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lock == nil || l.progress == nil {
		return nil
	}
	l.saved.Run = *l.progress
	return l.lock.Save(&l.saved)
}

// SaveTemplate notes that this machine may be cloned, so that a clone which kept its hostname or machine id can be told.
func (l *Ledger) SaveTemplate(sealed bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lock == nil {
		return nil
	}
	return l.lock.SaveTemplate(l.root, sealed)
}
