package systemd

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/nodegate/nodegate/test/kit"
)

// useSystemctl puts a systemctl on the PATH that runs the script, so that no test reaches the machine's own.
func useSystemctl(t *testing.T, script string) {
	dir := t.TempDir()
	kit.Must(t, os.WriteFile(filepath.Join(dir, "systemctl"), []byte("#!/bin/sh\n"+script), 0o755))
	t.Setenv("PATH", dir)
}

func TestStopGoesByTheExitCode(t *testing.T) {
	useSystemctl(t, "echo 'Einheit nicht geladen' >&2; exit 5")
	kit.Must(t, StopUnit(t.Context(), "k3s.service"))
	useSystemctl(t, "echo 'bus driver not loaded' >&2; exit 1")
	kit.Contains(t, fmt.Sprint(StopUnit(t.Context(), "k3s.service")), "stop k3s.service", "bus driver not loaded")
}

func TestStateIsUnknownOnlyWithoutAnAnswer(t *testing.T) {
	useSystemctl(t, "echo activating; exit 3")
	if state, err := UnitState(t.Context(), "k3s.service"); state != "activating" || err != nil {
		t.Errorf("want activating, got %q and %v", state, err)
	}
	useSystemctl(t, "echo 'Failed to connect to bus' >&2; exit 1")
	if state, err := UnitState(t.Context(), "k3s.service"); state != "" || err == nil {
		t.Errorf("want an error, got %q and %v", state, err)
	}
}
