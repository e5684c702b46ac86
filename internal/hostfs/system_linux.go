package hostfs

import (
	"errors"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// FreeSpace returns the statistics of the file system that holds path, or that would hold it once it is made.
func (r Root) FreeSpace(path string) (*unix.Statfs_t, error) {
	full, err := r.Path(path)
	if err != nil {
		return nil, err
	}
	var stat unix.Statfs_t
	for err = unix.Statfs(full, &stat); errors.Is(err, unix.ENOENT) && full != "/"; err = unix.Statfs(full, &stat) {
		full = filepath.Dir(full)
	}
	return &stat, err
}

// touch returns once the file system at a mount point has answered. Statfs always asks its server, where Stat may use a cache.
func touch(point string) { _ = unix.Statfs(point, new(unix.Statfs_t)) }

// openPlainly has the kernel walk to a path without following any symlink, in one call. The error is ELOOP if it meets one.
func openPlainly(path string) error {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return err
	}
	return unix.Close(fd)
}
