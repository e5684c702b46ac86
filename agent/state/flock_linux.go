package state

import (
	"os"

	"golang.org/x/sys/unix"
)

// lockAlone and lockShared return EWOULDBLOCK at once if another process is in the way.
func lockAlone(dir *os.File) error  { return unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) }
func lockShared(dir *os.File) error { return unix.Flock(int(dir.Fd()), unix.LOCK_SH|unix.LOCK_NB) }
