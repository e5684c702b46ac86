package preflight

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/hostfs"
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

// levelTwo lists the flags that make a CPU x86-64-v2.
var levelTwo = []string{"cx16", "lahf_lm", "popcnt", "pni", "ssse3", "sse4_1", "sse4_2"}

func checkCPULevel(_ context.Context, s *Subject) Result {
	if runtime.GOARCH != "amd64" {
		return skipped("the CPU is not an x86")
	}
	for line := range strings.Lines(s.Root.Text("/proc/cpuinfo")) {
		flags := strings.Fields(line)
		if len(flags) == 0 || flags[0] != "flags" {
			continue
		}
		if lacking := slices.DeleteFunc(slices.Clone(levelTwo), func(flag string) bool { return slices.Contains(flags, flag) }); len(lacking) > 0 {
			return judgeOldCPU(s, strings.Join(lacking, ", "))
		}
		return passed("the CPU is x86-64-v2 or later")
	}
	return unreadable("/proc/cpuinfo")
}

// judgeOldCPU judges a CPU below x86-64-v2. Calico is built for that level from 3.31 (projectcalico/calico, lib.Makefile),
// which RKE2 has from 1.32.11, 1.33.7 and 1.34.3 (rancher/rke2, scripts/build-images). Canal's image is Rancher's own build,
// whose needs follow a base image that no release pins.
func judgeOldCPU(s *Subject, lacking string) Result {
	const remedy = "Give the virtual machine the host's CPU model, or x86-64-v2."
	observed := "the CPU is below x86-64-v2, for it lacks " + lacking
	since := func(minor, patch int) bool {
		return compareVersions(s.version(), 1, minor) == 0 && compareVersions(s.version(), 1, minor, patch) >= 0
	}
	hasNewCalico := since(32, 11) || since(33, 7) || compareVersions(s.version(), 1, 34, 3) >= 0
	if s.distribution() == rke2 && s.network().Plugin == "calico" && hasNewCalico {
		return failed(observed+", and the Calico of RKE2 "+s.version()+" cannot run on it", remedy)
	}
	return warned(observed+", and Calico 3.31 and later, like many other images, cannot run on it", remedy)
}

// meminfo returns a line of /proc/meminfo in bytes.
func meminfo(root hostfs.Root, key string) (float64, bool) {
	for line := range strings.Lines(root.Text("/proc/meminfo")) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == key+":" {
			kib, err := strconv.ParseFloat(fields[1], 64)
			return kib * units.KiB, err == nil
		}
	}
	return 0, false
}

func checkMemory(_ context.Context, s *Subject) Result {
	total, ok := meminfo(s.Root, "MemTotal")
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
	total, ok := meminfo(s.Root, "SwapTotal")
	switch {
	case !ok:
		return unreadable("/proc/meminfo")
	case total > 0 && s.Plan != nil && s.config().KubeletArgs["fail-swap-on"] == "true":
		return failed(units.BytesSize(total)+" of swap is on, and the cluster sets fail-swap-on, so the kubelet exits", "Turn it off with swapoff -a, and in /etc/fstab.")
	case total > 0:
		return warned(units.BytesSize(total)+" of swap is on", "Rancher's kubelets allow it, but memory limits are then inexact. Turn it off with swapoff -a, and in /etc/fstab.")
	}
	return passed("swap is off")
}

const syncRemedy = "Synchronize the clock, with chrony or systemd-timesyncd."

func checkClock(_ context.Context, s *Subject) Result {
	if s.Server == "" && !s.SkewKnown {
		return skipped("no server is given")
	}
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
