// Package rancherapi uses Rancher's API with an API token.
package rancherapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
)

var errNotFound = errors.New("it does not exist, or the token may not see it")

// Client calls one server's API as the user of one API token.
type Client struct {
	Server *registration.Server
	Token  secret.Value
}

func get[T any](ctx context.Context, c Client, path string) (T, error) {
	return exchange[T](ctx, c, http.MethodGet, path, nil)
}

func send[T, Body any](ctx context.Context, c Client, method, path string, body Body) (result T, err error) {
	content, err := json.Marshal(body)
	if err != nil {
		return result, err
	}
	return exchange[T](ctx, c, method, path, content)
}

func exchange[T any](ctx context.Context, c Client, method, path string, content []byte) (result T, err error) {
	header := http.Header{"Authorization": {"Bearer " + string(c.Token)}, "Accept": {"application/json"}, "Content-Type": {"application/json"}}
	if method == http.MethodPatch {
		header.Set("Content-Type", "application/merge-patch+json")
	}
	reply, err := c.Server.Send(ctx, method, path, header, content)
	if err != nil {
		return result, err
	}
	path, _, _ = strings.Cut(path, "?")
	const rights = "Use the token of a user who owns the cluster. Repairs need an administrator's."
	switch {
	case reply.Status < http.StatusMultipleChoices:
		if method == http.MethodGet && json.Unmarshal([]byte(reply.Body), &result) != nil {
			return result, fmt.Errorf("the answer to %s is not the JSON of Rancher's API", path)
		}
		return result, nil
	case reply.Status == http.StatusUnauthorized:
		return result, fault.New(fault.Rejected, "Rancher does not accept the API token").Fix("It may have expired. Make a new one, with no cluster scope.")
	case reply.Status == http.StatusForbidden:
		return result, fault.New(fault.Rejected, "the API token may not %s %s", method, path).Fix(rights)
	case reply.Status == http.StatusNotFound:
		return result, fault.New(fault.Rejected, "%s %s: %w", method, path, errNotFound).Fix(rights)
	case reply.Status == http.StatusConflict && method == http.MethodPatch:
		return result, fault.New(fault.Refused, "%s changed after it was read, so nothing was done", path).Fix("Run the repair again.")
	}
	var refusal struct{ Message string }
	_ = json.Unmarshal([]byte(reply.Body), &refusal)
	err = errors.New(strings.TrimSpace(fmt.Sprintf("%s %s answered %s %.300s", method, path, reply, refusal.Message)))
	if reply.Status == http.StatusUnprocessableEntity {
		return result, fault.New(fault.Rejected, "%w", err).Fix("See the node and its cluster in Rancher.")
	}
	return result, err
}

// Cluster is what a join needs to know of a cluster.
type Cluster struct {
	ID                   string `json:"id"`
	Name                 string `json:"name"`
	State                string `json:"state"`
	TransitioningMessage string `json:"transitioningMessage"`
	Workspace            string `json:"fleetWorkspaceName"`
	// Created is when the cluster was made.
	Created time.Time `json:"created"`
	// RKE is set only for RKE1.
	RKE *rkeConfig `json:"rancherKubernetesEngineConfig"`

	// provisioning is kept once it has been fetched.
	provisioning *provisioningCluster
}

// Find returns the cluster of that name or id.
func (c Client) Find(ctx context.Context, name string) (*Cluster, error) {
	for _, field := range []string{"name", "id"} {
		found, err := list[Cluster](ctx, c, "/v3/clusters?limit=20&"+field+"="+url.QueryEscape(name))
		if err != nil {
			return nil, err
		}
		found = slices.DeleteFunc(found, func(cluster Cluster) bool { return cluster.Name != name && cluster.ID != name })
		if len(found) > 1 {
			return nil, fault.New(fault.Usage, "%d clusters are named %s", len(found), name).Fix("Set cluster to its id, such as " + found[0].ID + ".")
		}
		if len(found) == 1 {
			return &found[0], nil
		}
	}
	return nil, fault.New(fault.Rejected, "the API token sees no cluster named %s", name).Fix("Check the name, and that the token's user owns the cluster.")
}

// Reason returns what Rancher now says that the cluster waits for. It returns nothing if Rancher cannot be asked.
func (c Client) Reason(ctx context.Context, cluster *Cluster) string {
	now, _ := get[Cluster](ctx, c, "/v3/clusters/"+url.PathEscape(cluster.ID))
	return now.TransitioningMessage
}

// A cluster gets its first registration token within seconds. Until it is this old, the lack of one may still pass.
const newClusterAge = 5 * time.Minute

// JoinCommand returns the cluster's current command, which has no roles.
func (c Client) JoinCommand(ctx context.Context, cluster *Cluster) (string, error) {
	type token struct{ Name, NodeCommand string }
	tokens, err := list[token](ctx, c, "/v3/clusterregistrationtokens?limit=50&clusterId="+url.QueryEscape(cluster.ID))
	if err != nil {
		return "", err
	}
	// Rancher answers a user who may not see the tokens with an empty list, not with a refusal.
	if len(tokens) == 0 && time.Since(cluster.Created) > newClusterAge {
		return "", fault.New(fault.Rejected, "the API token sees no registration token of the cluster %s", cluster.Name).
			Fix("Use the token of a Cluster Owner, since a Cluster Member sees none. If the cluster has none, " +
				"opening its registration page in Rancher makes one.")
	}
	// The token named "system" is for the cluster's own agents.
	tokens = slices.DeleteFunc(tokens, func(t token) bool { return t.Name == "system" || t.NodeCommand == "" })
	if len(tokens) == 0 {
		return "", fmt.Errorf("the cluster %s has no registration token yet; opening its registration page in Rancher makes one", cluster.Name)
	}
	return tokens[max(0, slices.IndexFunc(tokens, func(t token) bool { return t.Name == "default-token" }))].NodeCommand, nil
}
