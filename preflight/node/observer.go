package node

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// Observer looks at this host's kubelet and at its Node, for a join's wait and for health alike. It only reads.
// Distribution observes a node of RKE2 or K3s, and Containers one of RKE1.
type Observer interface {
	// Kubelet looks once at the kubelet, and Uptime returns how long it has run, or zero if that cannot be told.
	Kubelet(context.Context) Kubelet
	Uptime() time.Duration
	// Explain reads the log of a kubelet that was just looked at. The program's last error is its reason for exiting if
	// it is seen to have exited, and otherwise the last error that it logged.
	Explain(context.Context, Kubelet) (p Program, exited bool)
	// Node asks the host's own cluster about the Node, with the kubelet's credentials.
	Node(context.Context) Object
}

// Subject says which node an Observer looks at.
type Subject struct {
	Root hostfs.Root
	// Name is the name that the host registered under, if that is known.
	Name string
	// HealthURL is where the kubelet answers, unless a plan names another place.
	HealthURL string
	// Secrets are masked in whatever is quoted from a log.
	Secrets []secret.Value
	// Timeout replaces the 2 s that the API server gets to answer.
	Timeout time.Duration
}

// KubeletName is the name of the Program that Explain returns.
const KubeletName = "the kubelet"

// Kubelet is one look at a kubelet.
type Kubelet struct {
	// Down says why the kubelet is not healthy now. It is nil for a healthy one.
	Down error
	// Run differs after each restart of the kubelet. It is empty if that cannot be told.
	Run string
	// Restarts is the count that the kubelet's supervisor keeps, if it keeps one.
	Restarts int
	// LogHint tells an operator where the kubelet's output is.
	LogHint string
}

func (k Kubelet) explain(log string, secrets []secret.Value) (p Program, exited bool) {
	exits, reason := kubeletExits(log)
	if exits == 0 {
		reason = lastError(log)
	}
	p = Program{
		Name: KubeletName, State: "restarting", Running: k.Down == nil, Restarts: max(exits, k.Restarts),
		LastError: quote(reason, secrets), LogHint: k.LogHint,
	}
	return p, exits > 0 || k.Restarts >= LoopRestarts
}
