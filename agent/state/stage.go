package state

import "github.com/nodegate/nodegate/registration"

// Stage is how far the host has come with its cluster. It is derived from the flags of the saved join.
type Stage string

// The stages, in the order in which a host passes through them.
const (
	// None means that no join is saved.
	None Stage = "none"
	// Prepared means that the name and the identity are chosen, and nothing has been sent.
	Prepared Stage = "prepared"
	// Attempted means that a request which creates the node in Rancher may have been sent.
	Attempted Stage = "attempted"
	// Registered means that Rancher has the node.
	Registered Stage = "registered"
	// Joined means that the node came up.
	Joined Stage = "joined"
	// Leaving means that leave may have drained or deleted the node.
	Leaving Stage = "leaving"
	// Left means that the node is gone from its cluster, and the host must not join again by itself.
	Left Stage = "left"
)

// Stage returns the host's present stage.
func (l *Ledger) Stage() Stage { return stageOf(l.Join()) }

func stageOf(j *Join) Stage {
	switch {
	case j == nil:
		return None
	case j.Left:
		return Left
	case j.Leaving:
		return Leaving
	case j.Joined:
		return Joined
	case j.Registered:
		return Registered
	case j.Attempted:
		return Attempted
	}
	return Prepared
}

// MachineName returns the name of a join's Machine in Rancher, after which its plan Secret is named. It is empty on RKE1.
func MachineName(j *Join) string { return registration.MachineOf(j.Plan) }
