package trial

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Namespaces makes the namespaces that runc gives a pod.
func Namespaces() error {
	// Before Linux 3.12 a process with threads cannot unshare its PID namespace, so the kernel is only asked whether it has those.
	if _, err := os.Lstat("/proc/self/ns/pid"); errors.Is(err, fs.ErrNotExist) {
		return unix.EINVAL
	}
	err := Isolated(unix.CLONE_NEWNET|unix.CLONE_NEWIPC|unix.CLONE_NEWUTS, func() error { return nil })
	switch {
	case errors.Is(err, unix.EINVAL):
		return unix.EINVAL
	case errors.Is(err, unix.ENOSPC):
		return errors.New("a limit in /proc/sys/user forbids another")
	}
	return err
}

// DeviceFilters asks for the programs that limit a cgroup's devices, as runc does for each container on cgroup v2.
func DeviceFilters() error {
	cgroup, err := unix.Open("/sys/fs/cgroup", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return untried(err)
	}
	defer unix.Close(cgroup)
	var stat unix.Statfs_t
	if err := unix.Fstatfs(cgroup, &stat); err != nil || stat.Type != unix.CGROUP2_SUPER_MAGIC {
		return nil
	}
	// These are the first fields of the kernel's bpf_attr. The rest stay zero, which asks only for a count.
	query := struct {
		target, attachType uint32
		_                  [7]uint64
	}{target: uint32(cgroup), attachType: unix.BPF_CGROUP_DEVICE}
	switch _, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_QUERY, uintptr(unsafe.Pointer(&query)), unsafe.Sizeof(query)); errno {
	case 0:
		return nil
	case unix.EINVAL, unix.ENOSYS:
		return errno
	default:
		return untried(errno)
	}
}

// Link makes a network link, and returns an error other than ErrUntried only if the kernel lacks that type of link.
func Link(link netlink.Link) error {
	return Isolated(unix.CLONE_NEWNET, func() error {
		err := netlink.LinkAdd(link)
		if err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
			return untried(err)
		}
		return err
	})
}

// Rule adds a rule with iptables or ip6tables. It works if either backend takes it, since a node's containers choose their own.
func Rule(ctx context.Context, program, table, rule string) error {
	installed := backends(program)
	if len(installed) == 0 {
		return untried(exec.ErrNotFound)
	}
	var refusal error
	for _, backend := range installed {
		err := Isolated(unix.CLONE_NEWNET, func() error {
			_, err := run(ctx, "*"+table+"\n"+rule+"\nCOMMIT\n", backend+"-restore")
			return err
		})
		if err == nil {
			return nil
		}
		// These come from a missing capability, from another program's lock, and from a kernel without IPv6.
		said := strings.ToLower(err.Error())
		if slices.ContainsFunc([]string{"permi", "lock", "address family"}, func(word string) bool { return strings.Contains(said, word) }) {
			return untried(err)
		}
		refusal = cmp.Or(refusal, err)
	}
	return refusal
}

// backends returns the installed variants of iptables or ip6tables, or else the plain program, whose backend is not known.
func backends(program string) (found []string) {
	for _, name := range []string{program + "-nft", program + "-legacy", program} {
		if _, err := exec.LookPath(name + "-restore"); err == nil && (name != program || found == nil) {
			found = append(found, name)
		}
	}
	return found
}
