package cleanup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/cleanup/internal/tree"
)

// stopDistribution ends RKE2, K3s and their agent. Stopping their units leaves the pods running, so those go by process.
func (j *Job) stopDistribution(ctx context.Context) error {
	for _, unit := range j.Host.Units {
		j.Waiting("the unit " + unit.Name + " to stop")
		// Disabled first, so that a reboot in the middle does not bring it back.
		for _, link := range unit.Links {
			j.Log.Infof("disabling %s", unit.Name)
			if err := inParent(j.Host.Root.Literal(link), func(dir *tree.Dir, name string) error { return dir.Remove(ctx, name) }); err != nil {
				return stopped(ctx, "disabling "+unit.Name, err, "Disable it yourself, then run nodegate again.")
			}
		}
		if err := j.systemctl(ctx, "stop", unit.Name); err != nil && !strings.Contains(err.Error(), "not loaded") {
			return stopped(ctx, "stopping "+unit.Name, err, "Stop it yourself, then run nodegate again.")
		}
	}
	// Each round takes in one more kind. Shims go last: without them, their pods' processes could not be found again.
	for round := inventory.Kind(0); ; round++ {
		if err := j.rescan(ctx); err != nil || len(j.Host.Processes) == 0 {
			return err
		}
		if round == maxRounds {
			return fault.New(fault.Refused, "%s does not end, or keeps coming back", j.Host.Processes[0]).Fix("Reboot, then run nodegate again.")
		}
		j.Waiting("the earlier cluster's processes to end")
		end(ctx, slices.DeleteFunc(j.Host.Processes, func(p inventory.Process) bool { return p.Kind > round }))
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

func end(ctx context.Context, processes []inventory.Process) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		for _, p := range processes {
			// The handle is taken before the check, so the signal cannot reach a later owner of the id.
			if handle, err := os.FindProcess(p.PID); err == nil {
				if p.Alive() {
					_ = handle.Signal(signal)
				}
				_ = handle.Release()
			}
		}
		// The next scan says what is left.
		_ = retry.Policy{First: 10 * time.Millisecond, Max: 200 * time.Millisecond, Within: stopSeconds * time.Second}.Do(ctx, func() error {
			if slices.ContainsFunc(processes, inventory.Process.Alive) {
				return errors.New("still running")
			}
			return nil
		})
		if ctx.Err() != nil {
			return
		}
	}
}

// systemctl does nothing under --root, or where systemd does not run.
func (j *Job) systemctl(ctx context.Context, args ...string) error {
	if root := j.Host.Root; !root.Live() || !root.Exists("/run/systemd/system") {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	if out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl: %w: %s", err, strings.TrimSpace(string(out)))
	}
	return nil
}
