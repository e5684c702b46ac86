package cleanup

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/test/kit"
)

// deadMount mounts a FUSE file system that nobody serves. It blocks every access, as a dead NFS server does.
func (s site) deadMount(t *testing.T, target string) {
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		kit.Missing(t, "/dev/fuse")
	}
	t.Cleanup(func() { _ = device.Close() })
	s.mount("dead", target, "fuse.dead", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", device.Fd()))
}

func TestDeadShareThatIsNotTheClustersDoesNotHoldItUp(t *testing.T) {
	s := newSite(t)
	s.write(podFile)
	s.deadMount(t, "/mnt")
	kit.Must(t, s.clean())
	s.lacks("/var/lib/kubelet/pods")
}

func TestDeadMountOnTheClustersDataEndsWithTheDeadline(t *testing.T) {
	kit.NeedSandbox(t)
	// The site is below /run, so that the mount counts as one in the system's own directories.
	dir, err := os.MkdirTemp("/run", "site")
	kit.Must(t, err)
	s, remove := mountSite(t, dir)
	t.Cleanup(remove)
	s.deadMount(t, "/var/lib/rancher")
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	host, err := inventory.Take(ctx, s.root, nil, inventory.Hints{})
	if host != nil || fault.ReasonOf(err) != "mount-dead" {
		t.Fatalf("want no inventory and mount-dead, got %v", err)
	}
	kit.Contains(t, err.Error(), s.at("/var/lib/rancher"))
}

func TestAnyDepthIsDeletedWithFewOpenFiles(t *testing.T) {
	s := newSite(t)
	s.write(podFile)
	fd, err := unix.Open(s.at("/var/lib/kubelet/pods/1"), unix.O_DIRECTORY, 0)
	kit.Must(t, err)
	for range 5000 {
		kit.Must(t, unix.Mkdirat(fd, "node_modules", 0o755))
		next, err := unix.Openat(fd, "node_modules", unix.O_DIRECTORY, 0)
		kit.Must(t, err)
		kit.Must(t, unix.Close(fd))
		fd = next
	}
	kit.Must(t, unix.Close(fd))
	var limit unix.Rlimit
	kit.Must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	kit.Must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 512, Max: limit.Max}))
	defer func() { kit.Must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()
	kit.Must(t, s.clean())
	s.lacks("/var/lib/kubelet/pods")
}

func TestRemedyNamesTheCause(t *testing.T) {
	for errno, want := range map[unix.Errno]string{unix.EPERM: "chattr", unix.ENOSPC: "Free some space", unix.EROFS: "writable"} {
		kit.Contains(t, fileRemedy(fmt.Errorf("a file: %w", errno), "/quarantine"), want)
	}
}
