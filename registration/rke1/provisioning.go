package rke1

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// Dialled reports whether Rancher has begun to work on this host, through our tunnel or the agent's.
func (j *Join) Dialled(ctx context.Context) (bool, error) {
	if j.tunnel.usage.wasDialled() {
		return true, nil
	}
	all, err := j.Docker.Containers(ctx)
	return slices.ContainsFunc(all, inventory.IsDeployed), err
}

// EtcdRunning reports whether RKE's etcd container is up.
func (j *Join) EtcdRunning(ctx context.Context) bool {
	c, err := j.Docker.Inspect(ctx, "etcd")
	return err == nil && c.State.Status == docker.Running
}

// Provisioned reports whether the cluster's first provisioning has ended. It asks for this node's plan, which lists
// processes only from then on.
func (j *Join) Provisioned(ctx context.Context) (bool, error) {
	h, err := headers(j.Token, nodeParams{RequestedHostname: j.node.Name})
	if err != nil {
		return false, err
	}
	reply, err := j.server.Get(ctx, configPath, h)
	if err != nil || reply.Status == http.StatusServiceUnavailable && reply.Body == "" {
		return false, err
	}
	var plan struct{ Processes map[string]struct{} }
	if reply.Status != http.StatusOK || json.Unmarshal([]byte(reply.Body), &plan) != nil {
		return false, fmt.Errorf("the server answered %s", reply)
	}
	return len(plan.Processes) > 0, nil
}
