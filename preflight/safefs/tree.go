// Package safefs deletes, moves and unmounts below given directories, and never reaches outside them.
package safefs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// This file removes and moves files without following a symlink or entering another mount.
// It works on open directories, so a path that changes under it cannot lead it astray.

// These errors give the reason why a path is left alone.
var (
	ErrSymlink = errors.New("is a symlink")
	ErrMount   = errors.New("is a mount point")
)

// Dir is an open directory.
type Dir struct {
	fd   int
	path string
}

// OpenDir opens an absolute path, failing if any part of it is a symlink.
func OpenDir(path string) (*Dir, error) {
	path = filepath.Clean(path)
	// From Linux 5.6 the kernel does the whole walk in one call. The walk below also finds out which part is at fault.
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	if fd, err := unix.Openat2(unix.AT_FDCWD, path, &how); err == nil {
		return &Dir{fd: fd, path: path}, nil
	}
	dir, err := (&Dir{fd: unix.AT_FDCWD}).child("/")
	for name := range strings.SplitSeq(path, "/") {
		if err == nil && name != "" {
			parent := dir
			dir, err = parent.child(name)
			parent.Close()
		}
	}
	return dir, err
}

// child opens a subdirectory. It uses O_PATH, which asks nothing of the file system there, so a dead mount cannot block it.
func (d *Dir) child(name string) (*Dir, error) {
	fd, err := unix.Openat(d.fd, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOTDIR) && d.IsSymlink(name) {
		err = ErrSymlink
	}
	if err != nil {
		return nil, d.fail(name, err)
	}
	return &Dir{fd: fd, path: filepath.Join(d.path, name)}, nil
}

func (d *Dir) fail(name string, err error) error {
	if errors.Is(err, ErrSymlink) || errors.Is(err, ErrMount) {
		return fmt.Errorf("%s %w", filepath.Join(d.path, name), err)
	}
	return fmt.Errorf("%s: %w", filepath.Join(d.path, name), err)
}

// Close releases the directory.
func (d *Dir) Close() { _ = unix.Close(d.fd) }

// Entry returns a path to name that goes through this open directory, for calls that take no descriptor.
func (d *Dir) Entry(name string) string {
	return "/proc/self/fd/" + strconv.Itoa(d.fd) + "/" + name
}

// IsSymlink reports whether the entry is a symlink.
func (d *Dir) IsSymlink(name string) bool {
	_, err := unix.Readlinkat(d.fd, name, make([]byte, 1))
	return err == nil
}

// mountID returns the ID of the mount that the directory is on. A device number would not do, because
// a bind mount from the same disk has the same number.
func (d *Dir) mountID() (string, error) {
	info, err := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(d.fd))
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(info)) {
		if strings.HasPrefix(line, "mnt_id:") {
			return line, nil
		}
	}
	return "", errors.New("this kernel does not report mount ids, so deleting cannot be made safe")
}

// enter opens and lists a subdirectory. It returns ErrMount if that is not on the given mount.
func (d *Dir) enter(name, mount string) (*Dir, []fs.DirEntry, error) {
	child, err := d.child(name)
	if err != nil {
		return nil, nil, err
	}
	id, err := child.mountID()
	if err == nil && id != mount {
		err = d.fail(name, ErrMount)
	}
	var entries []fs.DirEntry
	if err == nil {
		entries, err = os.ReadDir(child.Entry("."))
	}
	if err != nil {
		child.Close()
		return nil, nil, err
	}
	return child, entries, nil
}

// Remove deletes an entry and all below it. It stops at the first mount point that it meets.
func (d *Dir) Remove(ctx context.Context, name string) error {
	mount, err := d.mountID()
	if err != nil {
		return err
	}
	return d.remove(ctx, name, mount)
}

// maxDepth is how many directories a removal holds open. It moves a deeper one up, and deletes it from there.
// So any depth takes the same memory and number of open files.
const maxDepth = 128

// removal is the deletion of one entry.
type removal struct {
	mount string
	// top is the entry itself, if it is a directory. lifted names the directories that were moved up into it.
	top    *Dir
	lifted []string
}

func (d *Dir) remove(ctx context.Context, name, mount string) error {
	return (&removal{mount: mount}).remove(ctx, d, name, 0)
}

func (r *removal) remove(ctx context.Context, d *Dir, name string, depth int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := unix.Unlinkat(d.fd, name, 0)
	switch {
	case errors.Is(err, unix.EISDIR) && depth == maxDepth:
		// rename(2) refuses a mount point with EBUSY, so this crosses no mount either.
		lifted := ".deep-" + rand.Text()
		r.lifted = append(r.lifted, lifted)
		err = unix.Renameat(d.fd, name, r.top.fd, lifted)
	case errors.Is(err, unix.EISDIR):
		if err := r.empty(ctx, d, name, depth); err != nil {
			return err
		}
		err = unix.Unlinkat(d.fd, name, unix.AT_REMOVEDIR)
	}
	switch {
	case err == nil, errors.Is(err, unix.ENOENT):
		return nil
	case errors.Is(err, unix.EBUSY):
		err = ErrMount
	}
	return d.fail(name, err)
}

func (r *removal) empty(ctx context.Context, d *Dir, name string, depth int) error {
	child, entries, err := d.enter(name, r.mount)
	if err != nil {
		return err
	}
	defer child.Close()
	if depth == 0 {
		r.top = child
	}
	for _, entry := range entries {
		// Most of a pod's directories are empty once their mounts have gone. rmdir(2) refuses a mount point too.
		if entry.IsDir() && unix.Unlinkat(child.fd, entry.Name(), unix.AT_REMOVEDIR) == nil {
			continue
		}
		if err := r.remove(ctx, child, entry.Name(), depth+1); err != nil {
			return err
		}
	}
	for depth == 0 && len(r.lifted) > 0 {
		next := r.lifted[0]
		r.lifted = r.lifted[1:]
		if err := r.remove(ctx, child, next, 1); err != nil {
			return err
		}
	}
	return nil
}
