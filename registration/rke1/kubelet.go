package rke1

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/internal/kubelet"
)

var errNoKubelet = errors.New("there is no kubelet container")

// Await waits for a healthy kubelet container. A host registers only while it has none, so any is the new cluster's.
func (j *Join) Await(ctx context.Context) error {
	gone := retry.Patience{Limit: 4 * j.Settle}
	var asked time.Time
	err := retry.Policy{First: 100 * time.Millisecond, Max: 2 * time.Second}.Do(ctx, func() error {
		err := j.kubeletHealth(ctx)
		if err == nil {
			return nil
		}
		if errors.Is(err, errNoKubelet) {
			j.Waiting("Rancher to provision this host" + j.node.RolesHint())
		} else {
			j.Waiting("the kubelet to become healthy")
		}
		if time.Since(asked) < j.Settle {
			return err
		}
		asked = time.Now()
		// Nothing tells a tunnel that its node or cluster was deleted.
		answer, failed := Lookup(ctx, j.server, j.Token, j.node.Name)
		if failed == nil && !answer.Exists && !answer.Refused {
			return gone.After(fault.New(fault.Rejected, "the node %s was deleted in Rancher before it had joined", j.node.Name).
				Fix("To join after all, run join with --rejoin."))
		}
		if answer.Refused {
			return fmt.Errorf("%w, and the server no longer accepts the token, so the cluster may have been deleted", err)
		}
		gone.Reset()
		return err
	})
	if err != nil && !fault.Known(err) {
		return fault.New(fault.Timeout, "the node is registered, but %w%s", err, j.node.RolesHint()).
			Fix("Read the cluster's provisioning log in Rancher. The agent keeps running; run join again to go on waiting.")
	}
	return err
}

func (j *Join) kubeletHealth(ctx context.Context) error {
	c, err := j.Docker.ContainerInspect(ctx, "kubelet")
	switch {
	case cerrdefs.IsNotFound(err):
		return errNoKubelet
	case err != nil:
		return fmt.Errorf("asking Docker for the kubelet: %w", err)
	case c.State.Status != container.StateRunning:
		return fmt.Errorf("the kubelet container is %s (see docker logs kubelet)", c.State.Status)
	}
	return kubelet.Healthy(ctx, j.KubeletHealthURL)
}

// Outcome checks the host's side of success. Whether it is registered is the caller's to say.
func (j *Join) Outcome(ctx context.Context, _ *registration.Server, nodeName string) registration.Outcome {
	o := registration.Outcome{
		AgentRunning:   j.agentRunning(ctx),
		KubeletHealthy: registration.Yes(""),
		NodeReady:      registration.Unknown("the kubelet is not healthy"),
	}
	if err := j.kubeletHealth(ctx); err != nil {
		o.KubeletHealthy = registration.No(err.Error())
		return o
	}
	o.NodeReady = kubelet.NodeReady(ctx, j.Root, "/etc/kubernetes/ssl/kubecfg-kube-node.yaml", nodeName)
	return o
}

func (j *Join) agentRunning(ctx context.Context) registration.Answer {
	running, err := j.Docker.ContainerList(ctx, container.ListOptions{})
	switch {
	case err != nil:
		return registration.Unknown(err.Error())
	case slices.ContainsFunc(running, inventory.IsNodeAgentPod):
		return registration.Yes("cattle-node-agent")
	case slices.ContainsFunc(running, inventory.IsRegistrationAgent):
		return registration.Yes("")
	}
	return registration.No("no agent container is running")
}
