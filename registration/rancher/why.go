package rancher

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/preflight/role"
)

// WhyWaiting returns Rancher's own account of why a host has not joined yet: the roles that a new cluster still lacks,
// the message on the host's Machine or node, and the message on the cluster. What cannot be fetched is left out.
func (c Client) WhyWaiting(ctx context.Context, cluster *Cluster, isSelf func(Node) bool) string {
	var parts []string
	nodes, _ := c.impatient().Nodes(ctx, cluster)
	if lacking := nodes.RolesAwaited(); len(lacking) > 0 {
		parts = append(parts, "no host has registered as "+strings.Join(lacking, " or ")+", and a new cluster waits for every role")
	}
	if own := nodes.Where(isSelf); len(own) > 0 && own[0].TransitioningMessage != "" {
		parts = append(parts, "of this host, "+own[0].TransitioningMessage)
	}
	if now, _ := get[Cluster](ctx, c.impatient(), "/v3/clusters/"+url.PathEscape(cluster.ID)); now.TransitioningMessage != "" {
		parts = append(parts, "of the cluster, "+now.TransitioningMessage)
	}
	return strings.Join(parts, "; ")
}

// RolesAwaited lists the roles that keep a new cluster from starting. It lists none once any node has come up, or if
// the list is empty, since that may only mean that the token cannot see it.
func (nodes Nodes) RolesAwaited() []string {
	if len(nodes) == 0 || len(nodes.Where(Node.Pending)) < len(nodes) {
		return nil
	}
	return slices.DeleteFunc(role.All(), func(name string) bool { return len(nodes.With(name)) > 0 })
}
