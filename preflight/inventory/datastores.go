package inventory

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// The functions in this file that end in "User" or "Using" return the reason why a path must stay, or "" if it may go.

var datastorePath = regexp.MustCompile(`/(etcd/member|server/db/(etcd|state\.db))$`)

// IsDatastore reports whether a path is where a cluster keeps its data.
func IsDatastore(name string) bool { return datastorePath.MatchString(name) }

// DatastoreOf returns the datastore that a side file belongs to, such as SQLite's write-ahead log.
// It returns any other path as it is.
func DatastoreOf(name string) string {
	for _, suffix := range []string{"-wal", "-shm", "-tmp"} {
		if store := strings.TrimSuffix(name, suffix); IsDatastore(store) {
			return store
		}
	}
	return name
}

// HasEtcdData reports whether the host's cluster has a datastore here, also if something else uses it.
func (h *Host) HasEtcdData() bool {
	return h.ownDataHeld || slices.ContainsFunc(h.Paths, func(p Path) bool { return IsDatastore(p.Name) })
}

// dataDirUser says who else uses the data directory of RKE2 or K3s.
func (s *pathSorter) dataDirUser(ctx context.Context, dir string) string {
	if reason := s.host.outside.clusterContainerUsing(dir); reason != "" {
		return reason
	}
	for _, p := range find(s.host.Root, []string{dir}, dataGroups...) {
		if !IsDatastore(DatastoreOf(p.Name)) {
			continue
		}
		if reason := s.host.outside.datastoreUser(ctx, p.Name); reason != "" {
			return reason
		}
	}
	return ""
}

// clusterContainerUsing says which container with a cluster inside mounts the path, a parent or a part of it.
// A Rancher server often keeps its own K3s in the host's /var/lib/rancher.
func (o outsiders) clusterContainerUsing(name string) string {
	for _, c := range o.containers {
		for _, source := range c.sources {
			if c.holdsKubernetes() && path.IsAbs(source) && overlap(name, path.Clean(source)) {
				return c.name + " mounts " + source
			}
		}
	}
	return ""
}

// rkeEtcdUser says who else uses the etcd data in RKE1's place. An etcd of the host's own uses the same place by default.
func (s *pathSorter) rkeEtcdUser(ctx context.Context, prefix, name string) string {
	h := s.host
	if prefix != "" {
		return h.outside.datastoreUser(ctx, name)
	}
	ownEtcd := h.Runs("etcd") || h.units().file("etcd.service") != "" && !hasRKEEtcdCertificate(h.Root, prefix) ||
		slices.ContainsFunc(h.units().enabledServices(), func(unit string) bool {
			// A unit named etcd* may start etcd through any wrapper. Only one that runs etcd's client tools is known not to.
			command := h.units().commandOf(unit)
			return runsProgram(command, "etcd") || strings.HasPrefix(unit, "etcd") && !runsProgram(command, "etcdctl", "etcdutl")
		})
	if ownEtcd {
		return "the host has an etcd service of its own"
	}
	return h.outside.datastoreUser(ctx, name)
}

// datastoreUser says who else uses a datastore: a container that mounts it or a parent, or a process that has it open.
// If that cannot be found out, the datastore counts as used.
func (o outsiders) datastoreUser(ctx context.Context, name string) string {
	store := resolve(o.root, name)
	var own mountTable
	if o.root.Live() {
		var err error
		own, err = readMountTable("/proc/self/mountinfo")
		if err != nil {
			return fmt.Sprintf("cannot tell whether anything uses it: %v", err)
		}
	}
	for _, c := range slices.Concat(o.containers, askRuntimes(ctx, o.root)) {
		if c.unreadable != nil {
			return fmt.Sprintf("cannot tell whether it is mounted by %s: %v", c.name, c.unreadable)
		}
		for _, source := range c.sources {
			if !path.IsAbs(source) {
				continue
			}
			// The source may lead to the datastore through a symlink, or through a bind mount on the host.
			resolved := resolve(o.root, source)
			if overlap(store, resolved) || own.locate(store).overlaps(own.locate(resolved)) {
				return c.name + " mounts " + source
			}
		}
	}
	if !o.root.Live() {
		return ""
	}
	return o.processUsing(store, own)
}

// resolveTimeout limits the time for following a path, which a dead network mount on the way would block for ever.
const resolveTimeout = 2 * time.Second

// resolve follows the symlinks in a host path. If it cannot, it returns the path as it is.
func resolve(root hostfs.Root, name string) string {
	result := make(chan string, 1)
	go func() {
		full, err := root.Path(name)
		if err == nil {
			full, err = filepath.EvalSymlinks(full)
		}
		if err != nil {
			full = root.Literal(name)
		}
		result <- path.Join("/", strings.TrimPrefix(full, root.Literal("/")))
	}()
	select {
	case resolved := <-result:
		return resolved
	case <-time.After(resolveTimeout):
		return path.Clean(name)
	}
}
