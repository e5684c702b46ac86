package preflight

import (
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/preflight/trial"
)

func checkDisk(ctx context.Context, s *Subject) Result {
	dirs := []string{kubeletDir, s.dataDir()}
	if s.RKE1 && s.Docker != nil {
		if e, err := s.engine.ask(ctx, s.Docker); err == nil && e.info.DockerRootDir != "" {
			dirs = []string{kubeletDir, e.info.DockerRootDir, docker.ImageDir(s.Root, e.info)}
		}
	}
	const remedy = "Free space or grow the disk. The kubelet admits no pod to a disk that is nearly full."
	var worst Result
	for _, dir := range dirs {
		stat, err := s.Root.FreeSpace(dir)
		if err != nil || stat.Blocks == 0 {
			return unreadable("the free space of " + dir)
		}
		free, share := float64(stat.Bavail)*float64(stat.Bsize), float64(stat.Bavail)/float64(stat.Blocks)
		observed := fmt.Sprintf("%s has %s free (%.0f%%)", dir, units.BytesSize(free), 100*share)
		switch {
		case free < 500*units.MiB, share < evictionShare(s):
			return failed(observed, remedy)
		// A file system that makes inodes as it needs them, such as Btrfs, reports none.
		case stat.Files > 0 && stat.Ffree < leastInodes:
			return failed(fmt.Sprintf("%s has only %d free inodes", dir, stat.Ffree), "Delete files there, or grow the disk.")
		case free < 5*units.GiB || share < 0.15:
			worst = warned(observed, remedy)
		case worst.Status != Warn:
			worst = passed("%s", observed)
		}
	}
	if s.Occupied {
		return worst
	}
	installed := programFolders(s)
	if s.mayBe(rke2) && s.Env["TMPDIR"] == "" {
		installed = append(installed, folder{"/tmp", "RKE2's tarball", s.distribution() == rke2})
	}
	return worstOf(installed, worst, func(f folder) Result {
		stat, err := s.Root.FreeSpace(f.dir)
		// The installers run as root, which may use the reserved blocks.
		if err != nil || stat.Blocks == 0 || stat.Flags&unix.ST_RDONLY != 0 || int64(stat.Bfree)*stat.Bsize >= leastForProgram {
			return Result{}
		}
		free := units.BytesSize(float64(stat.Bfree) * float64(stat.Bsize))
		return failedIf(f.sure, f.dir+" has "+free+" free, which is too little for "+f.holds, "Free space there.")
	})
}

// These are less than any release needs: to unpack its images, and for one of its programs or its tarball.
const (
	leastInodes     = 1000
	leastForProgram = 20 * units.MiB
)

// evictionShare returns the share of a disk below which the kubelet is sure to evict pods and admit none, or 0 while that
// is not known. RKE2 and K3s set 5% (k3s-io/k3s, pkg/daemons/agent), unless the cluster or the host sets its own.
func evictionShare(s *Subject) float64 {
	args := s.config().KubeletArgs
	if s.Plan == nil || !s.Root.Live() || args["eviction-hard"]+args["config"]+args["config-dir"] != "" ||
		len(s.Root.Match(s.dataDir()+"/agent/etc/kubelet.conf.d/*.conf")) > 0 {
		return 0
	}
	return 0.05
}

// etcd advises that 99% of the syncs of its log take under 10 ms. The check imitates that log, with writes of its usual size.
const (
	etcdSyncLimit = 10 * time.Millisecond
	etcdWriteSize = 2300
	syncSamples   = 300
	syncBudget    = 500 * time.Millisecond
)

func checkEtcdDisk(_ context.Context, s *Subject) Result {
	dir := "/var/lib/etcd"
	if !s.RKE1 {
		dir = path.Join(s.dataDir(), "server/db")
	}
	switch {
	case !s.Root.Live():
		return unproven(notLive)
	case s.Occupied:
		return skipped("a running etcd would be slowed by the measurement")
	}
	dir = trial.Nearest(dir)
	times, err := timeSyncs(dir)
	if err != nil {
		return unproven(err.Error())
	}
	return judgeSyncs(dir, times)
}

// timeSyncs appends to a file that has no name, so that nothing is left even if nodegate is killed.
func timeSyncs(dir string) (times []time.Duration, err error) {
	file, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	record := make([]byte, etcdWriteSize)
	for end := time.Now().Add(syncBudget); len(times) < syncSamples && time.Now().Before(end); {
		if _, err := file.Write(record); err != nil {
			return nil, err
		}
		started := time.Now()
		if err := unix.Fdatasync(int(file.Fd())); err != nil {
			return nil, err
		}
		times = append(times, time.Since(started))
	}
	return times, nil
}

func judgeSyncs(dir string, times []time.Duration) Result {
	slices.Sort(times)
	p99 := times[(len(times)*99+99)/100-1]
	observed := fmt.Sprintf("fdatasync in %s takes %s at the 99th percentile of %d", dir, p99.Round(10*time.Microsecond), len(times))
	if p99 > etcdSyncLimit {
		return warned(observed+", and etcd wants under 10ms", "Give etcd a faster disk, or one of its own. On a slow one it keeps losing its leader.")
	}
	return passed("%s", observed)
}
