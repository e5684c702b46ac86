package hostfs

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/nodegate/nodegate/internal/fault"
)

// This file finds network mounts whose server does not answer. A system call on such a mount can block for ever
// and cannot be interrupted, so the only defence is to make the call in a goroutine that can be abandoned.

// patience is how long a mount has to answer.
const patience = time.Second

var remoteType = regexp.MustCompile(`^(nfs4?|cifs|smb3|ceph|9p|lustre|glusterfs|fuse(\..*)?)$`)

// IsRemoteFS reports whether a file system of this type is served by another machine or by a process.
func IsRemoteFS(fsType string) bool { return remoteType.MatchString(fsType) }

// probe is one statfs call on a mount.
type probe struct {
	deadline time.Time
	answered chan struct{}
}

// pending maps a mount's id to its probe, for as long as that has not returned. A dead mount thus costs one thread
// and one wait, however often it is asked about.
var pending sync.Map

func ask(m *mountinfo.Info) *probe {
	p := &probe{deadline: time.Now().Add(patience), answered: make(chan struct{})}
	if earlier, loaded := pending.LoadOrStore(m.ID, p); loaded {
		return earlier.(*probe)
	}
	go func() {
		touch(m.Mountpoint)
		pending.Delete(m.ID)
		close(p.answered)
	}()
	return p
}

// DeadMountAbove returns the mount points that do not answer, among those on the way to any of the paths. It follows no symlink.
func DeadMountAbove(paths ...string) []string {
	return among(func(point string) bool {
		return slices.ContainsFunc(paths, func(path string) bool { return within(path, point) })
	})
}

// deadInSystem returns the mount points that do not answer, among those in the directories that nodegate reads.
// Pods' volumes are left out, because nodegate never enters them.
func deadInSystem() []string {
	dirs := []string{"/etc", "/usr", "/lib", "/opt", "/run", "/snap", "/var"}
	return among(func(point string) bool {
		isVolume := strings.Contains(point, "/kubelet/pods/") || strings.Contains(point, "/kubelet/plugins/")
		return !isVolume && slices.ContainsFunc(dirs, func(dir string) bool { return within(point, dir) })
	})
}

func within(path, dir string) bool {
	return dir == "/" || path == dir || strings.HasPrefix(path, dir+"/")
}

func among(wanted func(point string) bool) (dead []string) {
	// Without a mount table, no mount is known to be dead.
	mounts, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !(IsRemoteFS(m.FSType) || m.FSType == "autofs") || !wanted(m.Mountpoint), false
	})
	var probes []*probe
	for _, m := range mounts {
		probes = append(probes, ask(m))
	}
	for i, p := range probes {
		select {
		case <-p.answered:
		case <-time.After(max(time.Until(p.deadline), time.Millisecond)):
			dead = append(dead, mounts[i].Mountpoint)
		}
	}
	return dead
}

// deadMountFault is the error for a run whose time ran out while these mounts did not answer.
func deadMountFault(points []string) error {
	return fault.Timeout.New("mount-dead", "time ran out, and the mount at %s does not answer", strings.Join(points, ", ")).
		Fix("Bring its server back, or detach it with: umount -f -l " + points[0])
}

// BoundByMounts returns the result of read, unless ctx ends first. read is then abandoned, so it must change nothing.
// The error names a dead mount if there is one, and is the context's otherwise.
func BoundByMounts[T any](ctx context.Context, read func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := read()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
	}
	// A read that is only slow gets a moment more, so that its caller has an answer to report with.
	select {
	case r := <-done:
		return r.value, r.err
	case <-time.After(patience):
	}
	var none T
	if dead := deadInSystem(); len(dead) > 0 {
		return none, deadMountFault(dead)
	}
	return none, ctx.Err()
}
