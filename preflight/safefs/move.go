package safefs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/preflight/inventory"
)

// Move moves an entry to dest. A whole copy exists at every moment, and running it again after a crash finishes it.
//
// Across file systems the entry is first renamed with a suffix, then copied, then removed. So an entry
// with the suffix is a move that was cut off, and if dest exists as well, its copy is complete.
func (d *Dir) Move(ctx context.Context, name, dest string) error {
	if err := os.MkdirAll(filepath.Dir(dest), 0o700); err != nil {
		return err
	}
	moving := name + inventory.MovingSuffix
	if exists(d.Entry(moving)) {
		if err := d.finishMove(ctx, moving, dest); err != nil {
			return err
		}
	}
	if !exists(d.Entry(name)) {
		return nil
	}
	if exists(dest) {
		if err := os.Rename(dest, dest+".earlier-"+strconv.FormatInt(time.Now().UnixNano(), 10)); err != nil {
			return err
		}
	}
	err := unix.Renameat(d.fd, name, unix.AT_FDCWD, dest)
	if errors.Is(err, unix.EXDEV) {
		if err = unix.Renameat(d.fd, name, d.fd, moving); err == nil {
			if err = d.finishMove(ctx, moving, dest); err != nil && !exists(dest) {
				// The copy failed, perhaps on a full disk, so give the entry its own name back.
				err = errors.Join(err, unix.Renameat(d.fd, moving, d.fd, name))
			}
			return err
		}
	}
	if errors.Is(err, unix.EBUSY) {
		err = ErrMount
	}
	if err != nil {
		return d.fail(name, err)
	}
	return syncPath(filepath.Dir(dest))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// finishMove copies a renamed entry to dest, unless that was already done, and then removes the entry.
func (d *Dir) finishMove(ctx context.Context, moving, dest string) error {
	mount, err := d.mountID()
	if err != nil {
		return err
	}
	if !exists(dest) {
		partial := dest + ".partial"
		if err := os.RemoveAll(partial); err != nil {
			return err
		}
		if err := d.copy(ctx, moving, partial, mount); err != nil {
			return errors.Join(fmt.Errorf("copying into the quarantine: %w", err), os.RemoveAll(partial))
		}
		if err := os.Rename(partial, dest); err != nil {
			return err
		}
	}
	// The copy must be on disk, under its name, before the original goes.
	for dir := filepath.Dir(dest); dir != "/"; dir = filepath.Dir(dir) {
		if err := syncPath(dir); err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
	return d.remove(ctx, moving, mount)
}

func (d *Dir) copy(ctx context.Context, name, dest, mount string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	info, err := os.Lstat(d.Entry(name))
	if err != nil {
		return d.fail(name, err)
	}
	switch info.Mode().Type() {
	case fs.ModeSocket:
		// Skip a socket. Its file holds no data, and its owner makes a new one.
		return nil
	case fs.ModeSymlink:
		var target string
		if target, err = os.Readlink(d.Entry(name)); err == nil {
			err = os.Symlink(target, dest)
		}
	case fs.ModeDir:
		err = d.copyDir(ctx, name, dest, mount)
	case 0:
		err = d.copyFile(name, dest)
	default:
		err = d.fail(name, errors.New("a special file cannot be copied"))
	}
	if err != nil {
		return err
	}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		if err := os.Lchown(dest, int(owner.Uid), int(owner.Gid)); err != nil {
			return err
		}
	}
	if info.Mode().Type() == fs.ModeSymlink {
		return nil
	}
	return errors.Join(syncPath(dest), os.Chmod(dest, info.Mode()), os.Chtimes(dest, time.Time{}, info.ModTime()))
}

func (d *Dir) copyDir(ctx context.Context, name, dest, mount string) error {
	child, entries, err := d.enter(name, mount)
	if err != nil {
		return err
	}
	defer child.Close()
	if err := os.Mkdir(dest, 0o700); err != nil {
		return err
	}
	for _, entry := range entries {
		if err := child.copy(ctx, entry.Name(), filepath.Join(dest, entry.Name()), mount); err != nil {
			return err
		}
	}
	return nil
}

func (d *Dir) copyFile(name, dest string) error {
	in, err := os.OpenFile(d.Entry(name), os.O_RDONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return d.fail(name, err)
	}
	defer in.Close()
	out, err := os.OpenFile(dest, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}
