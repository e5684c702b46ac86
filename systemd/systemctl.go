package systemd

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// This file runs systemctl. It reads exit codes, and never the text of an error, which differs between versions.

const (
	// timeout is twice the 90 s that systemd gives a unit to stop by default.
	timeout = 3 * time.Minute
	// exitNotInstalled is systemctl's exit code for a unit that systemd does not know.
	exitNotInstalled = 5
)

// Available reports whether systemd manages the host at root. It never does under --root.
func Available(root hostfs.Root) bool {
	return root.Live() && root.Exists("/run/systemd/system")
}

// StopUnit stops a unit and waits until it has stopped. A unit that systemd does not know counts as stopped.
func StopUnit(ctx context.Context, unit string) error {
	_, err := systemctl(ctx, "stop", unit)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == exitNotInstalled {
		return nil
	}
	return err
}

// RestartIfRunning restarts a unit, and leaves one that is stopped as it is.
func RestartIfRunning(ctx context.Context, unit string) error {
	_, err := systemctl(ctx, "try-restart", unit)
	return err
}

// Reload makes systemd read its unit files again.
func Reload(ctx context.Context) error {
	_, err := systemctl(ctx, "daemon-reload")
	return err
}

// UnitState returns a unit's state, such as "active", "activating" or "failed". An error means that the state is unknown.
func UnitState(ctx context.Context, unit string) (string, error) {
	// systemctl prints the state and then fails for every state but "active".
	state, err := systemctl(ctx, "is-active", unit)
	if state != "" {
		return state, nil
	}
	if err == nil {
		err = fmt.Errorf("systemctl gave no state for %s", unit)
	}
	return "", err
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "systemctl", args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("systemctl %s: %w: %s", strings.Join(args, " "), err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(string(out)), err
}
