package preflight

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// The engines that Rancher 2.11 accepts.
var rancherEngines = []string{
	"1.13", "17.03", "17.06", "17.09", "18.06", "18.09", "19.03", "20.10", "23.0", "24.0", "25.0",
	"26.0", "26.1", "27.0", "27.1", "27.2", "27.3", "27.4", "27.5", "28.0", "28.1",
}

func checkDocker(ctx context.Context, s *Subject) Result {
	switch {
	case s.Docker == nil && !s.Root.Live():
		return failed("no Docker engine is given", "Under --root, name the engine in DOCKER_HOST.")
	case s.Docker == nil && hasProgram(s.Root, "podman") && hasProgram(s.Root, "docker"):
		return failed("the docker command is Podman's shim", podmanRemedy)
	case s.Docker == nil:
		return failed("Docker is not installed", "Install Docker, which RKE1 runs on.")
	}
	e, err := s.engine.ask(ctx, s.Docker)
	if err != nil && e.Version.Version == "" {
		return failed(err.Error(), "Start Docker.")
	}
	return passed("Docker %s answers", e.Version.Version)
}

type engineFacts struct {
	docker.Version
	info docker.Info
}

// engineAnswer keeps the engine's first whole answer for all the checks of a round, since Docker runs programs to give it.
type engineAnswer struct {
	mu    sync.Mutex
	facts *engineFacts
}

func (a *engineAnswer) ask(ctx context.Context, client *docker.Client) (e engineFacts, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.facts != nil {
		return *a.facts, nil
	}
	if e.Version, err = client.Version(ctx); err != nil {
		return e, err
	}
	if e.info, err = client.Info(ctx); err == nil {
		a.facts = &e
	}
	return e, err
}

func withDocker(judge func(*Subject, engineFacts) Result) func(context.Context, *Subject) Result {
	return func(ctx context.Context, s *Subject) Result {
		if s.Docker == nil {
			return unproven("there is no engine to ask")
		}
		e, err := s.engine.ask(ctx, s.Docker)
		if err != nil {
			return unproven(err.Error())
		}
		return judge(s, e)
	}
}

const podmanRemedy = "RKE1 needs Docker Engine. Remove podman-docker, and install Docker."

func checkPodman(_ *Subject, e engineFacts) Result {
	if slices.ContainsFunc(e.Components, func(c docker.Component) bool { return strings.Contains(c.Name, "Podman") }) {
		return failed("Podman answers on Docker's socket", podmanRemedy)
	}
	return passed("the engine is not Podman")
}

func checkSnap(_ *Subject, e engineFacts) Result {
	if strings.HasPrefix(e.info.DockerRootDir, "/var/snap/") {
		return failed("Docker is a snap, which cannot create the cluster's directories", "Remove the snap, and install Docker from a package.")
	}
	return passed("Docker's data is in %s", e.info.DockerRootDir)
}

func checkDockerVersion(s *Subject, e engineFacts) Result {
	accepted := s.DockerVersions
	if len(accepted) == 0 {
		accepted = rancherEngines
	}
	if !slices.ContainsFunc(accepted, func(v string) bool { return strings.HasPrefix(e.Version.Version+".", v+".") }) {
		return warned("Docker "+e.Version.Version+" is not among the versions that Rancher accepts",
			"Install one that is, or set ignore_docker_version on the cluster. dockerVersions changes this list.")
	}
	return passed("Rancher accepts Docker %s", e.Version.Version)
}

func checkDockerAPI(_ *Subject, e engineFacts) Result {
	if compareVersions(e.MinAPIVersion, 1, 24) > 0 {
		return failed("Docker takes API "+e.MinAPIVersion+" and later, and Rancher's agent and RKE speak 1.24",
			"Set \"min-api-version\": \"1.24\" in /etc/docker/daemon.json, and restart Docker.")
	}
	return passed("Docker takes API 1.24")
}

func checkContainerNames(_ context.Context, s *Subject) Result {
	for _, c := range s.Host.Bystanders {
		if slices.Contains(inventory.ServiceNames, c.Name) && (c.Name != "etcd" || s.isEtcd()) {
			return failed("the container "+c.Name+" is not a cluster's, and RKE would replace it", "Rename it with docker rename.")
		}
	}
	return passed("no other container has a name that RKE uses")
}
