package cleanup

import (
	"context"
	"slices"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/systemd"
)

// The notes of a stop-unit step.
const (
	unitEnabled = "and disable it"
	unitIdle    = "not running, but systemd may be about to restart it"
)

// planUnits disables and stops the units of Rancher's system agent, RKE2 and K3s.
func planUnits(_ context.Context, host *inventory.Host) (work, error) {
	// A unit that keeps crashing has no process between two tries. So it is stopped as long as its data is in place.
	mayRestart := systemd.Available(host.Root) && host.Distributed &&
		slices.ContainsFunc(host.Paths, func(p inventory.Path) bool { return p.Identity })
	var w work
	var toStop []inventory.Unit
	for _, unit := range host.Units {
		step := Step{Action: stopUnit, Target: unit.Name}
		switch {
		case len(unit.Links) > 0:
			step.Note = unitEnabled
			w.add(step, nil)
		case len(host.Processes) > 0:
			// A plan that stops the enabled unit, or stops RKE2 or K3s anyway, covers this. One made for an idle host does not.
			w.add(step, func(a *approval) bool {
				return a.stopsLiveUnit(unit.Name) || a.stopsDistribution && a.lists(stopUnit, unit.Name)
			})
		case mayRestart:
			step.Note = unitIdle
			w.add(step, func(a *approval) bool { return a.lists(stopUnit, unit.Name) })
		default:
			continue
		}
		toStop = append(toStop, unit)
	}
	w.apply = func(ctx context.Context, j *Job, _ int) error {
		for _, unit := range toStop {
			if err := j.stopUnit(ctx, unit); err != nil {
				return err
			}
		}
		return nil
	}
	return w, nil
}

// stopsLiveUnit reports whether the plan stops this unit, and was made while the unit was enabled or running.
func (a *approval) stopsLiveUnit(name string) bool {
	note, listed := a.notes[Step{Action: stopUnit, Target: name}]
	return listed && note != unitIdle
}

// stopUnit disables the unit before it stops it, so that a reboot in between does not bring the unit back.
func (j *Job) stopUnit(ctx context.Context, unit inventory.Unit) error {
	retry.Say(ctx, "cleanup-stopping", "the unit "+unit.Name+" to stop")
	for _, link := range unit.Links {
		j.Log.Infof("disabling %s", unit.Name)
		if err := removePath(ctx, j.Host.Root.Literal(link)); err != nil {
			return stopped(ctx, "cleanup-unit-stuck", "disabling "+unit.Name, err, "Disable it yourself, then run nodegate again.")
		}
	}
	if !systemd.Available(j.Host.Root) {
		return nil
	}
	if err := systemd.StopUnit(ctx, unit.Name); err != nil {
		return stopped(ctx, "cleanup-unit-stuck", "stopping "+unit.Name, err, "Stop it yourself, then run nodegate again.")
	}
	return nil
}
