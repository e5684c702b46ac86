// Package host is the handle on this machine. It looks at the host, decides what may be done to it, and cleans it.
// It never talks to Rancher by itself: a command hands it the questions that it may ask.
package host

import (
	"context"
	"os"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/systemd"
)

// Access says how a command shares the host with other runs of nodegate.
type Access int

const (
	// Shared takes no lock and writes no state. It works without root, and then sees no state.
	Shared Access = iota
	// Forgiving is like Shared, but goes on without a saved state that cannot be read.
	Forgiving
	// Exclusive takes the lock, and refuses if another run has it. It is for commands that destroy something,
	// since what an operator meant to destroy may be a live node by the time that the other run ends.
	Exclusive
	// Queued waits for the lock.
	Queued
)

// Options says how a command opens the host.
type Options struct {
	Settings *config.Settings
	Access   Access
	// DryRun takes no lock, writes no state, and makes Change do nothing.
	DryRun bool
	// Force is --force, typed for this run. Unlike "cleanup: force" in the settings, it lets a member be cleaned.
	Force bool
}

// Host is this machine, as one run has it open.
type Host struct {
	Options
	Run    *status.Reporter
	Log    logrus.FieldLogger
	Ledger *state.Ledger
	// StateErr says why the saved state could not be read, with Forgiving access.
	StateErr error
	// Docker is nil if the host has none. AwaitPackages looks for it again.
	Docker *docker.Client

	// answered is set once Docker has answered in this run.
	answered bool
}

// Open refuses bad input before it makes so much as the state directory. It does not connect to Docker.
func Open(ctx context.Context, run *status.Reporter, o Options) (h *Host, err error) {
	s := o.Settings
	if o.Access >= Exclusive {
		if err := NeedRoot(s); err != nil {
			return nil, err
		}
	}
	names := preflight.Subject{Ignore: s.IgnoreChecks, Extra: s.ExtraChecks, Fixes: s.Fixes}
	if err := names.Validate(); err != nil {
		return nil, err
	}
	h = &Host{Options: o, Run: run, Log: run.Log()}
	if h.Docker, err = docker.Find(s.Root, s.DockerHost); err != nil {
		return nil, err
	}
	if h.Ledger, err = openLedger(ctx, o); err != nil {
		h.Ledger, h.StateErr = state.LedgerInMemory("", nil), err
	}
	if err != nil && o.Access != Forgiving {
		h.Close()
		return nil, err
	}
	return h, nil
}

// Close releases the lock, and closes the Docker client.
func (h *Host) Close() {
	h.Ledger.Close()
	if h.Docker != nil {
		_ = h.Docker.Close()
	}
}

// Change carries out a step that changes the host or its cluster, unless this is a dry run. It is how every command on a
// host tells its two halves apart: what comes before it only looks and plans.
func (h *Host) Change(step func() error) error {
	if h.DryRun {
		return nil
	}
	return step()
}

// Local returns the name and the addresses that the settings give on this host, as far as that needs no network.
func (h *Host) Local(s *config.Settings) config.Node {
	local, _ := s.LocalNode(h.Ledger.RandomName())
	return local
}

// NeedRoot refuses to go on without root, unless the host is only a folder.
func NeedRoot(s *config.Settings) error {
	if s.Root.Live() && os.Geteuid() != 0 {
		return fault.Usage.New("root-needed", "this command needs root").Fix("Run it with sudo.")
	}
	return nil
}

func openLedger(ctx context.Context, o Options) (*state.Ledger, error) {
	if o.Access < Exclusive || o.DryRun {
		return state.OpenLedger(o.Settings, nil)
	}
	lock, err := state.Acquire(ctx, o.Settings.Root)
	if o.Access == Queued && fault.ReasonOf(err) == otherRun.Reason {
		lock, err = awaitLock(ctx, o)
	}
	if err != nil {
		return nil, err
	}
	l, err := state.OpenLedger(o.Settings, lock)
	if err != nil {
		lock.Release()
	}
	return l, err
}

var otherRun = retry.Wait{
	Reason: "another-run", What: "another nodegate on this host to end",
	Remedy: "Follow it with \"nodegate status\", and run this command again when it has ended.",
}

func awaitLock(ctx context.Context, o Options) (lock *state.Lock, err error) {
	// End the unit's start now, or systemd would time it out during the wait.
	systemd.Ready()
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	go systemd.Watchdog(waiting, func() bool { return true })
	err = retry.Policy{First: 10 * time.Millisecond, Max: 10 * time.Millisecond}.Until(ctx, otherRun, func() (err error) {
		lock, err = state.Acquire(ctx, o.Settings.Root)
		if fault.ReasonOf(err) == otherRun.Reason {
			return otherRun
		}
		if err != nil && ctx.Err() == nil {
			return fault.KindOf(err).New(fault.ReasonOf(err), "%w", err)
		}
		return err
	})
	retry.Say(ctx, "", "")
	return lock, err
}
