package preflight

import (
	"context"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/inventory"
)

func checkRoot(_ context.Context, s *Subject) Result {
	switch {
	case !s.Root.Live():
		return skipped(notLive)
	case os.Geteuid() != 0:
		return Result{Status: Unproven, Observed: "not run as root, so some checks see less", Remedy: "Run it with sudo, as a join must be."}
	}
	return passed("run as root")
}

var imageHostname = regexp.MustCompile(`^(ubuntu|debian|centos|rocky|almalinux|fedora|rhel|linux|rancher|ubuntu-?server|.*template.*|packer.*)$`)

func checkHostname(_ context.Context, s *Subject) Result {
	const remedy = "Give the host a name of its own, or set nodeName to a template such as node-{ip}."
	short, _, _ := strings.Cut(s.NodeName, ".")
	template, _, _ := strings.Cut(strings.ToLower(s.TemplateHostname), ".")
	switch {
	case s.NodeName == "":
		return unproven("the node name is not known before the join")
	case short == "localhost":
		return failed("the node name is "+s.NodeName, remedy)
	case short == template:
		return failed("the node name "+s.NodeName+" is the template's, which every clone shares", remedy)
	case imageHostname.MatchString(short):
		return warned("the node name "+s.NodeName+" looks like an image's default", remedy)
	}
	return passed("the node name is %s", s.NodeName)
}

func checkMachineID(_ context.Context, s *Subject) Result {
	if s.SharedMachineID {
		return warned("/etc/machine-id is that of the machine this one was cloned from, so clones may get one DHCP address",
			"Empty /etc/machine-id in the template.")
	}
	return passed("the machine id is not known to be a copy")
}

// PackageWork names a package manager that is at work, or nothing. It may restart Docker, or install it.
func PackageWork(root hostfs.Root) string {
	// The files are always there. Only a lock on one counts.
	for _, name := range []string{"/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock", "/var/lib/rpm/.rpm.lock", "/usr/lib/sysimage/rpm/.rpm.lock"} {
		path, _ := root.Path(name)
		file, err := os.Open(path)
		if err != nil {
			continue
		}
		lock := unix.Flock_t{Type: unix.F_RDLCK}
		err = unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock)
		_ = file.Close()
		if err == nil && lock.Type != unix.F_UNLCK {
			return "the package manager that holds " + name
		}
	}
	for _, name := range []string{"/run/yum.pid", "/run/zypp.pid", "/var/lib/dnf/rpmdb_lock.pid", "/var/cache/dnf/download_lock.pid"} {
		if pid := numbers.FindString(root.Text(name)); pid != "" && root.Exists("/proc/"+pid) {
			return "the package manager that holds " + name
		}
	}
	return ""
}

func checkPackageLocks(_ context.Context, s *Subject) Result {
	if work := PackageWork(s.Root); work != "" {
		return warned(work+" is at work", "join waits up to 10 minutes for it.")
	}
	return passed("no package manager is at work")
}

// RancherIsCleaning reports whether Rancher's own cleaner runs, which would wipe a new join too.
func RancherIsCleaning(host *inventory.Host) bool {
	return slices.ContainsFunc(host.Containers, func(c inventory.Container) bool { return c.Name == inventory.Cleaner && c.Running })
}

func checkNodeCleanup(_ context.Context, s *Subject) Result {
	if RancherIsCleaning(s.Host) {
		return warned("Rancher's cattle-node-cleanup is running", "join waits up to 10 minutes for it.")
	}
	return passed("cattle-node-cleanup is not running")
}

func checkSystemd(_ context.Context, s *Subject) Result {
	switch {
	case !s.Root.Live():
		return unproven(notLive)
	case !s.Root.Exists("/run/systemd/system"):
		return failed("systemd does not run here", "Rancher's system agent needs it.")
	}
	return passed("systemd runs")
}
