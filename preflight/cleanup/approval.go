package cleanup

import (
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// approval is the plan that was shown, indexed so that later plans can be compared with it.
type approval struct {
	// notes holds the Note of each approved step. The keys have no Note.
	notes map[Step]string
	// stopsDistribution is set if the plan stops a running or enabled RKE2 or K3s, or the shims of its pods.
	stopsDistribution bool
	// stopsRKEKubelet is set if the plan removes RKE1's kubelet container.
	stopsRKEKubelet bool
}

func newApproval(steps []Step) *approval {
	a := &approval{notes: map[Step]string{}}
	for _, s := range steps {
		a.notes[Step{Action: s.Action, Target: s.Target}] = s.Note
		switch {
		case s.Action == stopUnit && s.Target != inventory.AgentUnit && s.Note != unitIdle,
			s.Action == stopProcess && (s.Note == inventory.DistributionRole.String() || s.Note == inventory.ShimRole.String()):
			a.stopsDistribution = true
		case s.Action == removeContainer && strings.TrimPrefix(s.Target, "old-") == "kubelet":
			a.stopsRKEKubelet = true
		}
	}
	return a
}

// lists reports whether the plan has a step with this action and target, whatever its note says.
func (a *approval) lists(action, target string) bool {
	_, ok := a.notes[Step{Action: action, Target: target}]
	return ok
}

// stopsKubelet reports whether the plan stops a kubelet or its container runtime. Until that has happened,
// pods come and go, and with them their mounts, logs, links and firewall chains.
func (a *approval) stopsKubelet() bool { return a.stopsDistribution || a.stopsRKEKubelet }

// check returns a refusal that names the first change which the plan does not cover.
func (a *approval) check(changes []change) error {
	for _, c := range changes {
		note, listed := a.notes[Step{Action: c.Action, Target: c.Target}]
		if listed && note == c.Note || c.implied != nil && c.implied(a) {
			continue
		}
		return fault.Refused.New("cleanup-plan-stale",
			"the host has changed since the cleanup was planned: %q is not in the plan, and was not done", c.Action+" "+c.Target).
			Fix("Find out what made the change. Then run nodegate again, which makes a new plan.")
	}
	return nil
}
