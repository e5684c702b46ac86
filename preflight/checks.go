package preflight

import (
	"regexp"
	"slices"
	"strconv"
)

// checks lists every built-in check. The ids are public, since people put them in ignoreChecks.
// A check fails only on what would break the join, and warns on the rest.
var checks = []check{
	{id: "root", run: checkRoot},
	{id: "architecture", run: checkArchitecture},
	{id: "kernel", run: checkKernel},
	{id: "modules", run: checkModules},
	{id: "sysctls", needs: []string{"modules"}, run: checkSysctls},
	{id: "cis", applies: (*Subject).isHardened, run: checkCIS, byPlan: true, optionalFix: true},
	{id: "kubelet-sysctls", run: checkKubeletSysctls},
	{id: "inotify", run: checkInotify, optionalFix: true},
	{id: "cgroups", run: checkCgroups, byPlan: true},
	{id: "cgroup-controllers", needs: []string{"cgroups"}, run: checkControllers},
	{id: "cpu", run: checkCPU},
	{id: "cpu-level", run: checkCPULevel},
	{id: "memory", run: checkMemory},
	{id: "swap", run: checkSwap},
	{id: "writable", run: checkWritable, byPlan: true},
	{id: "disk", needs: []string{"writable"}, run: checkDisk, byPlan: true},
	{id: "noexec", run: checkNoexec, byPlan: true},
	{id: "snapshotter", applies: onSystemAgent, run: checkSnapshotter, byPlan: true},
	{id: "etcd-disk", needs: []string{"disk"}, applies: (*Subject).isEtcd, run: checkEtcdDisk},
	{id: "clock", run: checkClock},
	{id: "time-sync", needs: []string{"clock"}, run: checkTimeSync},

	{id: "hostname", run: checkHostname},
	{id: "machine-id", run: checkMachineID},
	{id: "etcd-data", applies: func(s *Subject) bool { return !s.RKE1 || s.isEtcd() }, run: checkEtcdData, byPlan: true},
	{id: "package-locks", run: checkPackageLocks},
	{id: "systemd", applies: onSystemAgent, run: checkSystemd},
	{id: "programs", applies: onSystemAgent, run: checkPrograms},
	{id: "rke2-rpms", applies: func(s *Subject) bool { return s.mayBe(rke2) }, run: checkRPMs, byPlan: true},
	{id: "distribution-config", applies: onSystemAgent, run: checkDistributionConfig},

	{id: "ports", run: checkPorts, byPlan: true},
	{id: "default-route", applies: onSystemAgent, run: checkDefaultRoute, byPlan: true},
	{id: "address", needs: []string{"default-route"}, run: checkAddress},
	{id: "address-dhcp", needs: []string{"address"}, applies: (*Subject).isEtcd, run: checkDHCP},
	{id: "address-clash", run: checkClash, byPlan: true},
	{id: "cni-leftovers", run: checkCNILeftovers},
	{id: "resolv-conf", run: checkResolvConf, byPlan: true},
	{id: "dns", needs: []string{"resolv-conf"}, run: checkDNS},
	{id: "proxy", run: checkProxy},
	{id: "nic-offload", run: checkOffload},

	{id: "firewall", run: checkFirewall},
	{id: "iptables", run: checkIptables},
	{id: "network-manager", run: checkNetworkManager, optionalFix: true},
	{id: "nm-cloud-setup", run: checkCloudSetup, byPlan: true, optionalFix: true},
	{id: "selinux", run: checkSELinux},
	{id: "apparmor", run: checkAppArmor},
	{id: "fapolicyd", run: checkFapolicyd},

	{id: "longhorn-programs", applies: (*Subject).wantsLonghorn, run: checkLonghornPrograms},
	{id: "longhorn-iscsi", applies: (*Subject).wantsLonghorn, run: checkISCSI},
	{id: "longhorn-multipath", applies: (*Subject).wantsLonghorn, run: checkMultipath},
	{id: "longhorn-disk", applies: (*Subject).wantsLonghorn, run: checkLonghornDisk},

	{id: "docker", applies: onRKE1, run: checkDocker},
	{id: "docker-podman", needs: []string{"docker"}, applies: onRKE1, run: withDocker(checkPodman)},
	{id: "docker-snap", needs: []string{"docker"}, applies: onRKE1, run: withDocker(checkSnap)},
	{id: "docker-version", needs: []string{"docker-podman"}, applies: onRKE1, run: withDocker(checkDockerVersion)},
	{id: "docker-api", needs: []string{"docker-podman"}, applies: onRKE1, run: withDocker(checkDockerAPI)},
	{id: "container-names", needs: []string{"docker"}, applies: onRKE1, run: checkContainerNames},
	{id: "node-cleanup", needs: []string{"docker"}, run: checkNodeCleanup},
}

func onRKE1(s *Subject) bool        { return s.RKE1 }
func onSystemAgent(s *Subject) bool { return !s.RKE1 }

func (s *Subject) has(role string) bool { return slices.Contains(s.Roles, role) }
func (s *Subject) isEtcd() bool         { return s.has("etcd") }
func (s *Subject) isServer() bool       { return s.has("etcd") || s.has("controlplane") }

// The optional sets of checks.
const (
	cisSet      = "cis"
	longhornSet = "longhorn"
)

var extraSets = []string{cisSet, longhornSet}

var numbers = regexp.MustCompile(`\d+`)

// compareVersions compares the first numbers in a with b, and ignores any further ones.
func compareVersions(a string, b ...int) int {
	var parts []int
	for _, text := range numbers.FindAllString(a, len(b)) {
		n, _ := strconv.Atoi(text)
		parts = append(parts, n)
	}
	return slices.Compare(parts, b)
}

func unreadable(path string) Result { return unproven(path + " cannot be read") }

// hasProgram looks where root's PATH would, inside the root.
func (s *Subject) hasProgram(name string) bool {
	return slices.ContainsFunc([]string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/opt/bin"},
		func(dir string) bool { return s.Root.Exists(dir + "/" + name) })
}

const notLive = "not checked under --root"
