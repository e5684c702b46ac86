package config

import (
	"maps"
	"slices"

	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
)

// Clone returns a copy of the settings that can be changed, also by UseCommand, without changing s.
func (s *Settings) Clone() *Settings {
	c := *s
	c.Env, c.Registries, c.LabelTemplates = maps.Clone(s.Env), maps.Clone(s.Registries), maps.Clone(s.LabelTemplates)
	c.Roles, c.Taints, c.Warnings = slices.Clone(s.Roles), slices.Clone(s.Taints), slices.Clone(s.Warnings)
	c.Images, c.ImageArchives = slices.Clone(s.Images), slices.Clone(s.ImageArchives)
	c.DockerOptions, c.DockerVersions = slices.Clone(s.DockerOptions), slices.Clone(s.DockerVersions)
	c.IgnoreChecks, c.ExtraChecks, c.Fixes = slices.Clone(s.IgnoreChecks), slices.Clone(s.ExtraChecks), slices.Clone(s.Fixes)
	c.ImageLists, c.ChecksumFiles = slices.Clone(s.ImageLists), slices.Clone(s.ChecksumFiles)
	return &c
}

// ForEarlierCluster returns settings for the RKE1 cluster that a host is in now, while s names the one that it will move to.
// The arguments are what that cluster's agent runs with, and an API token for its server.
func (s *Settings) ForEarlierCluster(server, caChecksum string, token, apiToken secret.Value) *Settings {
	c := s.Clone()
	c.Method, c.Server, c.Token, c.APIToken = registration.RKE1, server, token, apiToken
	c.Cluster, c.KubernetesVersion, c.NameTemplate = "", "", ""
	if caChecksum != "" || !network.SameServer(server, s.Server) {
		c.CAChecksum = caChecksum
	}
	if !network.SameServer(server, s.Server) {
		// This token is for the new cluster's server, and must not be sent to another.
		c.Lease.Token = ""
	}
	return c
}
