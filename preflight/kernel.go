package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/trial"
)

func checkArchitecture(context.Context, *Subject) Result {
	if !slices.Contains([]string{"amd64", "arm64"}, runtime.GOARCH) {
		return warned("the architecture is "+runtime.GOARCH, "Rancher publishes most images only for amd64 and arm64.")
	}
	return passed("the architecture is %s", runtime.GOARCH)
}

const releaseFile = "/proc/sys/kernel/osrelease"

func checkKernel(ctx context.Context, s *Subject) Result {
	release := s.Root.Text(releaseFile)
	switch {
	case release == "":
		return unreadable(releaseFile)
	case compareVersions(release, 3, 10) < 0:
		return failed("the kernel is "+release, "Containers need Linux 3.10 or later.")
	case markBug.MatchString(release) || refusesIPv6Mark(ctx, s):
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
// The first pattern has the upstream releases, and the second Ubuntu's. The list serves where the rule cannot be tried.
var markBug = regexp.MustCompile(`^(5\.15\.16[89]|6\.1\.11[34]|6\.6\.5[78]|6\.11\.[45])(\D|$)|` +
	`^((5\.15\.0-12[78]|6\.8\.0-5[678])-(generic|lowlatency)|6\.8\.0-1025-azure)`)

// refusesIPv6Mark tries kube-proxy's rule. The kernel is at fault only if it takes that rule for IPv4, and others for IPv6.
func refusesIPv6Mark(ctx context.Context, s *Subject) bool {
	const mark = "-A INPUT -j MARK --or-mark 0x4000"
	return mayTry(s.Root) && !wouldLoad(ctx, s, "xt_mark") && refused(trial.Rule(ctx, "ip6tables", "filter", mark)) &&
		trial.Rule(ctx, "ip6tables", "filter", "-A INPUT -j ACCEPT") == nil && trial.Rule(ctx, "iptables", "filter", mark) == nil
}

// module is a kernel module. sign is a path that shows it to be there although /sys/module does not list it.
type module struct{ name, sign string }

var neededModules = []module{{"br_netfilter", "/proc/sys/net/bridge"}, {"overlay", ""}, {"nf_conntrack", "/proc/sys/net/netfilter/nf_conntrack_max"}}

const modulesRemedy = "Install the modules of the running kernel, such as linux-modules-extra or kernel-modules-extra. After a kernel upgrade, reboot."

var (
	errBanned = errors.New("the host forbids loading it")
	// banned matches the step by which hardening guides replace the loading of a module.
	banned = regexp.MustCompile(`(?m)^install +\S*\b(true|false)\s*$`)
)

// loadingSteps returns what modprobe would do to load a module. It loads nothing.
func loadingSteps(ctx context.Context, root hostfs.Root, name string) (string, error) {
	if !root.Live() {
		return "", nil
	}
	out, err := exec.CommandContext(ctx, "modprobe", "--dry-run", "--verbose", name).CombinedOutput()
	switch steps := strings.TrimSpace(string(out)); {
	case err != nil:
		return "", fmt.Errorf("modprobe: %w %s", err, steps)
	case banned.MatchString(steps), loadsFile.MatchString(steps) && root.Text(sysctlFile("kernel.modules_disabled")) == "1":
		return "", errBanned
	default:
		return steps, nil
	}
}

func checkModules(ctx context.Context, s *Subject) Result {
	return lookForModules(ctx, s, neededModules)
}

func lookForModules(ctx context.Context, s *Subject, modules []module) Result {
	if !s.Root.Exists("/sys/module") {
		return unreadable("/sys/module")
	}
	var missing []string
	for _, m := range modules {
		present := s.Root.Exists("/sys/module/"+m.name) || m.sign != "" && s.Root.Exists(m.sign) || hasFileSystem(s.Root, m.name)
		if !present {
			missing = append(missing, m.name)
		}
	}
	if len(missing) == 0 {
		return passed("br_netfilter, overlay and nf_conntrack are loaded")
	}
	for _, name := range missing {
		// Without modprobe nothing is known, since the kernel may still load the module when it is first used.
		switch _, err := loadingSteps(ctx, s.Root, name); {
		case errors.Is(err, errBanned):
			return failed(name+" is not loaded, and "+err.Error(), "Remove its install line from /etc/modprobe.d, or boot without kernel.modules_disabled.")
		case errors.As(err, new(*exec.ExitError)):
			return failed(name+" is not loaded, and cannot be: "+err.Error(), modulesRemedy)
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
	case permitsCgroupV1(s):
		return passed("the host has cgroup v1, which the kubelet is set to accept")
	case version != "" && compareVersions(version, 1, 35) >= 0:
		// Only the plan shows the cluster's kubelet-arg.
		return failedIf(s.Plan != nil || s.RKE1, "the host has cgroup v1, which Kubernetes "+version+" refuses by default",
			"Boot with systemd.unified_cgroup_hierarchy=1, or add fail-cgroupv1=false to the cluster's kubelet-arg.")
	case version == "" && !s.RKE1:
		return warned("the host has cgroup v1, and the Kubernetes version is not known", "Kubernetes 1.35 and later need cgroup v2. Set kubernetesVersion to be sure.")
	}
	return passed("the host has cgroup v1")
}

var acceptsV1 = regexp.MustCompile(`(?m)^[^#\n]*\bfailCgroupV1"?\s*:\s*false`)

// permitsCgroupV1 reports whether a flag or a config file of the kubelet turns its refusal off. A flag overrules the files.
func permitsCgroupV1(s *Subject) bool {
	args := s.config().KubeletArgs
	if fails, err := strconv.ParseBool(args["fail-cgroupv1"]); err == nil {
		return !fails
	}
	dropIns := s.dataDir() + "/agent/etc/kubelet.conf.d"
	dirs := []string{dropIns, path.Clean(cmp.Or(args["config-dir"], dropIns))}
	files := map[string]string{}
	for _, name := range slices.Concat(s.Root.Match(dirs[0]+"/*.conf"), s.Root.Match(dirs[1]+"/*.conf"), []string{args["config"]}) {
		files[name] = s.Root.Text(name)
	}
	if s.Plan != nil {
		maps.Copy(files, s.Plan.Files)
	}
	for name, text := range files {
		if (name == args["config"] || slices.Contains(dirs, path.Dir(name))) && acceptsV1.MatchString(text) {
			return true
		}
	}
	return false
}

func checkControllers(_ context.Context, s *Subject) Result {
	enabled, needed := strings.Fields(s.Root.Text(cgroupV2)), []string{"cpu", "cpuset", "memory", "pids"}
	if !s.Root.Exists(cgroupV2) {
		// The kubelet's validateSystemRequirements wants this one too, which v2 has as a part of cpu.
		needed = append(needed, "cpuacct")
		for line := range strings.Lines(s.Root.Text("/proc/cgroups")) {
			if fields := strings.Fields(line); len(fields) == 4 && fields[3] == "1" && isMountedV1(s.Root, fields[0]) {
				enabled = append(enabled, fields[0])
			}
		}
	}
	if len(enabled) == 0 {
		return unreadable("the list of controllers")
	}
	missing := slices.DeleteFunc(needed, func(name string) bool { return slices.Contains(enabled, name) })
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
