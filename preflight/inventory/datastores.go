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
func (h *Host) dataDirUser(ctx context.Context, dir string) string {
	if reason := h.clusterContainerUsing(dir); reason != "" {
		return reason
	}
	for _, p := range h.find([]string{dir}, dataGroups...) {
		if !IsDatastore(DatastoreOf(p.Name)) {
			continue
		}
		if reason := h.datastoreUser(ctx, p.Name); reason != "" {
			return reason
		}
	}
	return ""
}

// clusterContainerUsing says which container with a cluster inside mounts the path, a parent or a part of it.
// A Rancher server often keeps its own K3s in the host's /var/lib/rancher.
func (h *Host) clusterContainerUsing(name string) string {
	for _, c := range h.foreign {
		for _, source := range c.sources {
			if c.holdsKubernetes() && path.IsAbs(source) && overlap(name, path.Clean(source)) {
				return c.name + " mounts " + source
			}
		}
	}
	return ""
}

// rkeEtcdUser says who else uses the etcd data in RKE1's place. An etcd of the host's own uses the same place by default.
func (h *Host) rkeEtcdUser(ctx context.Context, prefix, name string) string {
	if prefix != "" {
		return h.datastoreUser(ctx, name)
	}
	ownEtcd := h.Runs("etcd") || h.unitFile("etcd.service") != "" && !h.hasRKEEtcdCertificate(prefix) ||
		slices.ContainsFunc(h.enabledServices(), func(unit string) bool {
			// A unit named etcd* may start etcd through any wrapper. Only one that runs etcd's client tools is known not to.
			command := h.commandOf(unit)
			return runsProgram(command, "etcd") || strings.HasPrefix(unit, "etcd") && !runsProgram(command, "etcdctl", "etcdutl")
		})
	if ownEtcd {
		return "the host has an etcd service of its own"
	}
	return h.datastoreUser(ctx, name)
}

// datastoreUser says who else uses a datastore: a container that mounts it or a parent, or a process that has it open.
// If that cannot be found out, the datastore counts as used.
func (h *Host) datastoreUser(ctx context.Context, name string) string {
	store := h.resolve(name)
	var own mountTable
	if h.Root.Live() {
		var err error
		own, err = readMountTable("/proc/self/mountinfo")
		if err != nil {
			return fmt.Sprintf("cannot tell whether anything uses it: %v", err)
		}
	}
	for _, c := range slices.Concat(h.foreign, h.askRuntimes(ctx)) {
		if c.unreadable != nil {
			return fmt.Sprintf("cannot tell whether it is mounted by %s: %v", c.name, c.unreadable)
		}
		for _, source := range c.sources {
			if !path.IsAbs(source) {
				continue
			}
			// The source may lead to the datastore through a symlink, or through a bind mount on the host.
			resolved := h.resolve(source)
			if overlap(store, resolved) || own.locate(store).overlaps(own.locate(resolved)) {
				return c.name + " mounts " + source
			}
		}
	}
	if !h.Root.Live() {
		return ""
	}
	return h.processUsing(store, own)
}

// resolveTimeout limits the time for following a path, which a dead network mount on the way would block for ever.
const resolveTimeout = 2 * time.Second

// resolve follows the symlinks in a host path. If it cannot, it returns the path as it is.
func (h *Host) resolve(name string) string {
	result := make(chan string, 1)
	go func() {
		full, err := h.Root.Path(name)
		if err == nil {
			full, err = filepath.EvalSymlinks(full)
		}
		if err != nil {
			full = h.Root.Literal(name)
		}
		result <- path.Join("/", strings.TrimPrefix(full, h.Root.Literal("/")))
	}()
	select {
	case resolved := <-result:
		return resolved
	case <-time.After(resolveTimeout):
		return path.Clean(name)
	}
}
