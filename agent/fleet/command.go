package fleet

import (
	"context"
	"strings"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/rancher"
)

// NarrowToCommand narrows the filter to the cluster of the join command, if one is given. Rancher must confirm the
// command, since that shows that its cluster is still there. A name that an API token can look up decides by itself.
func (r *Reader) NarrowToCommand(ctx context.Context, within time.Duration) error {
	s, filter := r.access.Settings, &r.Filter
	if s.Token == "" || s.APIToken != "" && filter.Cluster != "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	run := status.New(r.access.Log, s.Secrets())
	defer run.Close()
	t, err := cluster.Aim(s, run)
	if err != nil {
		return err
	}
	defer t.Close()
	if err = t.ConfirmToken(ctx); err != nil {
		return t.Link.Wait().GaveUp(err)
	}
	switch {
	case s.APIToken != "" && t.ClusterID == "":
		err = t.Access().Ask(ctx, func(api rancher.Client) (err error) {
			filter.Cluster, err = clusterWithToken(ctx, api, string(s.Token))
			return err
		})
	case s.APIToken != "":
		filter.Cluster = t.ClusterID
	case t.Token == cluster.TokenDoubted:
		err = fault.Timeout.New("token-in-doubt", "%s does not confirm the join command's token, so its cluster may be gone", s.Server).
			Fix("Copy the current join command from Rancher, or give an API token and --cluster.")
	default:
		filter.command = joinCommand{ClusterID: t.ClusterID, TokenFingerprint: fingerprint(s.Token)}
	}
	return err
}

// clusterWithToken returns the id of the cluster whose join command has the token. It is for a server that does not tell by itself.
func clusterWithToken(ctx context.Context, api rancher.Client, token string) (string, error) {
	clusters, err := api.Clusters(ctx)
	if err != nil {
		return "", err
	}
	for _, c := range clusters {
		// The API token may see a cluster and not its join command.
		if command, err := api.JoinCommand(ctx, &c); err == nil && strings.Contains(command, token) {
			return c.ID, nil
		}
	}
	return "", cluster.ErrNotNamed
}
