package preflight

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/inventory"
)

const kubeletDir = "/var/lib/kubelet"

// agentDir is where Rancher's system agent unpacks the installer and runs it.
func (s *Subject) agentDir() string {
	return cmp.Or(s.Env["CATTLE_AGENT_VAR_DIR"], inventory.AgentVarDir)
}

// mountedWith reports whether a folder is, or would be, on a file system that is mounted with a flag such as unix.ST_RDONLY.
func mountedWith(root hostfs.Root, dir string, flag int64) bool {
	stat, err := root.FreeSpace(dir)
	return err == nil && stat.Flags&flag != 0
}

func checkWritable(_ context.Context, s *Subject) Result {
	dirs := []string{"/etc", kubeletDir, s.dataDir()}
	if !s.RKE1 {
		dirs = append(dirs, s.agentDir())
	}
	// RKE1 is left out, because its network plugins use another folder on the systems whose /opt is read-only.
	if s.distribution() == rke2 {
		dirs = append(dirs, cniDir)
	}
	for _, dir := range dirs {
		if mountedWith(s.Root, dir, unix.ST_RDONLY) {
			return failed(dir+" is on a read-only file system", "Mount it for writing. A disk error can cause this; see dmesg.")
		}
	}
	// RKE2 and the system agent move to /opt in this case. K3s does so only if the cluster's agent variables say where to.
	movesK3s := s.Env["INSTALL_K3S_BIN_DIR"] != "" || s.Plan != nil && s.Plan.Env["INSTALL_K3S_BIN_DIR"] != ""
	if s.mayBe(k3s) && !movesK3s && mountedWith(s.Root, "/usr/local/bin", unix.ST_RDONLY) {
		return failedIf(s.distribution() == k3s, "/usr/local/bin is read-only, and K3s would be installed there",
			"Mount it for writing. An RKE2 cluster does not need that.")
	}
	return passed("/etc and the data directories can be written")
}

func checkDisk(ctx context.Context, s *Subject) Result {
	dirs := []string{kubeletDir, s.dataDir()}
	if s.RKE1 && s.Docker != nil {
		if info, err := s.Docker.Info(ctx); err == nil && info.DockerRootDir != "" {
			dirs[1] = info.DockerRootDir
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
		case free < 5*units.GiB || share < 0.15:
			worst = warned(observed, remedy)
		case worst.Status != Warn:
			worst = passed("%s", observed)
		}
	}
	return worst
}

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

// cniDir is where the network plugins of RKE1 and RKE2 put their programs. K3s has them in its data directory.
const cniDir = "/opt/cni/bin"

func checkNoexec(_ context.Context, s *Subject) Result {
	type place struct {
		dir, programs string
		sure          bool
	}
	var places []place
	if !s.RKE1 {
		// Until the plan is here, the cluster may still name other directories. The agent's own comes from the join command.
		places = append(places, place{s.agentDir(), "the installer", true}, place{s.dataDir(), "containerd and the kubelet", s.Plan != nil})
	}
	if s.distribution() != k3s {
		places = append(places, place{cniDir, "the network plugin", s.RKE1 || s.distribution() == rke2})
	}
	places = append(places, place{kubeletDir, "volume plugins, and programs in a pod's emptyDir", false})
	result := passed("programs may run in the data directories")
	for _, p := range places {
		if mountedWith(s.Root, p.dir, unix.ST_NOEXEC) && (p.sure || result.Status == Pass) {
			result = failedIf(p.sure, p.dir+" is on a file system that is mounted with noexec, so "+p.programs+" cannot run",
				"Give that folder a mount of its own without noexec.")
		}
		if result.Status == Fail {
			break
		}
	}
	return result
}

// noUpperLayer names the file systems that cannot hold the writable layer of an overlay, by their statfs type.
var noUpperLayer = map[int64]string{
	unix.OVERLAYFS_SUPER_MAGIC: "an overlay", unix.NFS_SUPER_MAGIC: "NFS", unix.CIFS_SUPER_MAGIC: "SMB", unix.SMB2_SUPER_MAGIC: "SMB",
	unix.ECRYPTFS_SUPER_MAGIC: "eCryptfs", unix.V9FS_MAGIC: "9p",
}

const zfsMagic = 0x2fc12fc1

func checkSnapshotter(_ context.Context, s *Subject) Result {
	const remedy = "Put that folder on ext4 or XFS, or set snapshotter to native in the cluster's config."
	dir := path.Join(s.dataDir(), "agent/containerd")
	zfs := s.Root.Text("/sys/module/zfs/version")
	stat, err := s.Root.FreeSpace(dir)
	switch {
	case !s.Root.Live():
		return unproven(notLive)
	case s.config().OwnSnapshotter:
		return passed("containerd is set not to use overlayfs")
	case err != nil:
		return unproven(err.Error())
	case noUpperLayer[stat.Type] != "":
		return failedIf(s.Plan != nil, dir+" is on "+noUpperLayer[stat.Type]+", where containerd's overlayfs snapshotter cannot work", remedy)
	case stat.Type == zfsMagic && compareVersions(zfs, 2, 2) < 0:
		return failedIf(s.Plan != nil && zfs != "", dir+" is on ZFS, where containerd's overlayfs snapshotter takes release 2.2 or later", remedy)
	}
	return passed("%s can hold overlays", dir)
}

// etcd advises that 99% of the syncs of its log take under 10 ms. The check imitates that log, with writes of its usual size.
const (
	etcdSyncLimit = 10 * time.Millisecond
	etcdWriteSize = 2300
	syncSamples   = 300
	syncBudget    = 1500 * time.Millisecond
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
	for !s.Root.Exists(dir) {
		dir = path.Dir(dir)
	}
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
