package preflight

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/nodegate/nodegate/preflight/role"
)

// checks lists every built-in check. The ids are public, since people put them in ignoreChecks.
// A check fails only on what would break the join, and warns on the rest.
var checks = []check{
	{id: "root", run: checkRoot},
	{id: "architecture", run: checkArchitecture, advice: true},
	{id: "kernel", run: checkKernel, byPlan: true},
	{id: "modules", run: checkModules},
	{id: "kernel-features", needs: []string{"modules"}, run: checkFeatures, byPlan: true},
	{id: "kernel-log", applies: onSystemAgent, run: checkKernelLog},
	{id: "mount-table", applies: onSystemAgent, run: checkMountTable, byPlan: true},
	{id: "sysctls", needs: []string{"modules"}, run: checkSysctls},
	{id: "cis", applies: isHardened, run: checkCIS, byPlan: true, optionalFix: true},
	{id: "kubelet-sysctls", run: checkKubeletSysctls},
	{id: "inotify", run: checkInotify, optionalFix: true, advice: true},
	{id: "cgroups", run: checkCgroups, byPlan: true},
	{id: "cgroup-controllers", needs: []string{"cgroups"}, run: checkControllers},
	{id: "cpu", run: checkCPU, advice: true},
	{id: "cpu-level", run: checkCPULevel, byPlan: true},
	{id: "memory", run: checkMemory, advice: true},
	{id: "swap", run: checkSwap, byPlan: true},
	{id: "writable", run: checkWritable, byPlan: true},
	{id: "disk", needs: []string{"writable"}, run: checkDisk, byPlan: true},
	{id: "noexec", run: checkNoexec, byPlan: true},
	{id: "snapshotter", applies: onSystemAgent, run: checkSnapshotter, byPlan: true},
	{id: "etcd-disk", needs: []string{"disk"}, applies: (*Subject).isEtcd, run: checkEtcdDisk, advice: true},
	{id: "clock", run: checkClock},
	{id: "time-sync", needs: []string{"clock"}, run: checkTimeSync, advice: true},

	{id: "hostname", run: checkHostname},
	{id: "machine-id", run: checkMachineID, advice: true},
	{id: "etcd-data", applies: func(s *Subject) bool { return !s.RKE1 || s.isEtcd() }, run: checkEtcdData, byPlan: true},
	{id: "package-locks", run: checkPackageLocks, advice: true},
	{id: "systemd", applies: onSystemAgent, run: checkSystemd},
	{id: "programs", applies: onSystemAgent, run: checkPrograms, byPlan: true},
	{id: "rke2-rpms", applies: func(s *Subject) bool { return s.mayBe(rke2) }, run: checkRPMs, byPlan: true},
	{id: "distribution-config", applies: onSystemAgent, run: checkDistributionConfig, byPlan: true},

	{id: "ports", run: checkPorts, byPlan: true},
	{id: "default-route", applies: onSystemAgent, run: checkDefaultRoute, byPlan: true},
	{id: "address", needs: []string{"default-route"}, run: checkAddress, byPlan: true},
	{id: "address-dhcp", needs: []string{"address"}, applies: (*Subject).isEtcd, run: checkDHCP, advice: true},
	{id: "address-clash", run: checkClash, byPlan: true},
	{id: "cni-leftovers", run: checkCNILeftovers, advice: true},
	{id: "resolv-conf", run: checkResolvConf, byPlan: true},
	{id: "dns", needs: []string{"resolv-conf"}, run: checkDNS, advice: true},
	{id: "localhost", run: checkLocalhost, advice: true},
	{id: "proxy", run: checkProxy, advice: true},
	{id: "nic-offload", run: checkOffload, advice: true},

	{id: "firewall", run: checkFirewall, byPlan: true},
	{id: "iptables", run: checkIptables, advice: true},
	{id: "network-manager", run: checkNetworkManager, optionalFix: true, advice: true},
	{id: "nm-cloud-setup", run: checkCloudSetup, byPlan: true, optionalFix: true},
	{id: "selinux", run: checkSELinux, byPlan: true},
	{id: "apparmor", run: checkAppArmor, advice: true},
	{id: "fapolicyd", run: checkFapolicyd},

	{id: "longhorn-programs", applies: wantsLonghorn, run: checkLonghornPrograms, advice: true},
	{id: "longhorn-iscsi", applies: wantsLonghorn, run: checkISCSI, advice: true},
	{id: "longhorn-multipath", applies: wantsLonghorn, run: checkMultipath, advice: true},
	{id: "longhorn-disk", applies: wantsLonghorn, run: checkLonghornDisk, advice: true},

	{id: "docker", applies: onRKE1, run: checkDocker},
	{id: "docker-podman", needs: []string{"docker"}, applies: onRKE1, run: withDocker(checkPodman)},
	{id: "docker-snap", needs: []string{"docker"}, applies: onRKE1, run: withDocker(checkSnap)},
	{id: "docker-version", needs: []string{"docker-podman"}, applies: onRKE1, run: withDocker(checkDockerVersion), advice: true},
	{id: "docker-api", needs: []string{"docker-podman"}, applies: onRKE1, run: withDocker(checkDockerAPI)},
	{id: "container-names", needs: []string{"docker"}, applies: onRKE1, run: checkContainerNames},
	{id: "node-cleanup", needs: []string{"docker"}, run: checkNodeCleanup, advice: true},
}

func onRKE1(s *Subject) bool        { return s.RKE1 }
func onSystemAgent(s *Subject) bool { return !s.RKE1 }

func (s *Subject) has(name string) bool { return slices.Contains(s.Roles, name) }
func (s *Subject) isEtcd() bool         { return s.has(role.Etcd) }
func (s *Subject) isServer() bool       { return s.has(role.Etcd) || s.has(role.ControlPlane) }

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

const notLive = "not checked under --root"
