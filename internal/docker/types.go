package docker

import (
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/system"
)

// These are the Docker library's types, under the names that the rest of nodegate uses.
type (
	// Container is a container as a list shows it.
	Container = container.Summary
	// Details is all that the engine knows of a container.
	Details = container.InspectResponse
	// Config is the part of a container's settings that does not depend on the host.
	Config = container.Config
	// Version describes the engine's software.
	Version = types.Version
	// Component is one part of the engine's software, such as containerd.
	Component = types.ComponentVersion
	// Info describes the engine's settings and its host.
	Info = system.Info
)

// These are states of a container.
const (
	Created    = container.StateCreated
	Running    = container.StateRunning
	Restarting = container.StateRestarting
)

// VolumeMount is the type of a mount whose source is a Docker volume.
const VolumeMount = mount.TypeVolume
