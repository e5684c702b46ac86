package inventory

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Process belongs to RKE2, K3s or their agent.
type Process struct {
	PID  int
	Name string
	// Kind is AgentContainer for the agent, Kubelet for the distribution's own programs,
	// Pod for what runs in pods, and Service for the shims that hold those.
	Kind Kind
	// Role is the process's part in the cluster.
	Role Role
	// Parent is the PID of its parent, and Unit the systemd service that it runs in, if any.
	Parent int
	Unit   string

	started string
}

func (p Process) String() string { return fmt.Sprintf("the process %s (pid %d)", p.Name, p.PID) }

// Alive reports whether this very process still runs, and not another under its id.
func (p Process) Alive() bool {
	now, ok := readProcess(p.PID)
	return ok && now.started == p.started
}

func readProcess(pid int) (Process, bool) {
	stat, _ := os.ReadFile(procFile(pid, "stat"))
	_, rest, _ := strings.Cut(string(stat), "(")
	end := strings.LastIndex(rest, ")")
	if end < 0 {
		return Process{}, false
	}
	fields := strings.Fields(rest[end+1:])
	if len(fields) < 20 || fields[0] == "Z" {
		return Process{}, false
	}
	parent, _ := strconv.Atoi(fields[1])
	return Process{PID: pid, Name: rest[:end], Parent: parent, started: fields[19]}, true
}

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func procLink(pid int, name string) string {
	target, _ := os.Readlink(procFile(pid, name))
	return target
}

var (
	distributionProgram = regexp.MustCompile(`^(rke2|k3s|k3s-server|k3s-agent)$`)
	otherKubelet        = regexp.MustCompile(`^(kubelet|kubelite|k0s)$`)
)

func (h *Host) readProcesses() {
	h.programs, h.usedNetworks = map[string]bool{}, map[string]bool{}
	if !h.Root.Live() {
		return
	}
	all := map[int]Process{}
	for _, dir := range h.Root.Match("/proc/[0-9]*") {
		pid, _ := strconv.Atoi(path.Base(dir))
		if p, ok := readProcess(pid); ok {
			all[pid] = p
		}
	}
	// Containers have mount namespaces of their own. That leaves out RKE's kubelet, and the K3s inside a Rancher container.
	onHost := []string{procLink(os.Getpid(), "ns/mnt"), procLink(1, "ns/mnt")}
	kinds := map[int]Kind{}
	for pid, p := range all {
		// Without root the link cannot be read, and the process may be anywhere.
		if namespace := procLink(pid, "ns/mnt"); namespace != "" && slices.Contains(onHost, namespace) {
			h.programs[p.Name] = true
			if kind := h.kindOfProcess(p); kind != bystander {
				kinds[pid] = kind
			} else if otherKubelet.MatchString(p.Name) {
				addOnce(&h.Others, p.String())
			}
		} else if (otherKubelet.MatchString(p.Name) || distributionProgram.MatchString(p.Name)) && !h.Has(Kubelet) && sharesKubeletDir(pid) {
			addOnce(&h.Others, p.String()+", in a container")
		}
	}
	for pid, p := range all {
		var ours bool
		if p.Kind, ours = kinds[pid]; !ours {
			p.Kind, ours = inherit(all, kinds, p)
		}
		switch {
		case !ours:
			h.usedNetworks[procLink(pid, "ns/net")] = true
		case pid == os.Getpid():
			h.InsideCluster = true
		default:
			p.Role, p.Unit = AgentRole+Role(p.Kind), serviceOf(pid)
			h.Processes = append(h.Processes, p)
		}
	}
	slices.SortFunc(h.Processes, func(a, b Process) int {
		if a.Kind != b.Kind {
			return int(a.Kind - b.Kind)
		}
		return a.PID - b.PID
	})
}

func sharesKubeletDir(pid int) bool {
	ours, _ := os.Stat("/var/lib/kubelet")
	theirs, _ := os.Stat(procFile(pid, "root/var/lib/kubelet"))
	return os.SameFile(ours, theirs)
}

func (h *Host) kindOfProcess(p Process) Kind {
	if p.Name == "rancher-system-" {
		return AgentContainer
	}
	if !distributionProgram.MatchString(p.Name) && p.Name != "kubelet" && !strings.HasPrefix(p.Name, "containerd") {
		return bystander
	}
	commandLine, _ := os.ReadFile(procFile(p.PID, "cmdline"))
	program := procLink(p.PID, "exe")
	// Docker has a containerd and shims too. A distribution's come from its data directory, and use its socket.
	ours := strings.Contains(string(commandLine), "/run/k3s/containerd/") ||
		slices.ContainsFunc(h.dataDirs(), func(dir string) bool { return strings.HasPrefix(program, dir+"/data/") })
	switch {
	case ours && strings.HasPrefix(p.Name, "containerd-shim"):
		return Service
	case ours || distributionProgram.MatchString(p.Name):
		return Kubelet
	}
	return bystander
}

// inherit gives a process the part of its nearest ancestor in the cluster. A shim's descendants are a pod.
func inherit(all map[int]Process, kinds map[int]Kind, p Process) (Kind, bool) {
	for range len(all) {
		if kind, ok := kinds[p.Parent]; ok && p.Parent > 1 {
			return min(kind, Pod), true
		}
		if p = all[p.Parent]; p.PID == 0 {
			break
		}
	}
	return bystander, false
}

// Role is a process's part in a cluster. Cleanup ends processes in this order.
type Role int

// The roles.
const (
	AgentRole Role = iota + 1
	DistributionRole
	PodRole
	ShimRole
)

func (r Role) String() string {
	return [...]string{"", "system agent", "RKE2 or K3s", "pod", "containerd shim"}[r]
}

var serviceCgroup = regexp.MustCompile(`(?m):/system\.slice/([^/\n]+\.service)(/|$)`)

func serviceOf(pid int) string {
	cgroups, _ := os.ReadFile(procFile(pid, "cgroup"))
	if m := serviceCgroup.FindSubmatch(cgroups); m != nil {
		return string(m[1])
	}
	return ""
}
