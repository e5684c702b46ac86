package rancher

import (
	"context"

	"github.com/nodegate/nodegate/internal/fault"
)

// Clusters lists every cluster that the token's user may see.
func (c Client) Clusters(ctx context.Context) ([]Cluster, error) {
	return list[Cluster](ctx, c, "/v3/clusters?limit=20")
}

// CheckListed fails if an active cluster's list of nodes is empty, which cannot be true.
func (c *Cluster) CheckListed(nodes Nodes) error {
	if len(nodes) == 0 && c.State == "active" {
		return NothingListed("node of the active cluster " + c.Name)
	}
	return nil
}

// NothingListed is the error for a list that must have entries, and is empty. what completes "Rancher lists no".
func NothingListed(what string) error {
	return fault.Passing(fault.Timeout.New("api-list-empty", "Rancher lists no %s", what).
		Fix("Rancher sends empty lists while it starts, and to a user who lacks the right. Use the token of a user who owns the cluster."))
}
