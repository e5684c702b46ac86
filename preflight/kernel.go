package preflight

import (
	"context"
	"errors"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/nodegate/nodegate/internal/hostfs"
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
	case markBug.MatchString(release):
		// Cilium may take kube-proxy's place.
		return failedIf(s.network().HasIPv6() && s.network().Plugin != "cilium",
			"the kernel "+release+" refuses the ip6tables MARK rules that kube-proxy writes", "Upgrade the kernel, or boot the one before it.")
	case compareVersions(release, 4, 18) < 0 && s.network().Plugin == "cilium" && compareVersions(s.version(), 1, 28) >= 0:
		return failed("the kernel is "+release+", on which the cluster's Cilium cannot run", "Boot Linux 4.18 or later.")
	case compareVersions(release, 4, 18) < 0:
		return warned("the kernel is "+release, "Recent Kubernetes releases and network plugins expect 4.18 or later.")
	}
	return passed("the kernel is %s", release)
}

// markBug matches kernels whose ip6tables cannot load the MARK target, so that kube-proxy cannot write its IPv6 rules.
// The first pattern has the upstream releases, and the second Ubuntu's.
var markBug = regexp.MustCompile(`^(5\.15\.16[89]|6\.1\.11[34]|6\.6\.5[78]|6\.11\.[45])(\D|$)|^(5\.15\.0-127|6\.8\.0-5[678])-generic`)

// modules lists the modules that a node needs. sign is a path that shows one to be there although /sys/module does not list it.
var modules = []struct{ name, sign string }{{"br_netfilter", "/proc/sys/net/bridge"}, {"overlay", ""}, {"nf_conntrack", "/proc/sys/net/netfilter/nf_conntrack_max"}}

func checkModules(ctx context.Context, s *Subject) Result {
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
	for _, name := range missing {
		// Without modprobe nothing is known, since the kernel may still load the module when it is first used.
		if err := runLive(ctx, s.Root, "modprobe", "--dry-run", name); errors.As(err, new(*exec.ExitError)) {
			return failed(name+" is not loaded, and cannot be: "+err.Error(),
				"Install the modules of the running kernel, such as linux-modules-extra or kernel-modules-extra. After a kernel upgrade, reboot.")
		}
	}
	names := strings.Join(missing, ", ")
	return warned("not loaded: "+names, "join and check --fix load them.").withFix("load "+names, func(ctx context.Context) (string, error) {
		var loaded []string
		var failures error
		for _, name := range missing {
			if err := runLive(ctx, s.Root, "modprobe", name); err != nil {
				failures = errors.Join(failures, err)
				continue
			}
			loaded = append(loaded, name)
		}
		done, err := persist(s.Root, "/etc/modules-load.d/nodegate.conf", loaded)
		return done, errors.Join(failures, err)
	})
}

const cgroupV2 = "/sys/fs/cgroup/cgroup.controllers"

// oldAgent matches the agents of the Rancher releases that end at Kubernetes 1.18.
var oldAgent = regexp.MustCompile(`rancher-agent:v2\.[0-4]\.`)

func checkCgroups(_ context.Context, s *Subject) Result {
	v2, version := s.Root.Exists(cgroupV2), s.version()
	switch {
	case !v2 && !s.Root.Exists("/proc/cgroups"):
		return unreadable("/proc/cgroups")
	case !v2 && len(s.Root.Match("/sys/fs/cgroup/*")) == 0:
		return failed("no cgroups are mounted", "Mount them at /sys/fs/cgroup.")
	case v2 && version != "" && compareVersions(version, 1, 19) < 0:
		return failed("the host has cgroup v2, which Kubernetes "+version+" cannot use", "Boot with systemd.unified_cgroup_hierarchy=0, or use Kubernetes 1.19 or later.")
	case v2 && oldAgent.MatchString(s.AgentImage):
		return failed("the host has cgroup v2, which no Kubernetes of Rancher 2.4 or earlier can use", "Boot with systemd.unified_cgroup_hierarchy=0.")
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
			if fields := strings.Fields(line); len(fields) == 4 && fields[3] == "1" && isMountedV1(s.Root, fields[0]) {
				enabled = append(enabled, fields[0])
			}
		}
	}
	if len(enabled) == 0 {
		return unreadable("the list of controllers")
	}
	missing := slices.DeleteFunc([]string{"cpu", "cpuset", "memory", "pids"}, func(name string) bool { return slices.Contains(enabled, name) })
	if len(missing) > 0 {
		return failed("the kubelet needs these controllers: "+strings.Join(missing, ", "), "Enable them on the kernel's command line, as in cgroup_enable=memory, and mount them below /sys/fs/cgroup.")
	}
	return passed("cpu, cpuset, memory and pids are enabled")
}

// isMountedV1 reports whether a controller of cgroup v1 is mounted, or may be. The kubelet cannot use one that is only enabled.
func isMountedV1(root hostfs.Root, controller string) bool {
	if !root.Live() {
		return true
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup"))
	return err != nil || slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool { return slices.Contains(strings.Split(m.VFSOptions, ","), controller) })
}
