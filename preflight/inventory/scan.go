package inventory

import (
	"context"
	"slices"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/hostfs"
)

// scanner fills in a Host. It holds what one step of a scan tells the next, and nobody needs afterwards.
type scanner struct {
	host *Host
	// docker is nil on a host that has none.
	docker *docker.Client
	// guessedPrefixes are the usualPrefixes that are not on a dead mount. They are only guesses, and the network share
	// that many hosts have on /mnt must not hold up a scan.
	guessedPrefixes []string
	// joinConfigs are the RKE2 and K3s config files that name a server or hold a token.
	joinConfigs []string
	// externalRuntime is set if RKE2 or K3s is configured to use a container runtime other than its own.
	externalRuntime bool
}

func newScanner(root hostfs.Root, client *docker.Client, hints Hints) *scanner {
	// The scan adds to these lists, and the caller's copies must not change.
	for _, list := range []*[]string{&hints.Prefixes, &hints.DataDirs, &hints.AgentDirs, &hints.KubeletDirs, &hints.RKELogins} {
		*list = slices.Clone(*list)
	}
	return &scanner{host: &Host{Root: root, Hints: hints, outside: outsiders{root: root}}, docker: client}
}

// Take scans the host. client is nil on a host that has no Docker. It fails only if Docker's containers cannot be read,
// or if a dead mount blocks it until ctx ends.
func Take(ctx context.Context, root hostfs.Root, client *docker.Client, hints Hints) (*Host, error) {
	return hostfs.BoundByMounts(ctx, func() (*Host, error) {
		root, forget := root.Remember()
		defer forget()
		return newScanner(root, client, hints).scan(ctx)
	})
}

func (s *scanner) scan(ctx context.Context) (*Host, error) {
	h := s.host
	s.guessedPrefixes = livePrefixes(h.Root)
	if s.docker != nil {
		if err := s.readContainers(ctx); err != nil {
			// An engine that DOCKER_HOST names may keep its files anywhere.
			isHostsOwn := h.Root.Live() && s.docker.AtUsualSocket()
			if !isHostsOwn || !docker.IsOutage(err) || ctx.Err() != nil || !s.readSwitchedOffDocker() {
				return nil, err
			}
			h.DockerOff = true
		}
	} else if !h.Root.Live() {
		h.outside.containers, _ = readDockerRecords(h.Root, defaultDockerData)
	}
	h.outside.containers = append(h.outside.containers, readPodmanRecords(h.Root)...)
	s.readUnits()
	s.readDistributionConfig()
	s.readProcesses()
	s.findStandalonePlugins()
	paths := pathSorter{host: h, prefixes: s.prefixes(), kubeletDirs: s.kubeletDirs(), joinConfigs: s.joinConfigs, seen: map[string]bool{}}
	paths.readDistributionPaths(ctx)
	paths.readRKEPaths(ctx)
	paths.readNodePaths()
	paths.addLogins()
	s.readPluginHints()
	s.findOthers()
	return h, nil
}

// livePrefixes returns the usual prefix paths that are on no dead mount. It reads the mount table once for all of them.
func livePrefixes(root hostfs.Root) []string {
	var places []string
	for _, prefix := range usualPrefixes {
		places = append(places, root.Literal(prefix))
	}
	dead := hostfs.DeadMountAbove(places...)
	return slices.DeleteFunc(slices.Clone(usualPrefixes), func(prefix string) bool {
		return slices.ContainsFunc(dead, func(point string) bool { return within(root.Literal(prefix), point) })
	})
}

// Glance reads only the cluster's containers, its units and its config, which costs little even on a busy node.
// The result is no basis for changing the host.
func Glance(ctx context.Context, root hostfs.Root, client *docker.Client) (*Host, error) {
	root, forget := root.Remember()
	defer forget()
	s := newScanner(root, client, Hints{})
	s.readUnits()
	s.readDistributionConfig()
	// RKE2 and K3s do not use Docker, so on their nodes it may well be off.
	if client == nil || s.host.Connection != nil {
		return s.host, nil
	}
	return s.host, s.readContainers(ctx)
}
