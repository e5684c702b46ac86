package preflight

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/engine"
)

func checkCPU(_ context.Context, s *Subject) Result {
	observed := fmt.Sprintf("%d CPUs", runtime.NumCPU())
	switch {
	case !s.Root.Live():
		return unproven(notLive)
	case runtime.NumCPU() < 2 && s.isServer():
		return warned(observed, "Give etcd and control-plane nodes at least 2.")
	}
	return passed("%s", observed)
}

// meminfo returns a line of /proc/meminfo in bytes.
func (s *Subject) meminfo(key string) (float64, bool) {
	for line := range strings.Lines(s.Root.Text("/proc/meminfo")) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == key+":" {
			kib, err := strconv.ParseFloat(fields[1], 64)
			return kib * units.KiB, err == nil
		}
	}
	return 0, false
}

func checkMemory(_ context.Context, s *Subject) Result {
	total, ok := s.meminfo("MemTotal")
	if !ok {
		return unreadable("/proc/meminfo")
	}
	wanted := float64(units.GiB)
	if s.isServer() {
		wanted *= 2
	}
	// The kernel keeps some of the nominal size.
	if total < 0.85*wanted {
		return warned(units.BytesSize(total)+" of memory", "Give a node with these roles at least "+units.BytesSize(wanted)+".")
	}
	return passed("%s of memory", units.BytesSize(total))
}

func checkSwap(_ context.Context, s *Subject) Result {
	total, ok := s.meminfo("SwapTotal")
	switch {
	case !ok:
		return unreadable("/proc/meminfo")
	case total > 0:
		return warned(units.BytesSize(total)+" of swap is on", "Rancher's kubelets allow it, but memory limits are then inexact. Turn it off with swapoff -a, and in /etc/fstab.")
	}
	return passed("swap is off")
}

func checkWritable(_ context.Context, s *Subject) Result {
	for _, dir := range []string{"/etc", "/var/lib/kubelet", "/var/lib/rancher"} {
		stat, err := s.Root.FreeSpace(dir)
		if err != nil {
			return unproven(err.Error())
		}
		if stat.Flags&unix.ST_RDONLY != 0 {
			return failed(dir+" is on a read-only file system", "Mount it for writing. A disk error can cause this; see dmesg.")
		}
	}
	return passed("/etc and /var/lib can be written")
}

func checkDisk(ctx context.Context, s *Subject) Result {
	dirs := []string{"/var/lib/kubelet", "/var/lib/rancher"}
	if s.RKE1 && s.Docker != nil {
		if info, err := engine.ReadInfo(ctx, s.Docker); err == nil && info.DockerRootDir != "" {
			dirs[1] = info.DockerRootDir
		}
	}
	const remedy = "Free space or grow the disk. The kubelet evicts pods below 15%."
	var worst Result
	for _, dir := range dirs {
		stat, err := s.Root.FreeSpace(dir)
		if err != nil || stat.Blocks == 0 {
			return unreadable("the free space of " + dir)
		}
		free, share := float64(stat.Bavail)*float64(stat.Bsize), float64(stat.Bavail)/float64(stat.Blocks)
		observed := fmt.Sprintf("%s has %s free (%.0f%%)", dir, units.BytesSize(free), 100*share)
		switch {
		case free < 500*units.MiB:
			return failed(observed, remedy)
		case free < 5*units.GiB || share < 0.15:
			worst = warned(observed, remedy)
		case worst.Status != Warn:
			worst = passed("%s", observed)
		}
	}
	return worst
}

const syncRemedy = "Synchronize the clock, with chrony or systemd-timesyncd."

func checkClock(_ context.Context, s *Subject) Result {
	if !s.SkewKnown {
		return unproven("there is no server's time to compare with")
	}
	observed := fmt.Sprintf("the clock differs from the server's by %s", s.Skew.Abs())
	switch {
	case s.Skew.Abs() > 5*time.Minute:
		return failed(observed+", so the cluster's new certificates may not be valid here", syncRemedy)
	case s.Skew.Abs() > 30*time.Second:
		return warned(observed, syncRemedy)
	}
	return passed("%s", observed)
}

func checkTimeSync(_ context.Context, s *Subject) Result {
	if !s.Root.Live() {
		return unproven(notLive)
	}
	state, err := unix.Adjtimex(&unix.Timex{})
	switch {
	case err != nil:
		return unproven(err.Error())
	case state == unix.TIME_ERROR:
		return warned("the clock is not synchronized", syncRemedy)
	}
	return passed("the clock is synchronized")
}
