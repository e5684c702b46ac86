package rancherapi

import "context"

// Clusters lists every cluster that the token's user may see.
func (c Client) Clusters(ctx context.Context) ([]Cluster, error) {
	return list[Cluster](ctx, c, "/v3/clusters?limit=20")
}
