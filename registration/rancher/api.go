// Package rancher uses Rancher's API with an API token.
//
// An error is final only if it is Rancher's own refusal. Whatever an ingress, a firewall or a proxy answers may pass.
package rancher

import (
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

// Client calls one server's API as the user of one API token.
type Client struct {
	Server *Server
	Token  secret.Value
	// Patience is how long Rancher must go on refusing a request before the refusal is final. With zero, the first one is.
	Patience time.Duration
}

// Cluster is what a join needs to know of a cluster.
type Cluster struct {
	ID                   string `json:"id"`
	Name                 string `json:"name"`
	State                string `json:"state"`
	TransitioningMessage string `json:"transitioningMessage"`
	Workspace            string `json:"fleetWorkspaceName"`
	// Created is when the cluster was made.
	Created    time.Time   `json:"created"`
	Conditions []Condition `json:"conditions"`
	// RKE is set only for RKE1.
	RKE *rkeConfig `json:"rancherKubernetesEngineConfig"`

	// provisioning is kept once it has been fetched.
	provisioning *provisioningCluster
}

// Disconnected reports whether Rancher says that it cannot reach the cluster. Its nodes then keep their last states.
func (c *Cluster) Disconnected() bool {
	return c.State == "unavailable" || StatusOf(c.Conditions, "Connected") == "False"
}

// Find returns the cluster of that name or id.
func (c Client) Find(ctx context.Context, name string) (*Cluster, error) {
	return insist(ctx, c, func(c Client) (*Cluster, error) { return c.find(ctx, name, "name", "id") })
}

// Reread returns the cluster as it is now.
func (c Client) Reread(ctx context.Context, cluster *Cluster) (*Cluster, error) {
	return insist(ctx, c, func(c Client) (*Cluster, error) { return c.find(ctx, cluster.ID, "id") })
}

func (c Client) find(ctx context.Context, name string, fields ...string) (*Cluster, error) {
	for _, field := range fields {
		found, err := list[Cluster](ctx, c, "/v3/clusters?limit=20&"+field+"="+url.QueryEscape(name))
		if err != nil {
			return nil, err
		}
		found = slices.DeleteFunc(found, func(cluster Cluster) bool { return cluster.Name != name && cluster.ID != name })
		if len(found) > 1 {
			return nil, fault.Usage.New("cluster-ambiguous", "%d clusters are named %s", len(found), name).
				Fix("Set cluster to its id, such as " + found[0].ID + ".")
		}
		if len(found) == 1 {
			return &found[0], nil
		}
	}
	return nil, fault.Rejected.New("cluster-not-found", "the API token sees no cluster named %s", name).
		Fix("Check the name, and that the token's user owns the cluster.")
}

// A cluster gets its first registration token within seconds. Until it is this old, the lack of one may still pass.
const newClusterAge = 5 * time.Minute

// JoinCommand returns the cluster's current command, which has no roles.
func (c Client) JoinCommand(ctx context.Context, cluster *Cluster) (string, error) {
	return insist(ctx, c, func(c Client) (string, error) { return c.joinCommand(ctx, cluster) })
}

type registrationToken struct{ ID, Name, NodeCommand string }

func (t registrationToken) id() string { return t.ID }

func (c Client) joinCommand(ctx context.Context, cluster *Cluster) (string, error) {
	tokens, err := list[registrationToken](ctx, c, "/v3/clusterregistrationtokens?limit=50&clusterId="+url.QueryEscape(cluster.ID))
	if err != nil {
		return "", err
	}
	// Rancher answers a user who may not see the tokens with an empty list, not with a refusal.
	if len(tokens) == 0 && time.Since(cluster.Created) > newClusterAge {
		return "", fault.Rejected.New("registration-token-hidden", "the API token sees no registration token of the cluster %s", cluster.Name).
			Fix("Use the token of a Cluster Owner, since a Cluster Member sees none. If the cluster has none, " +
				"opening its registration page in Rancher makes one.")
	}
	// The token named "system" is for the cluster's own agents.
	tokens = slices.DeleteFunc(tokens, func(t registrationToken) bool { return t.Name == "system" || t.NodeCommand == "" })
	if len(tokens) == 0 {
		return "", fault.Passing(fault.Timeout.New("registration-token-pending", "the cluster %s has no registration token yet", cluster.Name).
			Fix("Open the cluster's registration page in Rancher, which makes one. The API token must be a Cluster Owner's."))
	}
	return tokens[max(0, slices.IndexFunc(tokens, func(t registrationToken) bool { return t.Name == "default-token" }))].NodeCommand, nil
}
