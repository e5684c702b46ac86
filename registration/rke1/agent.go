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
	"github.com/nodegate/nodegate/registration"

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

// agent is Rancher's stock agent, in the container that nodegate makes for it.
type agent struct{ registration.Options }

// spec returns the container of the join command, with two changes. It gets --no-register, so that it cannot create a
// record, and its token is in its environment, where other users cannot read it.
func (a agent) spec() (*docker.RunSpec, error) {
	spec, err := docker.BuildRun(a.DockerOptions)
	if err != nil {
		return nil, err
	}
	if spec.Name == "" {
		spec.Name = agentName
	}
	trust := a.Link.Trust()
	spec.Config.Image, spec.Config.Cmd = a.AgentImage, append([]string{"--no-register"}, registration.Flags(a.Node, trust)...)

	env := map[string]string{}
	if trust.CAFile != "" {
		spec.Host.Binds = append(spec.Host.Binds, trust.CAFile+":"+agentCAFile+":ro")
		env["SSL_CERT_FILE"] = agentCAFile
	}
	maps.Copy(env, trust.Env)
	env["CATTLE_TOKEN"] = string(a.Token)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		spec.Config.Env = append(spec.Config.Env, name+"="+env[name])
	}

	// Label the container with a digest of its settings, so that a later run can tell whether they have changed.
	whole, err := json.Marshal(spec)
	spec.Config.Labels[inventory.OwnLabel] = secret.Value(whole).Digest()[:16]
	return spec, err
}

// container returns the agent container that nodegate made, or nil if there is none.
func (a agent) container(ctx context.Context) (*docker.Container, error) {
	found, err := a.Docker.Labelled(ctx, inventory.OwnLabel)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return &found[0], nil
}

func (a agent) start(ctx context.Context) error {
	spec, err := a.spec()
	if err != nil {
		return err
	}
	retry.Say(ctx, agentStart.Reason, agentStart.What)
	err = dockerPace.Do(ctx, func() error {
		err := a.ensure(ctx, spec)
		if err != nil && !docker.IsOutage(err) {
			return fault.Check.New("agent-container-failed", "starting Rancher's agent: %w", err).
				Fix("Check the docker options in the join command, and Docker's log.")
		}
		return err
	})
	return agentStart.GaveUp(err)
}

// ensure makes and starts the agent container, unless a suitable agent is running already.
func (a agent) ensure(ctx context.Context, spec *docker.RunSpec) error {
	all, err := a.Docker.Containers(ctx)
	if err != nil {
		return err
	}
	// Starting Rancher's agent restarts the kubelet. So if a kubelet exists, start no agent as long as a cattle-node-agent pod
	// exists or an agent is running, unless the running one is ours and its token is refused.
	hasKubelet := slices.ContainsFunc(all, func(c docker.Container) bool { return slices.Contains(c.Names, "/kubelet") })
	running := slices.ContainsFunc(all, func(c docker.Container) bool {
		return inventory.IsRegistrationAgent(c) && c.State == docker.Running
	})
	if hasKubelet && (slices.ContainsFunc(all, inventory.IsNodeAgentPod) || running && classify(a.link(ctx).detail) != tokenRefused) {
		return nil
	}

	own, err := a.container(ctx)
	if err != nil {
		return err
	}
	if own != nil && own.Labels[inventory.OwnLabel] != spec.Config.Labels[inventory.OwnLabel] {
		a.Log.Info("the settings changed since the agent was made; replacing it")
		if err := a.remove(ctx); err != nil {
			return err
		}
		own = nil
	}
	if own == nil {
		id, err := a.Docker.Create(ctx, spec)
		if err != nil {
			return err
		}
		own = &docker.Container{ID: id}
	}
	if own.State == docker.Running || own.State == docker.Restarting {
		return nil
	}
	return a.Docker.Start(ctx, own.ID)
}

func (a agent) remove(ctx context.Context) error {
	own, err := a.container(ctx)
	if err != nil || own == nil {
		return err
	}
	if err := a.Docker.Remove(ctx, own.ID); err != nil && !cerrdefs.IsNotFound(err) {
		return fmt.Errorf("removing the agent: %w", err)
	}
	return nil
}
