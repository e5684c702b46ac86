package inventory

import (
	"os"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// identify asks only for cached attributes where the kernel can (Linux 4.11), so that a dead network mount does not block it.
func identify(name string) (fileID, error) {
	var cached unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, name, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &cached) == nil {
		return fileID{device: unix.Mkdev(cached.Dev_major, cached.Dev_minor), inode: cached.Ino}, nil
	}
	var info unix.Stat_t
	err := unix.Stat(name, &info)
	return fileID{device: info.Dev, inode: info.Ino}, err
}

func readMountTable(file string) (mountTable, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return mountinfo.GetMountsFromReader(f, nil)
}
