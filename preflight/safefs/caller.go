package safefs

import (
	"context"
	"path/filepath"
	"sync/atomic"
	"time"
)

// This file makes system calls on mount points, any of which can hang for ever on a file system that does not answer.

// callTimeout is how long one call may take.
const callTimeout = 10 * time.Second

// stuckError is the error for a mount point on which a call has hung.
type stuckError string

func (point stuckError) Error() string {
	return "unmounting " + string(point) + ": the file system does not answer"
}

// caller makes one call after another, for watched.
type caller struct {
	// abandoned is done once nobody waits for the calls any more.
	abandoned <-chan struct{}
	// watchdog fires if no call starts for callTimeout, and point is the mount point of the last one.
	watchdog *time.Timer
	point    atomic.Pointer[string]
	// dir is the directory of the last call, which is often that of the next too.
	dir *Dir
}

// watched runs calls in a goroutine, and returns their error. If one call hangs, watched returns a stuckError and abandons the
// goroutine, since the call cannot be interrupted. That goroutine then makes no further call.
func watched(ctx context.Context, calls func(*caller) error) error {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	c, done := &caller{abandoned: ctx.Done(), watchdog: time.NewTimer(callTimeout)}, make(chan error, 1)
	c.point.Store(new(string))
	go func() {
		err := calls(c)
		// An open directory would keep the mount that it is on busy.
		c.closeDir()
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-c.watchdog.C:
		return stuckError(*c.point.Load())
	case <-ctx.Done():
		return ctx.Err()
	}
}

// at makes a call on a mount point, which it reaches without following any symlink.
func (c *caller) at(point string, call func(path string) error) (err error) {
	select {
	case <-c.abandoned:
		return context.Canceled
	default:
	}
	c.point.Store(&point)
	c.watchdog.Reset(callTimeout)
	if parent := filepath.Dir(point); c.dir == nil || c.dir.path != parent {
		c.closeDir()
		if c.dir, err = OpenDir(parent); err != nil {
			return err
		}
	}
	return call(c.dir.Entry(filepath.Base(point)))
}

func (c *caller) closeDir() {
	if c.dir != nil {
		c.dir.Close()
		c.dir = nil
	}
}
