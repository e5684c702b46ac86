package preflight

import (
	"regexp"
	"slices"
	"strconv"
)

// checks is every check. The ids are public, since people put them in ignoreChecks.
// A check fails only on what would break the join, and warns on the rest.
var checks = []check{
	{id: "root", run: checkRoot},
	{id: "architecture", run: checkArchitecture},
	{id: "kernel", run: checkKernel},
	{id: "modules", run: checkModules},
	{id: "sysctls", needs: []string{"modules"}, run: checkSysctls},
	{id: "inotify", run: checkInotify},
	{id: "cgroups", run: checkCgroups},
	{id: "cgroup-controllers", needs: []string{"cgroups"}, run: checkControllers},
	{id: "cpu", run: checkCPU},
	{id: "memory", run: checkMemory},
	{id: "swap", run: checkSwap},
	{id: "writable", run: checkWritable},
	{id: "disk", needs: []string{"writable"}, run: checkDisk},
	{id: "clock", run: checkClock},
	{id: "time-sync", needs: []string{"clock"}, run: checkTimeSync},

	{id: "hostname", run: checkHostname},
	{id: "machine-id", run: checkMachineID},
	{id: "etcd-data", applies: func(s *Subject) bool { return !s.RKE1 || s.isEtcd() }, run: checkEtcdData},
	{id: "package-locks", run: checkPackageLocks},
	{id: "systemd", applies: onSystemAgent, run: checkSystemd},
	{id: "programs", applies: onSystemAgent, run: checkPrograms},

	{id: "ports", run: checkPorts},
	{id: "address", run: checkAddress},
	{id: "address-dhcp", needs: []string{"address"}, applies: (*Subject).isEtcd, run: checkDHCP},
	{id: "address-clash", run: checkClash},
	{id: "cni-leftovers", run: checkCNILeftovers},
	{id: "dns", run: checkDNS},
	{id: "proxy", run: checkProxy},

	{id: "firewall", run: checkFirewall},
	{id: "iptables", run: checkIptables},
	{id: "network-manager", run: checkNetworkManager},
	{id: "nm-cloud-setup", run: checkCloudSetup},
	{id: "selinux", run: checkSELinux},
	{id: "apparmor", run: checkAppArmor},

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

var numbers = regexp.MustCompile(`\d+`)

// compareVersions goes by the numbers in a, as far as b has any.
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
