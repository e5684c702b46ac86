package inventory

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
)

// task is any process on the host, as /proc shows it.
type task struct {
	Process
	parent *task
	// mountNamespace and netNamespace are empty if the process may not be inspected. unreadable then says why.
	mountNamespace, netNamespace string
	unreadable                   error
	// onHost means that the process shares the host's mount namespace, and so is in no container.
	onHost bool
}

// readTasks lists every process, by rising PID.
func readTasks() []*task {
	all, _ := procfs.AllProcs()
	hostNamespaces := []string{procLink(os.Getpid(), "ns/mnt"), procLink(1, "ns/mnt")}
	byPID := map[int]*task{}
	for _, proc := range all {
		pid := proc.PID
		p, err := readProcess(pid)
		t := &task{Process: p, netNamespace: procLink(pid, "ns/net")}
		if err == nil {
			t.mountNamespace, err = os.Readlink(procFile(pid, "ns/mnt"))
		}
		if hasEnded(err) {
			continue
		}
		t.unreadable = err
		t.onHost = err == nil && slices.Contains(hostNamespaces, t.mountNamespace)
		byPID[pid] = t
	}
	for _, t := range byPID {
		t.parent = byPID[t.Parent]
	}
	return slices.SortedFunc(maps.Values(byPID), func(a, b *task) int { return a.PID - b.PID })
}

// maxAncestors bounds a walk up the process tree. PIDs that are reused during a scan could make a loop of parents.
const maxAncestors = 1000

// ancestor returns the nearest ancestor that matches, or nil. PID 1 does not count, because it adopts every orphan.
func (t *task) ancestor(matches func(*task) bool) *task {
	for range maxAncestors {
		t = t.parent
		if t == nil || t.PID == 1 {
			return nil
		}
		if matches(t) {
			return t
		}
	}
	return nil
}

// arguments returns the command line, program first. Reading it can block on a stuck process, so ask only about likely ones.
func (t *task) arguments() []string {
	raw, _ := os.ReadFile(procFile(t.PID, "cmdline"))
	// K3s rewrites its command line with spaces between the words.
	return strings.Fields(strings.ReplaceAll(string(raw), "\x00", " "))
}

func (t *task) cgroups() string {
	raw, _ := os.ReadFile(procFile(t.PID, "cgroup"))
	return string(raw)
}

var serviceCgroup = regexp.MustCompile(`(?m):/system\.slice/([^/\n]+\.service)(/|$)`)

// service returns the systemd service that the process runs in, or "".
func (t *task) service() string {
	if m := serviceCgroup.FindStringSubmatch(t.cgroups()); m != nil {
		return m[1]
	}
	return ""
}

// readProcess reads /proc/PID/stat. A zombie counts as a process that has ended.
func readProcess(pid int) (Process, error) {
	var stat procfs.ProcStat
	proc, err := procfs.NewProc(pid)
	if err == nil {
		stat, err = proc.Stat()
	}
	if err == nil && stat.State == "Z" {
		err = syscall.ESRCH
	}
	return Process{PID: pid, Name: cmp.Or(stat.Comm, "?"), Parent: stat.PPID, started: stat.Starttime}, err
}

// hasEnded reports whether an error from /proc only means that the process has gone.
func hasEnded(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) }

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func procLink(pid int, name string) string {
	target, _ := os.Readlink(procFile(pid, name))
	return target
}
