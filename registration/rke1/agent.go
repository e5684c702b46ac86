package rke1

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/preflight/inventory"

	cerrdefs "github.com/containerd/errdefs"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
)

const (
	// agentName is the container's name. With a fixed name, a create request that is sent twice cannot make two agents.
	agentName   = "nodegate-rancher-agent"
	agentCAFile = "/etc/ssl/nodegate-ca.pem"
)

var agentStart = retry.Wait{
	Reason: "agent-container-starting", What: "Docker to start Rancher's agent", Remedy: "Check that Docker runs, then run join again.",
}

// dockerPace retries a request to Docker for long enough to outlast a restart of the engine.
var dockerPace = retry.Policy{First: 200 * time.Millisecond, Max: 3 * time.Second, Within: time.Minute}

// agentSpec returns the container of the join command, with two changes. It gets --no-register, so that it cannot create a
// record, and its token is in its environment, where other users cannot read it.
func (j *Join) agentSpec() (*docker.RunSpec, error) {
	spec, err := docker.BuildRun(j.DockerOptions)
	if err != nil {
		return nil, err
	}
	if spec.Name == "" {
		spec.Name = agentName
	}
	n := j.node
	args := []string{"--no-register", "--server", j.Trust.URL, "--node-name", n.Name, "--address", n.Address}
	if n.InternalAddress != "" {
		args = append(args, "--internal-address", n.InternalAddress)
	}
	if j.Trust.CAChecksum != "" {
		args = append(args, "--ca-checksum", j.Trust.CAChecksum)
	}
	for _, role := range n.Roles {
		args = append(args, "--"+role)
	}
	for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
		args = append(args, "--label", key+"="+n.Labels[key])
	}
	for _, taint := range n.Taints {
		args = append(args, "--taints", taint)
	}
	spec.Config.Image, spec.Config.Cmd = j.AgentImage, args

	env := map[string]string{}
	if j.Trust.CAFile != "" {
		spec.Host.Binds = append(spec.Host.Binds, j.Trust.CAFile+":"+agentCAFile+":ro")
		env["SSL_CERT_FILE"] = agentCAFile
	}
	maps.Copy(env, j.Trust.Env)
	env["CATTLE_TOKEN"] = string(j.Token)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		spec.Config.Env = append(spec.Config.Env, name+"="+env[name])
	}

	// Label the container with a digest of its settings, so that a later run can tell whether they have changed.
	whole, err := json.Marshal(spec)
	spec.Config.Labels[inventory.OwnLabel] = secret.Value(whole).Digest()[:16]
	return spec, err
}

// ownAgent returns the agent container that nodegate made, or nil if there is none.
func (j *Join) ownAgent(ctx context.Context) (*docker.Container, error) {
	found, err := j.Docker.Labelled(ctx, inventory.OwnLabel)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return &found[0], nil
}

func (j *Join) startAgent(ctx context.Context) error {
	spec, err := j.agentSpec()
	if err != nil {
		return err
	}
	retry.Say(ctx, agentStart.Reason, agentStart.What)
	err = dockerPace.Do(ctx, func() error {
		err := j.ensureAgent(ctx, spec)
		if err != nil && !docker.IsOutage(err) {
			return fault.Check.New("agent-container-failed", "starting Rancher's agent: %w", err).
				Fix("Check the docker options in the join command, and Docker's log.")
		}
		return err
	})
	return agentStart.GaveUp(err)
}

// ensureAgent makes and starts the agent container, unless a suitable agent is running already.
func (j *Join) ensureAgent(ctx context.Context, spec *docker.RunSpec) error {
	all, err := j.Docker.Containers(ctx)
	if err != nil {
		return err
	}
	// Starting Rancher's agent restarts the kubelet. So if a kubelet exists, start no agent as long as a cattle-node-agent pod
	// exists or an agent is running, unless the running one is ours and its token is refused.
	hasKubelet := slices.ContainsFunc(all, func(c docker.Container) bool { return slices.Contains(c.Names, "/kubelet") })
	running := slices.ContainsFunc(all, func(c docker.Container) bool {
		return inventory.IsRegistrationAgent(c) && c.State == docker.Running
	})
	if hasKubelet && (slices.ContainsFunc(all, inventory.IsNodeAgentPod) || running && classify(j.agentLink(ctx).detail) != tokenRefused) {
		return nil
	}

	agent, err := j.ownAgent(ctx)
	if err != nil {
		return err
	}
	if agent != nil && agent.Labels[inventory.OwnLabel] != spec.Config.Labels[inventory.OwnLabel] {
		j.Log.Info("the settings changed since the agent was made; replacing it")
		if err := j.removeAgent(ctx); err != nil {
			return err
		}
		agent = nil
	}
	if agent == nil {
		id, err := j.Docker.Create(ctx, spec)
		if err != nil {
			return err
		}
		agent = &docker.Container{ID: id}
	}
	if agent.State == docker.Running || agent.State == docker.Restarting {
		return nil
	}
	return j.Docker.Start(ctx, agent.ID)
}

func (j *Join) removeAgent(ctx context.Context) error {
	agent, err := j.ownAgent(ctx)
	if err != nil || agent == nil {
		return err
	}
	if err := j.Docker.Remove(ctx, agent.ID); err != nil && !cerrdefs.IsNotFound(err) {
		return fmt.Errorf("removing the agent: %w", err)
	}
	return nil
}
