package rancher

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
)

// HasCluster reports whether Rancher has a cluster of that id or name. Lists leave out what the token's user may not see,
// so it says false only for a token that may see every cluster. For any other it returns an error.
func (c Client) HasCluster(ctx context.Context, name string) (bool, error) {
	for _, field := range []string{"id", "name"} {
		page, err := get[struct{ Data []Cluster }](ctx, c, "/v3/clusters?limit=20&"+field+"="+url.QueryEscape(name))
		if err != nil {
			return false, err
		}
		for _, cluster := range page.Data {
			if cluster.ID == name || cluster.Name == name {
				return true, nil
			}
		}
	}
	// Rancher reads a single cluster as the token's user (ByID in norman's store/proxy/proxy_store.go), and Kubernetes
	// checks the right before it looks. So only a user who may see every cluster gets 404, and any other gets 403.
	reply, err := c.Server.Get(ctx, "/v3/clusters/"+url.PathEscape(name), c.header(http.MethodGet))
	if err != nil {
		return false, err
	}
	if _, isRancher := errorMessage(reply.Body); reply.Status != http.StatusNotFound || !isRancher {
		return false, fmt.Errorf("the API token sees no cluster %s, but it may not be one that sees every cluster (Rancher answered %s)", name, reply)
	}
	// Such a user always sees the cluster "local", so an empty list means that Rancher is not answering properly yet.
	if page, err := get[struct{ Data []Cluster }](ctx, c, "/v3/clusters?limit=1"); err != nil || len(page.Data) == 0 {
		return false, errors.Join(errors.New("the list of clusters is empty"), err)
	}
	return false, nil
}
