package rke1

import (
	"context"
	"errors"
	"slices"
	"time"

	cerrdefs "github.com/containerd/errdefs"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
)

// awaitPace can be brisk, because each look asks only this host's own Docker.
var awaitPace = retry.Policy{First: 100 * time.Millisecond, Max: 2 * time.Second}

// awaitNode returns once the kubelet container has stayed healthy and its Node exists. A host registers only while it has no
// kubelet container, so any that appears is the new cluster's.
func (j *join) awaitNode(ctx context.Context) error {
	timing := retry.TimingFor(j.Settle)
	gone, rancher := retry.Patience{Limit: timing.GoneWhileJoining}, j.Explainer()
	var asked time.Time
	var tokenRefused bool
	wait := retry.Wait{Reason: "provisioning-awaited", What: "Rancher to provision this host", Remedy: "Read the cluster's provisioning log in Rancher."}
	return registration.TimedOut("the node is registered", awaitPace.Until(ctx, wait, func() error {
		err := j.checkNode(ctx, wait)
		pending, isPending := errors.AsType[*registration.Pending](err)
		if !isPending {
			return err
		}
		// Rancher does not tell a tunnel that its node or cluster was deleted, so we ask now and then. That takes two requests.
		if time.Since(asked) >= 2*timing.Ask {
			asked = time.Now()
			answer, failed := lookup(ctx, j.server, j.Token, j.Node.Name)
			if failed == nil && !answer.Exists && !answer.Refused {
				return gone.After(fault.Rejected.New("node-deleted-while-joining", "the node %s was deleted in Rancher before it had joined", j.Node.Name).
					Fix("To join after all, run join with --rejoin."))
			}
			gone.Reset()
			tokenRefused = answer.Refused
		}
		if tokenRefused {
			pending.Because("token-refused", "the server no longer accepts the token, so the cluster may have been deleted", "")
		}
		return rancher.Explain(ctx, pending, []secret.Value{j.Token})
	}))
}

// checkNode looks once. It returns nil if the node is up, a fault if it will plainly not come up, and otherwise a
// *registration.Pending, which is unprovisioned while there is no kubelet container.
func (j *join) checkNode(ctx context.Context, unprovisioned retry.Wait) error {
	observer := j.observer()
	pending := &registration.Pending{Wait: unprovisioned}
	if _, err := j.Docker.Inspect(ctx, "kubelet"); !cerrdefs.IsNotFound(err) {
		err = j.watch.Confirm(ctx, observer)
		if !errors.As(err, &pending) {
			return err
		}
	} else if j.Cluster == nil {
		// With an API token, the explainer says which roles the cluster really lacks.
		pending.What += j.Node.RolesHint()
	}
	// RKE starts these before the kubelet, and stops provisioning if one of them stays down.
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "nginx-proxy"} {
		program := observer.Program(ctx, name)
		if program.State == "" || program.State == docker.Created {
			continue
		}
		if err := j.watch.Blame(pending, "control-plane-down", program); err != nil {
			return err
		}
	}
	return pending
}

// observer looks at this host.
func (j *join) observer() node.Containers {
	subject := node.Subject{Root: j.Root, Name: j.Node.Name, HealthURL: j.KubeletHealthURL, Secrets: []secret.Value{j.Token}, Timeout: registration.AskTimeout}
	return node.Containers{Subject: subject, Docker: j.Docker}
}

// Observe looks at a host that has joined. The caller says whether it is registered.
func (j *join) Observe(ctx context.Context, wantReady bool) registration.Sight {
	if j.Docker == nil {
		return registration.Sight{Lacks: fault.Check.New("docker-missing", "this host is an RKE1 node, and its Docker engine was not found").Fix("Install Docker.")}
	}
	seen := j.watch.Observe(ctx, j.observer(), wantReady)
	// Rancher knows an RKE1 node by the name that it registered, even if a cloud provider gives its Node another.
	seen.Name, seen.Outcome.AgentRunning = j.Node.Name, agentRunning(ctx, j.Docker)
	return seen
}

func agentRunning(ctx context.Context, engine *docker.Client) registration.Answer {
	running, err := engine.RunningContainers(ctx)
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
