package safefs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Mounts is the mount table, in the kernel's order.
type Mounts struct {
	all      []*mountinfo.Info
	byID     map[int]*mountinfo.Info
	children map[int][]*mountinfo.Info
	points   map[string]bool
}

// ReadMounts returns the calling thread's mount table as it is now.
func ReadMounts() (*Mounts, error) {
	file, err := os.Open("/proc/thread-self/mountinfo")
	if errors.Is(err, fs.ErrNotExist) {
		// /proc/thread-self was added in Linux 3.17.
		file, err = os.Open("/proc/self/mountinfo")
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return parse(file)
}

func parse(text io.Reader) (*Mounts, error) {
	all, err := mountinfo.GetMountsFromReader(text, nil)
	if err != nil {
		return nil, err
	}
	// Keep only the last entry for each mount ID. A table that changes while it is read can list an ID twice,
	// which could make a loop of parents.
	last := map[int]*mountinfo.Info{}
	for _, m := range all {
		last[m.ID], m.Mountpoint = m, filepath.Clean(m.Mountpoint)
	}
	all = slices.DeleteFunc(all, func(m *mountinfo.Info) bool { return last[m.ID] != m })
	t := &Mounts{all: all, byID: map[int]*mountinfo.Info{}, children: map[int][]*mountinfo.Info{}, points: map[string]bool{}}
	for _, m := range all {
		t.byID[m.ID], t.points[m.Mountpoint] = m, true
		if m.Parent != m.ID {
			t.children[m.Parent] = append(t.children[m.Parent], m)
		}
	}
	return t, nil
}

// Has reports whether something is mounted exactly at path.
func (t *Mounts) Has(path string) bool { return t.points[path] }

// Scope is a set of paths. Every mount below one of them is in scope. A mount on the path itself is in scope
// only if the path's value is true.
type Scope map[string]bool

// Covers reports whether a mount at path is in scope.
func (s Scope) Covers(path string) bool {
	if s[path] {
		return true
	}
	for path != "/" && path != "." {
		path = filepath.Dir(path)
		if _, ok := s[path]; ok {
			return true
		}
	}
	return false
}

// Below lists the mount points in scope, in the order to unmount them.
func (t *Mounts) Below(s Scope) []string {
	var points []string
	for _, m := range t.below(s) {
		points = append(points, m.Mountpoint)
	}
	return points
}

// below returns the mounts in scope, children before their parents. Among siblings the shorter path comes first,
// because that mount may hide the other.
func (t *Mounts) below(s Scope) []*mountinfo.Info {
	var order []*mountinfo.Info
	var visit func([]*mountinfo.Info)
	visit = func(siblings []*mountinfo.Info) {
		siblings = slices.Clone(siblings)
		slices.SortStableFunc(siblings, func(a, b *mountinfo.Info) int { return len(a.Mountpoint) - len(b.Mountpoint) })
		for _, m := range siblings {
			visit(t.children[m.ID])
			if s.Covers(m.Mountpoint) {
				order = append(order, m)
			}
		}
	}
	visit(slices.DeleteFunc(slices.Clone(t.all), func(m *mountinfo.Info) bool { return m.Parent != m.ID && t.byID[m.Parent] != nil }))
	return order
}

// place returns where m is mounted, as a path in its parent's file system.
func (t *Mounts) place(m *mountinfo.Info) string {
	parent := t.byID[m.Parent]
	if parent == nil {
		return ""
	}
	return filepath.Join(parent.Root, strings.TrimPrefix(m.Mountpoint, parent.Mountpoint))
}

// IsSelfBind reports whether everything mounted at path is that directory bound onto itself, as RKE does to share it.
func (t *Mounts) IsSelfBind(path string) bool {
	return t.Has(path) && !slices.ContainsFunc(t.all, func(m *mountinfo.Info) bool {
		parent := t.byID[m.Parent]
		return m.Mountpoint == path && (parent == nil || parent.Major != m.Major || parent.Minor != m.Minor || t.place(m) != m.Root)
	})
}

// field returns the value of one of a mount's optional fields, such as its peer group in "shared:3".
func field(m *mountinfo.Info, name string) string {
	for option := range strings.FieldsSeq(m.Optional) {
		if value, ok := strings.CutPrefix(option, name+":"); ok {
			return value
		}
	}
	return ""
}

// slot is a place in the file system that the mounts of one peer group share.
type slot struct{ group, place string }

// twinsOutside maps each mount in scope to a mount out of scope that the kernel would unmount along with it.
// That happens when the first sits on a shared bind of a directory elsewhere, such as a pod's view of a host path.
func (t *Mounts) twinsOutside(s Scope) map[*mountinfo.Info]string {
	outside := map[slot]string{}
	for _, m := range t.all {
		if parent := t.byID[m.Parent]; parent != nil && !s.Covers(parent.Mountpoint) && !s.Covers(m.Mountpoint) {
			outside[slot{field(parent, "shared"), t.place(m)}] = m.Mountpoint
			outside[slot{field(parent, "master"), t.place(m)}] = m.Mountpoint
		}
	}
	twins := map[*mountinfo.Info]string{}
	for _, m := range t.all {
		if parent := t.byID[m.Parent]; parent != nil && s.Covers(parent.Mountpoint) && field(parent, "shared") != "" {
			twins[m] = outside[slot{field(parent, "shared"), t.place(m)}]
		}
	}
	return twins
}
