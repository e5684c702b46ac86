package rancher

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodegate/nodegate/internal/fault"
)

// This file holds the requests that change a node. They check nothing, so only package agent/cluster may call them.

func actionPath(n Node, action string) string {
	return "/v3/nodes/" + url.PathEscape(n.ID) + "?action=" + action
}

// Drain starts to evict a node's pods. Their emptyDir volumes are deleted, as they would be when the node goes.
func (c Client) Drain(ctx context.Context, n Node, limit time.Duration) error {
	_, err := send[struct{}](ctx, c, http.MethodPost, actionPath(n, "drain"), struct {
		IgnoreDaemonSets bool `json:"ignoreDaemonSets"`
		DeleteLocalData  bool `json:"deleteLocalData"`
		GracePeriod      int  `json:"gracePeriod"`
		Timeout          int  `json:"timeout"`
	}{true, true, -1, max(1, int(limit.Seconds()))})
	return err
}

// Uncordon opens a node to pods again.
func (c Client) Uncordon(ctx context.Context, n Node) error {
	_, err := send[struct{}](ctx, c, http.MethodPost, actionPath(n, "uncordon"), struct{}{})
	return err
}

// MayDelete fails if the list that gave the node showed that the token cannot delete it.
func (n Node) MayDelete(cluster *Cluster) error {
	const remedy = "Use the token of a Cluster Owner."
	switch {
	case n.readOnly:
		return fault.Rejected.New("api-read-only", "the API token may see the node %s, but may not delete it", n.Name()).Fix(remedy)
	case cluster.RKE == nil && n.Machine == "" && n.MachineUID == "":
		return fault.Rejected.New("machine-hidden", "the API token sees no Machine for the node %s", n.Name()).Fix(remedy)
	}
	return nil
}

// Delete deletes a node's Machine, or on RKE1 its record. It can be repeated.
func (c Client) Delete(ctx context.Context, cluster *Cluster, n Node) error {
	switch {
	case cluster.RKE != nil:
		return c.delete(ctx, "/v3/nodes/"+url.PathEscape(n.ID), nil)
	case n.Machine == "":
		// With no name, the path would be that of all Machines.
		return errors.New("the node " + n.Name() + " has no Machine to delete")
	}
	return c.delete(ctx, machinesPath(cluster)+"/"+url.PathEscape(n.Machine), nil)
}

// DeleteNode deletes a Node in the cluster itself, but never a later Node of the same name. It can be repeated.
func (k Kube) DeleteNode(ctx context.Context, n *KubeNode) error {
	options, err := json.Marshal(meta.NewPreconditionDeleteOptions(n.Metadata.UID))
	if err != nil {
		return err
	}
	return k.api.delete(ctx, k.cluster.kubePath()+"/api/v1/nodes/"+url.PathEscape(n.Metadata.Name), options)
}

func (c Client) delete(ctx context.Context, path string, options []byte) error {
	_, err := insist(ctx, c, func(c Client) (struct{}, error) {
		done, err := exchange[struct{}](ctx, c, http.MethodDelete, path, options)
		if errors.Is(err, errNotFound) {
			return done, nil
		}
		return done, err
	})
	return err
}
