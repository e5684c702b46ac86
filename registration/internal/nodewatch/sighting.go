package nodewatch

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/internal/kubelet"
	"github.com/nodegate/nodegate/internal/program"
	"github.com/nodegate/nodegate/internal/role"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
)

// Sighting is one look at a host's kubelet. Each join method makes it in its own way.
type Sighting struct {
	// Down says why the kubelet is not healthy now. It is nil for a healthy one.
	Down error
	// Run differs after each restart of the kubelet. It is empty if that cannot be told.
	Run string
	// Restarts is the count that the kubelet's supervisor keeps, if it keeps one.
	Restarts int
	// Uptime returns how long the kubelet has run, or zero if that cannot be told.
	Uptime func() time.Duration

	// Log returns the kubelet's recent output, and LogHint tells an operator where that is.
	Log     func(context.Context) string
	LogHint string
	// Secrets are masked in whatever is quoted from the log.
	Secrets []secret.Value

	// Ask asks the host's cluster about the Node.
	Ask func(context.Context) kubelet.Node
	// Upstreams lists the API servers, as host:port, behind the local proxy that the kubelet uses. It may list none.
	Upstreams func(context.Context) []string
}

// AskTimeout is how long a join gives the API server to answer. One that is starting, or far away, can take seconds.
const AskTimeout = 5 * time.Second

const kubeletName = "the kubelet"

// exits reports on a kubelet that has been seen to exit, with its last words.
func (s Sighting) exits(ctx context.Context) (status program.Status, exited bool) {
	log := s.Log(ctx)
	count, reason := program.KubeletExits(log)
	if count == 0 && s.Restarts >= program.LoopRestarts {
		reason = program.LastError(log)
	}
	status = program.Status{
		Name: kubeletName, State: "restarting", Running: s.Down == nil, Restarts: max(count, s.Restarts),
		LastError: program.Quote(reason, s.Secrets), LogHint: s.LogHint,
	}
	return status, count > 0 || s.Restarts >= program.LoopRestarts
}

// node asks about the Node.
func (s Sighting) node(ctx context.Context) kubelet.Node {
	node := s.Ask(ctx)
	if node.Presence == kubelet.NoAnswer {
		node.NameUpstreams(s.Upstreams(ctx))
	}
	return node
}

// sight describes the host by its kubelet and its Node.
func (s Sighting) sight(node kubelet.Node) registration.Sight {
	seen := registration.Sight{Outcome: s.outcome(node), Addresses: node.Addresses, InternalAddresses: node.InternalIPs, RolesByLabel: true}
	if node.Presence == kubelet.Exists {
		seen.Name = node.Name
	}
	seen.Roles = role.Labelled(node.Labels, "node-role.kubernetes.io/", "")
	return seen
}

func (s Sighting) outcome(node kubelet.Node) (o registration.Outcome) {
	o.KubeletHealthy = registration.Yes("")
	if s.Down != nil {
		o.KubeletHealthy = registration.No(s.Down.Error())
	}
	switch {
	case node.Presence == kubelet.Exists && node.Ready:
		o.NodeExists, o.NodeReady = registration.Yes(node.Name), registration.Yes("")
	case node.Presence == kubelet.Exists:
		o.NodeExists, o.NodeReady = registration.Yes(node.Name), registration.No(node.Detail)
	case node.Presence == kubelet.Gone:
		o.NodeExists, o.NodeReady = registration.No(node.Detail), registration.No("there is no Node")
	case node.CannotAsk():
		o.NodeExists = registration.Unknown("the Node cannot be asked for: " + node.Detail)
		o.NodeReady = registration.Unknown("the Node cannot be asked for")
	default:
		o.NodeExists, o.NodeReady = registration.Unknown(node.Detail), registration.Unknown("the Node could not be read")
	}
	return o
}
