package registration

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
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
	Ask func(context.Context) node.Object
	// Upstreams lists the API servers, as host:port, behind the local proxy that the kubelet uses. It may list none.
	Upstreams func(context.Context) []string
}

// AskTimeout is how long a join gives the API server to answer. One that is starting, or far away, can take seconds.
const AskTimeout = 5 * time.Second

const kubeletName = "the kubelet"

// exits reports on a kubelet that has been seen to exit, with its last words.
func (s Sighting) exits(ctx context.Context) (status node.Program, exited bool) {
	log := s.Log(ctx)
	count, reason := node.KubeletExits(log)
	if count == 0 && s.Restarts >= node.LoopRestarts {
		reason = node.LastError(log)
	}
	status = node.Program{
		Name: kubeletName, State: "restarting", Running: s.Down == nil, Restarts: max(count, s.Restarts),
		LastError: node.Quote(reason, s.Secrets), LogHint: s.LogHint,
	}
	return status, count > 0 || s.Restarts >= node.LoopRestarts
}

// node asks about the Node.
func (s Sighting) node(ctx context.Context) node.Object {
	object := s.Ask(ctx)
	if object.Presence == node.NoAnswer {
		object.NameUpstreams(s.Upstreams(ctx))
	}
	return object
}

// sight describes the host by its kubelet and its Node.
func (s Sighting) sight(object node.Object) Sight {
	seen := Sight{Outcome: s.outcome(object), Addresses: object.Addresses, InternalAddresses: object.InternalIPs, RolesByLabel: true}
	if object.Presence == node.Exists {
		seen.Name = object.Name
	}
	seen.Roles = role.Labelled(object.Labels, "node-role.kubernetes.io/", "")
	return seen
}

func (s Sighting) outcome(object node.Object) (o Outcome) {
	o.KubeletHealthy = Yes("")
	if s.Down != nil {
		o.KubeletHealthy = No(s.Down.Error())
	}
	switch {
	case object.Presence == node.Exists && object.Ready:
		o.NodeExists, o.NodeReady = Yes(object.Name), Yes("")
	case object.Presence == node.Exists:
		o.NodeExists, o.NodeReady = Yes(object.Name), No(object.Detail)
	case object.Presence == node.Gone:
		o.NodeExists, o.NodeReady = No(object.Detail), No("there is no Node")
	case object.CannotAsk():
		o.NodeExists = Unknown("the Node cannot be asked for: " + object.Detail)
		o.NodeReady = Unknown("the Node cannot be asked for")
	default:
		o.NodeExists, o.NodeReady = Unknown(object.Detail), Unknown("the Node could not be read")
	}
	return o
}
