package safefs

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
)

const (
	// A busy mount is tried again a few times, because a container's last processes need a moment to end.
	busyTries = 5
	busyPause = 200 * time.Millisecond
)

// ClearMounts unmounts everything in scope. It goes on for as long as the number of mounts falls, and then names one that is left.
func ClearMounts(ctx context.Context, s Scope) error {
	fewest, stalls := -1, 0
	var last error
	var stuck []stuckError
	for {
		t, err := ReadMounts()
		if err != nil {
			return err
		}
		left := t.below(s)
		if len(left) == 0 {
			return nil
		}
		point, isStuck := errors.AsType[stuckError](last)
		if isStuck && !slices.Contains(stuck, point) {
			// The pass has ended there. The next leaves that mount alone, and goes on with the others.
			stuck = append(stuck, point)
		} else if fewest >= 0 && len(left) >= fewest {
			stalls++
			if stalls > busyTries || isStuck {
				return errors.Join(fmt.Errorf("%s is still mounted", left[0].Mountpoint), last)
			}
			if err := retry.Sleep(ctx, busyPause); err != nil {
				return err
			}
		} else {
			fewest = len(left)
		}
		last = t.pass(ctx, s, left, stuck)
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

// pass tries each mount once and returns the first failure. It ends at a mount that does not answer, and leaves those that
// are known to be stuck.
func (t *Mounts) pass(ctx context.Context, s Scope, left []*mountinfo.Info, stuck []stuckError) (err error) {
	// Make the shared mounts private first. Unmounting a child of a shared mount also unmounts that child
	// under every peer, and one of the peers may be the operator's original.
	changed := false
	for _, m := range slices.Backward(left) {
		if len(t.children[m.ID]) > 0 && field(m, "shared") != "" {
			// If this fails, the mount is still shared in the table that is read next, and twinsOutside catches it.
			_ = watched(ctx, func(c *caller) error { return c.at(m.Mountpoint, makePrivate) })
			changed = true
		}
	}
	if changed {
		if t, err = ReadMounts(); err != nil {
			return err
		}
		left = t.below(s)
	}
	return watched(ctx, func(c *caller) error {
		if len(stuck) == 0 {
			t.leavePeers(c, left)
		}
		return t.unmountEach(c, s, left, stuck)
	})
}

// leavePeers makes the binds of a shared disk private. Each is a peer of the disk's own mount, and the kernel visits every peer
// at each unmount on that disk, so the time would otherwise grow with the square of their number.
func (t *Mounts) leavePeers(c *caller, left []*mountinfo.Info) {
	for _, m := range left {
		parent, group := t.byID[m.Parent], field(m, "shared")
		if parent != nil && group != "" && group == field(parent, "shared") && !hostfs.IsRemoteFS(m.FSType) {
			// This is one call where makePrivate has three. It needs Linux 5.12, and a bind that stays shared only costs time.
			_ = c.at(m.Mountpoint, func(path string) error {
				return unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, &unix.MountAttr{Propagation: unix.MS_PRIVATE})
			})
		}
	}
}

func (t *Mounts) unmountEach(c *caller, s Scope, left []*mountinfo.Info, stuck []stuckError) (first error) {
	// When a mount must stay, leave every mount at or above its path too. umount(2) takes a path and
	// not a mount, so it could otherwise hit the wrong one.
	held := map[string]bool{}
	hold := func(point string, err error) {
		for ; s.Covers(point); point = filepath.Dir(point) {
			held[point] = true
		}
		if first == nil {
			first = err
		}
	}
	for _, point := range stuck {
		if t.Has(string(point)) {
			hold(string(point), point)
		}
	}
	twins := t.twinsOutside(s)
	for _, m := range left {
		if twin := twins[m]; twin != "" {
			hold(m.Mountpoint, fmt.Errorf("unmounting %s would also unmount %s", m.Mountpoint, twin))
		}
	}
	for _, m := range left {
		if held[m.Mountpoint] {
			continue
		}
		// EINVAL and ENOENT mean that the mount has gone along with a peer, or is hidden until a later pass.
		if err := unmount(c, m); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			hold(m.Mountpoint, fmt.Errorf("unmounting %s: %w", m.Mountpoint, err))
		}
	}
	return first
}

func makePrivate(path string) error {
	// mount(2) has no flag against following a symlink, but it can be given an open file.
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Mount("", fmt.Sprintf("/proc/self/fd/%d", fd), "", unix.MS_PRIVATE|unix.MS_REC, "")
}

// unmount removes one mount. It fails on a busy local mount, since whoever uses that may be writing. A network mount is
// only detached, which asks nothing of a server that may be dead, and lets pending writes finish.
func unmount(c *caller, m *mountinfo.Info) error {
	flags := unix.UMOUNT_NOFOLLOW
	if hostfs.IsRemoteFS(m.FSType) || m.FSType == "nsfs" {
		flags |= unix.MNT_DETACH
	}
	return c.at(m.Mountpoint, func(path string) error { return unix.Unmount(path, flags) })
}

// Unbind removes the self-binds at path, which can hide copies of the mounts below it.
func Unbind(ctx context.Context, path string) {
	for {
		t, err := ReadMounts()
		if err != nil || !t.IsSelfBind(path) {
			return
		}
		unbind := func(path string) error { return unix.Unmount(path, unix.UMOUNT_NOFOLLOW) }
		if watched(ctx, func(c *caller) error { return c.at(path, unbind) }) != nil {
			return
		}
	}
}
