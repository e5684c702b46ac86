package join

import (
	"cmp"
	"context"
	"slices"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
)

// CheckAsItIs runs the checks of a join, for the node that the host is or tried to become.
func CheckAsItIs(ctx context.Context, h *host.Host, t *cluster.Target, found *inventory.Host) []preflight.Result {
	likely := LikelyMethod(h, t)
	if found.Connection != nil {
		likely = cluster.SystemAgent
	}
	local := h.Local(h.Settings)
	node := node.Spec{Name: local.Name, InternalAddress: local.InternalAddress, Roles: h.Settings.Roles}
	if join := h.Ledger.Join(); join != nil {
		node.Name, node.InternalAddress = join.Node.Name, cmp.Or(join.Node.InternalAddress, node.InternalAddress)
		node.Roles = slices.Concat(join.Node.Roles, node.Roles)
	}
	if len(node.Roles) == 0 {
		node.Roles = []string{role.Worker}
	}
	t.Assume(likely)
	subject := Subject(h, t, found, node, true)
	subject.Strict = false
	return subject.Check(ctx)
}
