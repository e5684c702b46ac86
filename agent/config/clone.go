package config

import (
	"maps"
	"slices"
)

// Clone returns a copy of the settings that can be changed, also by UseCommand, without changing s.
func (s *Settings) Clone() *Settings {
	c := *s
	c.Env, c.Registries, c.labels = maps.Clone(s.Env), maps.Clone(s.Registries), maps.Clone(s.labels)
	c.Roles, c.Taints, c.Warnings = slices.Clone(s.Roles), slices.Clone(s.Taints), slices.Clone(s.Warnings)
	c.Images, c.ImageArchives = slices.Clone(s.Images), slices.Clone(s.ImageArchives)
	c.DockerOptions, c.DockerVersions = slices.Clone(s.DockerOptions), slices.Clone(s.DockerVersions)
	c.IgnoreChecks = slices.Clone(s.IgnoreChecks)
	return &c
}
