package netcheck

import (
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
)

// Report is the outcome of a run.
type Report struct {
	// Self is this host's name in Hosts.
	Self  string `json:"self"`
	Hosts []Host `json:"hosts"`
	// Paths has this host's own paths, and those of every peer whose results arrived.
	Paths []Path `json:"paths"`
	Gaps  []Gap  `json:"gaps"`
	// NotTested says what could not be tested and why. Notes are findings that need not stop a cluster.
	NotTested []string `json:"notTested"`
	Notes     []string `json:"notes"`

	// allowUntested means that what is in NotTested was not asked for.
	allowUntested bool
}

// Path is the way from one host to another.
type Path struct {
	From  string       `json:"from"`
	To    string       `json:"to"`
	Ports []PortResult `json:"ports"`
	// MTU is the largest packet that arrived, or 0 if it could not be measured.
	MTU int `json:"mtu"`
	// MTUHole means that larger packets are lost, and the sender is not told.
	MTUHole bool `json:"mtuHole"`
}

// PortResult is the state of one port on one path.
type PortResult struct {
	Port
	State State `json:"state"`
}

// State is open, untested, or one of the ways in which a port is blocked: dropped, refused, unreachable and intercepted.
type State string

// The states in which a port is not known to be blocked.
const (
	Open     State = "open"
	Untested State = "untested"
)

var states = [...]State{
	untested: Untested, answered: Open, accepted: Open,
	dropped: "dropped", refused: "refused", unreachable: "unreachable", intercepted: "intercepted",
}

// Gap is one thing to put right. It covers every host that has the same trouble with one destination.
type Gap struct {
	Reason fault.Reason `json:"reason"`
	From   []string     `json:"from"`
	To     string       `json:"to"`
	// Port is of the form 9345/tcp. It is empty if the gap is not about one port.
	Port     string `json:"port,omitempty"`
	Observed string `json:"observed"`
	Remedy   string `json:"remedy"`
}

// Unmet returns an error that sums up the gaps, or else what was not tested. It is nil only if some port was seen open.
func (r *Report) Unmet() error {
	if len(r.Gaps) == 0 {
		return r.untested()
	}
	first := r.Gaps[0]
	if len(r.Gaps) == 1 {
		return fault.Check.New(first.Reason, "%s", first.Observed).Fix(first.Remedy)
	}
	return fault.Check.New(first.Reason, "the network has %d gaps, and the first is that %s", len(r.Gaps), first.Observed).Fix(first.Remedy)
}

func (r *Report) untested() error {
	sawOpen := slices.ContainsFunc(r.Paths, func(path Path) bool {
		return slices.ContainsFunc(path.Ports, func(p PortResult) bool { return p.State == Open })
	})
	switch {
	case !sawOpen:
		return fault.Check.New(reasonUntested, "no port was tested").Fix("Name at least one other host that is up.")
	case len(r.NotTested) == 0 || r.allowUntested:
		return nil
	}
	return fault.Check.New(reasonUntested, "no gap was found, but this was not tested: %s", strings.Join(r.NotTested, " ")).
		Fix("Free any port that is held, and run netcheck as root on every host. A running node can answer only in part: to accept that, use --allow-untested.")
}

const reasonUntested fault.Reason = "netcheck-untested"
