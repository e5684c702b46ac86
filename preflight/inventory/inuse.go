package inventory

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// outsiders is all that is on a host and is not the cluster's. It says who else uses a path.
type outsiders struct {
	root      hostfs.Root
	processes []*task
	// containers are those of every runtime that keeps a record which is cheap to read.
	containers []foreignContainer
}

// processUsing says which process outside the cluster has a file of the datastore open, or runs in a container that
// mounts it. This finds a running container of any runtime. own is the host's mount table.
func (o outsiders) processUsing(store string, own mountTable) string {
	files, err := listFiles(store)
	if err != nil {
		return fmt.Sprintf("cannot tell whether anything uses it: %v", err)
	}
	checked := map[string]bool{}
	for _, t := range o.processes {
		if t.unreadable != nil || t.PID == os.Getpid() {
			continue
		}
		open, err := t.hasOpen(files)
		if open {
			return t.String() + " has it open"
		}
		if err == nil && !t.onHost && !checked[t.mountNamespace] {
			var theirs mountTable
			theirs, err = readMountTable(procFile(t.PID, "mountinfo"))
			if err == nil && theirs.mountsOnPurpose(own.locate(store), own) {
				return t.String() + " runs in a container that mounts it"
			}
			checked[t.mountNamespace] = err == nil
		}
		// A process that is ending has no mount table any more, and reading it gives EINVAL.
		if err != nil && !hasEnded(err) && !errors.Is(err, syscall.EINVAL) && t.Alive() {
			return fmt.Sprintf("cannot tell whether %s uses it: %v", t, err)
		}
	}
	return o.unreadableOutsider()
}

// unreadableOutsider returns a reason to keep something if a process could not be inspected, since that one may use anything.
func (o outsiders) unreadableOutsider() string {
	for _, t := range o.processes {
		if t.unreadable != nil && (t.started == 0 || t.Alive()) {
			return fmt.Sprintf("cannot tell whether %s uses it: %v", t, t.unreadable)
		}
	}
	return ""
}

// fileID identifies a file in every mount namespace.
type fileID struct{ device, inode uint64 }

// listFiles maps the last element of each path at or below root to the files of that name.
func listFiles(root string) (map[string][]fileID, error) {
	files := map[string][]fileID{}
	err := filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err == nil {
			var id fileID
			id, err = identify(name)
			files[entry.Name()] = append(files[entry.Name()], id)
		}
		// A running etcd removes its old logs and snapshots at any time.
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return files, err
}

// hasOpen reports whether the process has one of the files open. In another mount namespace a file has another path,
// so the name only picks the candidates, and the device and inode decide.
func (t *task) hasOpen(files map[string][]fileID) (bool, error) {
	dir := procFile(t.PID, "fd")
	descriptors, err := os.ReadDir(dir)
	if err != nil {
		return false, err
	}
	for _, descriptor := range descriptors {
		link := dir + "/" + descriptor.Name()
		target, err := os.Readlink(link)
		if err != nil && !hasEnded(err) {
			return false, err
		}
		if candidates := files[path.Base(target)]; candidates != nil {
			if id, err := identify(link); err == nil && slices.Contains(candidates, id) {
				return true, nil
			}
		}
	}
	return false, nil
}

// mountTable is the mounts of one mount namespace, in the kernel's order.
type mountTable []*mountinfo.Info

// place is a path within one file system. It is the same in every mount namespace. The zero value is no place.
type place struct {
	major, minor int
	path         string
}

func sourceOf(m *mountinfo.Info) place { return place{major: m.Major, minor: m.Minor, path: m.Root} }

func (p place) overlaps(other place) bool {
	return p.path != "" && other.path != "" && p.major == other.major && p.minor == other.minor && overlap(p.path, other.path)
}

// locate returns the place that a path without symlinks leads to.
func (table mountTable) locate(name string) (found place) {
	longest := 0
	for _, m := range table {
		if within(name, m.Mountpoint) && len(m.Mountpoint) >= longest {
			longest, found = len(m.Mountpoint), sourceOf(m)
			found.path = path.Join(m.Root, strings.TrimPrefix(name, m.Mountpoint))
		}
	}
	return found
}

// pathsTo lists the paths at which a place, or a part of it, can be reached.
func (table mountTable) pathsTo(p place) (names []string) {
	for _, m := range table {
		switch {
		case !p.overlaps(sourceOf(m)):
		case within(p.path, m.Root):
			names = append(names, path.Join(m.Mountpoint, strings.TrimPrefix(p.path, m.Root)))
		default:
			names = append(names, m.Mountpoint)
		}
	}
	return names
}

// mountsOnPurpose reports whether a namespace was given a place. Hardened services and snaps have namespaces of their own
// too, but those only inherit the host's whole tree, and so show nothing about what their processes use.
func (table mountTable) mountsOnPurpose(p place, host mountTable) bool {
	if slices.ContainsFunc(table, func(m *mountinfo.Info) bool { return m.Mountpoint == "/var/lib/snapd/hostfs" }) {
		return false
	}
	var inherited []string
	if table.locate("/") == host.locate("/") {
		inherited = host.pathsTo(p)
	}
	return slices.ContainsFunc(table.pathsTo(p), func(name string) bool { return !slices.Contains(inherited, name) })
}
