package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// This file lets one scan of the host list each directory once.

// listings holds the directories that a scan has read so far. Its map is nil once the scan has ended.
type listings struct{ dirs map[string]listing }

// listing has the sorted names in a directory. It is whole if they could all be read, or if there is no such directory.
type listing struct {
	names []string
	whole bool
}

// Remember returns a root for one scan, in one goroutine, that changes nothing. A scan asks about hundreds of paths in a few
// directories. After forget, that root and its copies read the host afresh at every call, so a later change never acts on old facts.
func (r Root) Remember() (scanning Root, forget func()) {
	seen := &listings{dirs: map[string]listing{}}
	return Root{dir: r.dir, seen: seen}, func() { seen.dirs = nil }
}

func (l *listings) inUse() bool { return l != nil && l.dirs != nil }

// lack reports whether the nearest listing above a path shows that the path does not exist.
func (l *listings) lack(path string) bool {
	// Where ".." leads depends on the symlinks before it, so such a path cannot be taken apart.
	if !l.inUse() || strings.Contains(path, "..") {
		return false
	}
	for path = filepath.Clean(path); filepath.Dir(path) != path; path = filepath.Dir(path) {
		if above, known := l.dirs[filepath.Dir(path)]; known {
			_, has := slices.BinarySearch(above.names, filepath.Base(path))
			return above.whole && !has
		}
	}
	return false
}

// names lists the entries of a directory by name, or none if it cannot be read.
func (r Root) names(dir string) []string {
	if !r.seen.inUse() || strings.Contains(dir, "..") {
		return r.list(dir).names
	}
	dir = filepath.Clean(dir)
	found, known := r.seen.dirs[dir]
	if !known {
		found = r.list(dir)
		r.seen.dirs[dir] = found
	}
	return found.names
}

func (r Root) list(dir string) (found listing) {
	var entries []fs.DirEntry
	full, err := r.existing(dir)
	if err == nil {
		entries, err = os.ReadDir(full)
	}
	for _, entry := range entries {
		found.names = append(found.names, entry.Name())
	}
	found.whole = err == nil || errors.Is(err, fs.ErrNotExist)
	return found
}
