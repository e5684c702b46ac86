// Package cleanup removes what an earlier cluster left on a host. It moves etcd data and certificates into a
// quarantine, leaves whatever anything else uses, and stops when it is unsure.
//
// A cleanup is a list of stages. Each stage looks at an inventory of the host, and returns its steps together with the
// function that carries them out. Plan prints the steps and Job.Run calls the functions, so the two cannot differ.
package cleanup

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// Step is one line of a plan.
type Step struct {
	Action string `json:"action"`
	Target string `json:"target"`
	Note   string `json:"note,omitempty"`
}

// The values of Step.Action.
const (
	stopUnit        = "stop-unit"
	stopProcess     = "stop-process"
	removeContainer = "remove-container"
	removeNetwork   = "remove-network"
	unmount         = "unmount"
	remove          = "delete"
	quarantine      = "quarantine"
	keep            = "keep"
	needsReboot     = "needs-reboot"
)

// stage is one part of a cleanup.
type stage struct {
	// plan works out what the stage has to do on the host. It changes nothing.
	plan func(context.Context, *inventory.Host) (work, error)
	// once is set if the stage's steps stay in the plan until a later stage has run. Any other stage is
	// planned and applied again and again, until its plan is empty.
	once bool
}

// stages is the whole cleanup, in order. Whatever could bring something back is stopped before that thing is removed.
var stages = []stage{
	{plan: planUnits, once: true},
	{plan: planProcesses},
	{plan: planContainers},
	{plan: planMounts},
	{plan: planFiles},
	{plan: planNetwork},
}

// work is what one stage has to do.
type work struct {
	changes []change
	// kept lists what the stage leaves in place, with the reason for each.
	kept []Step
	// apply makes the changes, or the next group of them. round counts the earlier calls in this stage.
	apply func(ctx context.Context, j *Job, round int) error
}

// change is a step that alters the host.
type change struct {
	Step
	// implied reports whether an approved plan covers this step without listing it, as it covers a new pod of
	// a kubelet that it stops. It is nil for a step that must be listed.
	implied func(*approval) bool
}

func (w *work) add(step Step, implied func(*approval) bool) {
	w.changes = append(w.changes, change{Step: step, implied: implied})
}

func (w *work) keep(target, reason string) {
	w.kept = append(w.kept, Step{Action: keep, Target: target, Note: reason})
}

func (w *work) steps() []Step {
	var steps []Step
	for _, c := range w.changes {
		steps = append(steps, c.Step)
	}
	return append(steps, w.kept...)
}

// Plan returns the steps that Run would take on the host, followed by what it would keep.
// It returns an error if Run would refuse to start.
func Plan(ctx context.Context, host *inventory.Host) ([]Step, error) {
	all, err := planAll(ctx, host, stages)
	return all.steps(), err
}

// Changes reports whether a plan does anything, or calls for a reboot.
func Changes(steps []Step) bool {
	return slices.ContainsFunc(steps, func(s Step) bool { return s.Action != keep })
}

// planAll joins the plans of several stages. The result cannot be applied.
func planAll(ctx context.Context, host *inventory.Host, stages []stage) (work, error) {
	if err := checkHost(host); err != nil {
		return work{}, err
	}
	var all work
	for _, s := range stages {
		w, err := s.plan(ctx, host)
		if err != nil {
			return work{}, err
		}
		all.changes = append(all.changes, w.changes...)
		all.kept = append(all.kept, w.kept...)
	}
	return all, nil
}

// checkHost refuses a host that no plan can clean safely.
func checkHost(host *inventory.Host) error {
	if len(host.Others) > 0 {
		return fault.Refused.New("cleanup-other-kubernetes", "another Kubernetes is set up here: %s", strings.Join(host.Others, ", ")).
			Fix("Uninstall that first; nodegate does not remove it, even with --force.")
	}
	if !host.Root.Live() {
		return nil
	}
	if host.InsideCluster {
		return fault.Refused.New("cleanup-inside-cluster", "nodegate was started from the cluster that it would stop").
			Fix("Run it from a login shell or a unit of the host.")
	}
	// Unit hardening and "unshare" give nodegate a mount namespace of its own, where an unmount changes only its own view.
	own, _ := os.Readlink("/proc/self/ns/mnt")
	if first, err := os.Readlink("/proc/1/ns/mnt"); err == nil && first != own {
		return fault.Refused.New("cleanup-private-mounts",
			"nodegate runs in a private mount namespace, where unmounting would not reach the host").
			Fix("Remove options such as PrivateTmp and ProtectSystem from its unit, or start it with: nsenter -t 1 -m")
	}
	return nil
}
