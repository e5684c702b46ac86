package state

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
)

// Lock is the right to change the host. It is a lock on the directory itself,
// which takes no write, and which the kernel drops when the process dies.
type Lock struct {
	dir *os.File
	// hasSpare is set once this run has written the spare state.
	hasSpare bool
}

// Acquire refuses if another run has the lock.
func Acquire(ctx context.Context, root hostfs.Root) (*Lock, error) {
	path, err := root.Path(Dir)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.MkdirAll(path, 0o700)); err != nil {
		return nil, accessError(err)
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, accessError(err)
	}
	// Try for a moment, since Running holds the lock for an instant when another process reads the status.
	err = retry.Policy{First: 5 * time.Millisecond, Max: 100 * time.Millisecond, Within: 500 * time.Millisecond}.Do(ctx, func() error {
		return lockAlone(dir)
	})
	if err != nil {
		_ = dir.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fault.Refused.New("another-run", "another nodegate is running on this host").
				Fix("Follow it with \"nodegate status\". If it is the unit's join, \"systemctl stop nodegate\" ends it safely.")
		}
		return nil, err
	}
	return &Lock{dir: dir}, nil
}

// Release gives up the lock.
func (l *Lock) Release() { _ = l.dir.Close() }

// Running reports whether a run has the lock.
func Running(root hostfs.Root) bool {
	path, err := root.Path(Dir)
	if err != nil {
		return false
	}
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	return errors.Is(lockShared(dir), syscall.EWOULDBLOCK)
}
