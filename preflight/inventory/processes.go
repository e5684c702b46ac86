package inventory

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

// Role is a process's part in an RKE2 or K3s cluster. Each role can start the next again, and a pod is recognised
// by its shim, so cleanup ends processes in this order.
type Role int

const (
	noRole Role = iota
	// AgentRole is Rancher's system agent, and the commands that it runs.
	AgentRole
	// DistributionRole is RKE2 or K3s itself, with its kubelet and containerd.
	DistributionRole
	// PodRole is a process in a pod.
	PodRole
	// ShimRole is a containerd shim, which is the parent of a pod's processes.
	ShimRole
)

var roleNames = map[Role]string{AgentRole: "system agent", DistributionRole: "RKE2 or K3s", PodRole: "pod", ShimRole: "containerd shim"}

// String names the role for a plan.
func (r Role) String() string { return roleNames[r] }

// Process is a process of RKE2, K3s or the system agent.
type Process struct {
	PID int
	// Name is the kernel's name for the process, which is cut to 15 bytes.
	Name string
	Role Role
	// Parent is the PID of its parent.
	Parent int
	// Unit is the systemd service that it runs in, if any.
	Unit string

	// started is the start time, which tells the process from a later one with the same PID.
	started uint64
}

// String describes the process for a message.
func (p Process) String() string { return fmt.Sprintf("the process %s (pid %d)", p.Name, p.PID) }

// Alive reports whether this very process still runs, and not a later one with the same PID.
func (p Process) Alive() bool {
	now, err := readProcess(p.PID)
	return err == nil && now.started == p.started
}

var (
	distributionProgram = regexp.MustCompile(`^(rke2|k3s|k3s-server|k3s-agent)$`)
	// clientCommand matches the subcommands of RKE2, K3s and k0s that an operator runs, and that start no node.
	clientCommand = regexp.MustCompile(`^(kubectl|crictl|ctr|etcd-snapshot|secrets-encrypt|certificate|token|check-config|completion)$`)
	containerID   = regexp.MustCompile(`[0-9a-f]{64}`)
)

// readProcesses sorts the host's processes into the cluster's and the outsiders.
// The processes of RKE1's containers are in neither list, because they go with their containers.
func (s *scanner) readProcesses() {
	h := s.host
	h.programs = map[string]bool{}
	if !h.Root.Live() {
		return
	}
	tasks := readTasks()
	roles := map[*task]Role{}
	for _, t := range tasks {
		// Looking only outside containers leaves out RKE1's kubelet, and the K3s inside a Rancher container.
		if t.onHost {
			h.programs[t.Name] = true
			roles[t] = ownRole(h, t)
		}
	}
	inContainers := tasksInContainers(h, tasks)
	for _, t := range tasks {
		role := roles[t]
		if above := t.ancestor(func(a *task) bool { return roles[a] != noRole }); role == noRole && above != nil {
			// A process has the role of its nearest ancestor in the cluster, except that a shim's descendants are a pod.
			role = min(roles[above], PodRole)
		}
		switch {
		case role != noRole && t.PID == os.Getpid():
			h.InsideCluster = true
		case role != noRole:
			p := t.Process
			p.Role, p.Unit = role, t.service()
			h.Processes = append(h.Processes, p)
		case !inContainers[t] && t.ancestor(func(a *task) bool { return inContainers[a] }) == nil:
			h.outside.processes = append(h.outside.processes, t)
		}
	}
	slices.SortStableFunc(h.Processes, func(a, b Process) int { return cmp.Compare(a.Role, b.Role) })
}

// ownRole returns the role that a process's own name, program and arguments show.
func ownRole(h *Host, t *task) Role {
	switch {
	case t.Name == "rancher-system-":
		return AgentRole
	case distributionProgram.MatchString(t.Name) && !t.isClient():
		return DistributionRole
	case t.Name != "kubelet" && !strings.HasPrefix(t.Name, "containerd"):
		return noRole
	}
	// Docker has a containerd and shims too. The distribution's use its socket, or come from its data directory.
	program := procLink(t.PID, "exe")
	ours := strings.Contains(strings.Join(t.arguments(), " "), "/run/k3s/containerd/") ||
		slices.ContainsFunc(h.dataDirs(), func(dir string) bool { return strings.HasPrefix(program, dir+"/data/") })
	switch {
	case !ours:
		return noRole
	case t.isShim():
		return ShimRole
	}
	return DistributionRole
}

// isClient reports whether the process is a command such as "k3s kubectl".
func (t *task) isClient() bool {
	args := t.arguments()
	return len(args) > 1 && clientCommand.MatchString(args[1])
}

func (t *task) isShim() bool { return strings.HasPrefix(t.Name, "containerd-shim") }

// tasksInContainers returns the processes whose cgroup names one of the cluster's Docker containers, and those containers' shims.
func tasksInContainers(h *Host, tasks []*task) map[*task]bool {
	if len(h.Containers) == 0 {
		return nil
	}
	ids := map[string]bool{}
	for _, c := range h.Containers {
		ids[c.ID] = true
	}
	found := map[*task]bool{}
	for _, t := range tasks {
		text := t.cgroups()
		if t.isShim() {
			text = strings.Join(t.arguments(), " ")
		}
		found[t] = slices.ContainsFunc(containerID.FindAllString(text, -1), func(id string) bool { return ids[id] })
	}
	return found
}

// Runs reports whether a program runs on the host, outside any container.
func (h *Host) Runs(program string) bool { return h.programs[program] }
