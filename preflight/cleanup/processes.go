package cleanup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// planProcesses ends the processes of RKE2, K3s and the system agent. Stopping their units leaves the pods running.
func planProcesses(_ context.Context, host *inventory.Host) (work, error) {
	byPID := map[int]inventory.Process{}
	for _, p := range host.Processes {
		byPID[p.PID] = p
	}
	var w work
	for _, p := range host.Processes {
		step := Step{Action: stopProcess, Target: processName(p), Note: p.Role.String()}
		w.add(step, func(a *approval) bool { return a.coversProcess(p, byPID) })
	}
	// Each round takes in one more role. Shims go last, because a pod's processes are recognised by their shim.
	w.apply = func(ctx context.Context, _ *Job, round int) error {
		retry.Say(ctx, "cleanup-stopping", "the earlier cluster's processes to end")
		last := max(host.Processes[0].Role, inventory.AgentRole+inventory.Role(round))
		terminate(ctx, slices.DeleteFunc(slices.Clone(host.Processes), func(p inventory.Process) bool { return p.Role > last }))
		return ctx.Err()
	}
	return w, nil
}

func processName(p inventory.Process) string { return fmt.Sprintf("%s (pid %d)", p.Name, p.PID) }

// coversProcess reports whether a process that the plan does not list was started by something that the plan stops.
// That is true of a new pod, of a child of a listed process, and of a listed unit's process after a restart.
func (a *approval) coversProcess(p inventory.Process, byPID map[int]inventory.Process) bool {
	if p.Role >= inventory.PodRole && a.stopsDistribution || a.stopsLiveUnit(p.Unit) {
		return true
	}
	for range len(byPID) {
		parent, ok := byPID[p.Parent]
		if !ok {
			break
		}
		if a.lists(stopProcess, processName(parent)) {
			return true
		}
		p = parent
	}
	return false
}

// terminate sends SIGTERM, and SIGKILL to the processes that outlast it. The next inventory shows whether any is left.
func terminate(ctx context.Context, processes []inventory.Process) {
	wait := retry.Policy{First: 10 * time.Millisecond, Max: 200 * time.Millisecond, Within: stopSeconds * time.Second}
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		for _, p := range processes {
			// The handle is taken before the check, so the signal cannot reach a later process with the same PID.
			if handle, err := os.FindProcess(p.PID); err == nil {
				if p.Alive() {
					_ = handle.Signal(signal)
				}
				_ = handle.Release()
			}
		}
		_ = wait.Do(ctx, func() error {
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
