package guest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cgroupRoot   = "/sys/fs/cgroup"
	cgroupPrefix = "nodegate-guest-"
)

// cgroups is a guest's own cgroup in every hierarchy. The guest sees each as its root, so what its systemd and its
// kubelet create stays apart from the machine's and from other guests'. Each directory is held open and locked while in use.
type cgroups []*os.File

// newCgroups creates them, and removes any that a killed process left behind.
func newCgroups() (c cgroups, err error) {
	parents, err := cgroupParents()
	if err != nil {
		return nil, err
	}
	name := cgroupPrefix + strings.ToLower(rand.Text()[:8])
	for _, parent := range parents {
		removeAbandoned(parent)
		dir, err := newCgroup(parent, name)
		if err != nil {
			return nil, errors.Join(err, c.remove())
		}
		c = append(c, dir)
	}
	return c, nil
}

// cgroupParents lists where a guest's cgroups go. On cgroup v1 that is below this process's own, so that its limits
// hold for the guest too. On v2 it is the root, because a cgroup with processes in it cannot pass controllers down.
func cgroupParents() (parents []string, err error) {
	if _, err := os.Stat(cgroupRoot + "/cgroup.controllers"); err == nil {
		return []string{cgroupRoot}, nil
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(own)) {
		// A line is "4:memory:/path", "9:name=systemd:/path" or, for the v2 hierarchy beside them, "0::/path".
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		hierarchy := strings.TrimPrefix(fields[1], "name=")
		if hierarchy == "" {
			hierarchy = "unified"
		}
		parent := filepath.Join(cgroupRoot, hierarchy, fields[2])
		if _, err := os.Stat(parent); err == nil {
			parents = append(parents, parent)
		}
	}
	return parents, err
}

func newCgroup(parent, name string) (*os.File, error) {
	path := filepath.Join(parent, name)
	if err := os.Mkdir(path, 0o755); err != nil {
		return nil, err
	}
	// A new v1 cpuset has no CPU and no memory, and accepts no process until it has both.
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		if value, err := os.ReadFile(filepath.Join(parent, file)); err == nil {
			if err := os.WriteFile(filepath.Join(path, file), value, 0); err != nil {
				return nil, errors.Join(err, os.Remove(path))
			}
		}
	}
	return lock(path)
}

func lock(path string) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// removeAbandoned removes the guest cgroups below parent that no process has locked. It spares young ones, whose
// creator may be about to lock them.
func removeAbandoned(parent string) {
	paths, _ := filepath.Glob(filepath.Join(parent, cgroupPrefix+"*"))
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if dir, err := lock(path); err == nil {
			// Whatever stays is tried again by the next guest.
			_ = cgroups{dir}.remove()
		}
	}
}

func (c cgroups) paths() (paths []string) {
	for _, dir := range c {
		paths = append(paths, dir.Name())
	}
	return paths
}

func (c cgroups) remove() (err error) {
	for _, dir := range c {
		err = errors.Join(err, RemoveCgroup(dir.Name()), dir.Close())
	}
	return err
}

// RemoveCgroup removes a cgroup and all below it. It allows a few seconds for processes that were killed to be gone.
func RemoveCgroup(root string) error {
	var dirs []string
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	deadline := time.Now().Add(5 * time.Second)
	for _, dir := range slices.Backward(dirs) {
		err := unix.Rmdir(dir)
		for ; errors.Is(err, unix.EBUSY) && time.Now().Before(deadline); err = unix.Rmdir(dir) {
			time.Sleep(20 * time.Millisecond)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("removing the cgroup %s: %w", dir, err)
		}
	}
	return nil
}
