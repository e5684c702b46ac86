package preflight

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

func checkArchitecture(context.Context, *Subject) Result {
	if !slices.Contains([]string{"amd64", "arm64"}, runtime.GOARCH) {
		return warned("the architecture is "+runtime.GOARCH, "Rancher publishes most images only for amd64 and arm64.")
	}
	return passed("the architecture is %s", runtime.GOARCH)
}

const releaseFile = "/proc/sys/kernel/osrelease"

func checkKernel(_ context.Context, s *Subject) Result {
	release := s.Root.Text(releaseFile)
	switch {
	case release == "":
		return unreadable(releaseFile)
	case compareVersions(release, 3, 10) < 0:
		return failed("the kernel is "+release, "Containers need Linux 3.10 or later.")
	case compareVersions(release, 4, 18) < 0:
		return warned("the kernel is "+release, "Recent Kubernetes releases and network plugins expect 4.18 or later.")
	}
	return passed("the kernel is %s", release)
}

// What shows that a module is loaded or built in, besides its folder in /sys/module.
var modules = []struct{ name, sign string }{{"br_netfilter", "/proc/sys/net/bridge"}, {"overlay", ""}, {"nf_conntrack", "/proc/sys/net/netfilter/nf_conntrack_max"}}

func checkModules(_ context.Context, s *Subject) Result {
	if !s.Root.Exists("/sys/module") {
		return unreadable("/sys/module")
	}
	var missing []string
	for _, m := range modules {
		present := s.Root.Exists("/sys/module/"+m.name) || m.sign != "" && s.Root.Exists(m.sign) ||
			slices.Contains(strings.Fields(s.Root.Text("/proc/filesystems")), m.name)
		if !present {
			missing = append(missing, m.name)
		}
	}
	if len(missing) == 0 {
		return passed("br_netfilter, overlay and nf_conntrack are loaded")
	}
	r := warned("not loaded: "+strings.Join(missing, ", "), "join and check --fix load them. If that fails, install the kernel's extra modules.")
	r.fix = func(ctx context.Context) (string, error) {
		var loaded []string
		var failures error
		for _, name := range missing {
			if s.Root.Live() {
				if out, err := exec.CommandContext(ctx, "modprobe", name).CombinedOutput(); err != nil {
					failures = errors.Join(failures, fmt.Errorf("modprobe %s: %w %s", name, err, strings.TrimSpace(string(out))))
					continue
				}
			}
			loaded = append(loaded, name)
		}
		done, err := s.persist("/etc/modules-load.d/nodegate.conf", loaded)
		return done, errors.Join(failures, err)
	}
	return r
}

// persist adds lines to a file of ours, so that a fix survives a reboot.
func (s *Subject) persist(file string, lines []string) (string, error) {
	if len(lines) == 0 {
		return "", nil
	}
	all := slices.DeleteFunc(strings.Split(s.Root.Text(file), "\n"), func(line string) bool { return line == "" || slices.Contains(lines, line) })
	if err := s.Root.WriteFile(file, []byte(strings.Join(append(all, lines...), "\n")+"\n"), 0o644); err != nil {
		return "", err
	}
	if !s.Root.Live() {
		return "added " + strings.Join(lines, ", ") + " to " + file, nil
	}
	return "applied " + strings.Join(lines, ", ") + " and saved that in " + file, nil
}

// IPv6 forwarding is left out: turning it on drops routes that came from router advertisements.
var sysctls = []string{"net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables", "net.bridge.bridge-nf-call-ip6tables"}

func sysctlFile(name string) string { return "/proc/sys/" + strings.ReplaceAll(name, ".", "/") }

func checkSysctls(_ context.Context, s *Subject) Result {
	if !s.Root.Exists(sysctlFile(sysctls[0])) {
		return unreadable(sysctlFile(sysctls[0]))
	}
	off := slices.DeleteFunc(slices.Clone(sysctls), func(name string) bool { return s.Root.Text(sysctlFile(name)) != "0" })
	if len(off) == 0 {
		return passed("no forwarding or bridge filtering sysctl is off")
	}
	r := warned("off: "+strings.Join(off, ", "), "join and check --fix turn them on.")
	r.fix = func(context.Context) (string, error) {
		var lines []string
		for _, name := range off {
			if s.Root.Live() {
				if err := os.WriteFile(sysctlFile(name), []byte("1"), 0); err != nil {
					return "", err
				}
			}
			lines = append(lines, name+" = 1")
		}
		return s.persist("/etc/sysctl.d/90-nodegate.conf", lines)
	}
	return r
}

func checkInotify(_ context.Context, s *Subject) Result {
	const name = "fs.inotify.max_user_instances"
	limit, err := strconv.Atoi(s.Root.Text(sysctlFile(name)))
	switch {
	case err != nil:
		return unreadable(sysctlFile(name))
	case limit <= 128:
		return warned(fmt.Sprintf("%s is %d", name, limit), "Raise it to 8192, or pods on a busy node fail with \"too many open files\".")
	}
	return passed("%s is %d", name, limit)
}

const cgroupV2 = "/sys/fs/cgroup/cgroup.controllers"

func checkCgroups(_ context.Context, s *Subject) Result {
	v2, version := s.Root.Exists(cgroupV2), s.KubernetesVersion
	switch {
	case !v2 && !s.Root.Exists("/proc/cgroups"):
		return unreadable("/proc/cgroups")
	case !v2 && len(s.Root.Match("/sys/fs/cgroup/*")) == 0:
		return failed("no cgroups are mounted", "Mount them at /sys/fs/cgroup.")
	case v2 && version != "" && compareVersions(version, 1, 19) < 0:
		return failed("the host has cgroup v2, which Kubernetes "+version+" cannot use", "Boot with systemd.unified_cgroup_hierarchy=0, or use Kubernetes 1.19 or later.")
	case v2:
		return passed("the host has cgroup v2")
	case version != "" && compareVersions(version, 1, 35) >= 0:
		return failed("the host has cgroup v1, which Kubernetes "+version+" refuses", "Boot with systemd.unified_cgroup_hierarchy=1.")
	case version == "" && !s.RKE1:
		return warned("the host has cgroup v1, and the Kubernetes version is not known", "Kubernetes 1.35 and later need cgroup v2. Set kubernetesVersion to be sure.")
	}
	return passed("the host has cgroup v1")
}

func checkControllers(_ context.Context, s *Subject) Result {
	enabled := strings.Fields(s.Root.Text(cgroupV2))
	if !s.Root.Exists(cgroupV2) {
		for line := range strings.Lines(s.Root.Text("/proc/cgroups")) {
			if fields := strings.Fields(line); len(fields) == 4 && fields[3] == "1" {
				enabled = append(enabled, fields[0])
			}
		}
	}
	if len(enabled) == 0 {
		return unreadable("the list of controllers")
	}
	missing := slices.DeleteFunc([]string{"cpu", "cpuset", "memory", "pids"}, func(name string) bool { return slices.Contains(enabled, name) })
	if len(missing) > 0 {
		return failed("the kubelet needs these controllers: "+strings.Join(missing, ", "), "Enable them on the kernel's command line, as in cgroup_enable=memory.")
	}
	return passed("cpu, cpuset, memory and pids are enabled")
}
