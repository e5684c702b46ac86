package preflight

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// This file checks the files that the kubelet reads as it starts.

func inUserNamespace(root hostfs.Root) bool {
	ids := strings.Fields(root.Text("/proc/self/uid_map"))
	return len(ids) > 0 && !slices.Equal(ids, []string{"0", "0", "4294967295"})
}

// seesAsKubelet reports whether what stops this process is sure to stop the kubelet. In a user namespace the kubelet can be
// told to do without, and K3s does that by itself. If the first process is not systemd, nodegate runs in a container of its own.
func seesAsKubelet(root hostfs.Root) bool {
	return !inUserNamespace(root) && root.Text("/proc/1/comm") == "systemd"
}

// checkKernelLog opens the device from which the kubelet learns of kills for lack of memory (kubernetes/kubernetes, pkg/kubelet/oom).
func checkKernelLog(_ context.Context, s *Subject) Result {
	if !mayTry(s.Root) {
		return skipped("it takes root on a running system")
	}
	// A container may have a link to its console there, which must not become this process's terminal.
	device, err := os.OpenFile("/dev/kmsg", os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return failedIf(errors.Is(err, fs.ErrNotExist) && seesAsKubelet(s.Root), "the kubelet exits without the kernel's log: "+err.Error(),
			"Pass /dev/kmsg into this container, or link it to /dev/console at each boot.")
	}
	_ = device.Close()
	return passed("/dev/kmsg can be opened")
}

func checkMountTable(_ context.Context, s *Subject) Result {
	// The kubelet splits each line at its spaces, and exits unless it gets six fields (k8s.io/mount-utils, parseProcMounts).
	var rootType string
	for line := range strings.Lines(s.Root.Text("/proc/mounts")) {
		if fields := strings.Fields(line); len(fields) == 6 && fields[1] == "/" {
			rootType = fields[2]
		} else if len(fields) > 6 {
			return failed("the mount at "+fields[1]+" has a space in its options, so the kubelet cannot read /proc/mounts and exits",
				"Unmount it, or mount it without that space.")
		}
	}
	// pivot_root(2) refuses to leave the kernel's initial file system. A template of containerd's config can do without that call.
	if rootType == "rootfs" {
		return warned("the system runs from its initramfs, where runc cannot pivot_root into a container", "Boot into a tmpfs or a disk with switch_root.")
	}
	// The pods of these plugins mount /sys/fs/bpf for the host, which containerd allows only below a shared mount.
	if plugin := s.network().Plugin; s.Root.Live() && s.Root.Text("/proc/1/comm") == "systemd" && (plugin == "calico" || plugin == "cilium") {
		mounts, _ := mountinfo.GetMounts(mountinfo.SingleEntryFilter("/sys"))
		if len(mounts) > 0 && !strings.Contains(mounts[0].Optional, "shared:") {
			return warned("/sys is not a shared mount, so the pod of "+plugin+" may not start", "Run at each boot: mount --make-rshared /")
		}
	}
	return passed("the kubelet can read the table of mounts")
}

// checkLocalhost looks for the name by which the kubelet probes the control plane and Calico. Those programs are written in
// Go, and ask a name server if the file lacks it, whatever the C library would answer.
func checkLocalhost(_ context.Context, s *Subject) Result {
	if !s.Root.Live() {
		return unproven(notLive)
	}
	const remedy = "Put the line \"127.0.0.1 localhost\" in /etc/hosts, and give that name no other address than ::1."
	var found bool
	for line := range strings.Lines(strings.ToLower(s.Root.Text("/etc/hosts"))) {
		line, _, _ = strings.Cut(line, "#")
		if fields := strings.Fields(line); slices.Contains(fields, "localhost") {
			addr, err := netip.ParseAddr(fields[0])
			if err == nil && !addr.IsLoopback() {
				return warned("/etc/hosts gives localhost the address "+fields[0]+", where the node's health probes find nothing", remedy)
			}
			found = found || err == nil
		}
	}
	if !found {
		return warned("/etc/hosts lacks localhost, so the node's health probes depend on what a name server makes of it", remedy)
	}
	return passed("localhost is on loopback")
}
