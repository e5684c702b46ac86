package node

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/systemd"
)

// This file says how one of a node's programs is doing, be it a unit, a Docker container or a static pod.
// For one that is down, it finds the program's own last error, and a remedy if that error is a known one.

const (
	// LoopRestarts is the number of restarts from which a program that has only just started counts as restarting.
	LoopRestarts = 3
	// settledAfter is how long a program must have run before its earlier exits no longer count.
	settledAfter = time.Minute
	// logLines is how much of a log is searched for the last error. K3s logs several hundred lines on each start.
	logLines = 2000
	// maxQuote is the most bytes of a program's line that a message quotes.
	maxQuote = 1000
)

// Program is one look at a program.
type Program struct {
	// Name is how a message names the program, such as "the unit rke2-server".
	Name string
	// State is systemd's or Docker's word, such as "activating" or "exited". It is empty if it is unknown.
	State string
	// Well means that the program is up and is not in a loop of restarts.
	Well bool
	// Running means that the program has a process now, though it may not have finished starting.
	Running  bool
	Restarts int
	// LastError is the program's last real error, with its secrets masked. It is empty for a program that is well.
	LastError string
	// LogHint is the command or the file in which an operator finds the program's log.
	LogHint string
}

// String says what is wrong with the program.
func (s Program) String() string {
	text := s.Name + " is " + s.State
	switch {
	case s.State == "":
		text = "the state of " + s.Name + " is unknown"
	case s.Restarts == 1:
		text += ", after 1 restart"
	case s.Restarts > 1:
		text += fmt.Sprintf(", after %d restarts", s.Restarts)
	}
	if s.LastError != "" {
		text += "; it last said: " + s.LastError
	}
	return text
}

// Waits reports whether the program only seems to wait for something else, so that the cause is likely to lie there.
func (s Program) Waits() bool {
	if symptom, known := Recognize(s.LastError); known {
		return symptom.Follows
	}
	if s.LastError == "" {
		return s.State != "inactive" && s.State != "failed" && s.State != "exited"
	}
	return waitingLine.MatchString(s.LastError) || exitLine.MatchString(s.LastError)
}

// Cause returns what is wrong with a program that is not well. reason is used unless its error is a known one.
func (s Program) Cause(reason fault.Reason) Cause {
	c := Cause{Reason: reason, Seen: s.String(), Remedy: s.Remedy(), Follows: s.Waits()}
	if symptom, known := Recognize(s.LastError); known {
		c.Reason, c.Seen = symptom.Reason, symptom.Cause+": "+c.Seen
	}
	return c
}

// Remedy says what to do about a program that is not well.
func (s Program) Remedy() string {
	if symptom, known := Recognize(s.LastError); known {
		return symptom.Remedy
	}
	if s.LastError != "" && s.Waits() {
		return "It cannot go on without what it names, so see to that first. For more, see " + s.LogHint + "."
	}
	if s.LastError == "" && s.State == "inactive" && s.Restarts == 0 {
		return "Start it, unless it was stopped on purpose. For why it ended, see " + s.LogHint + "."
	}
	if s.LastError != "" {
		return "Mend what it names. For more, see " + s.LogHint + "."
	}
	return "See " + s.LogHint + "."
}

// quote prepares a line of a program's log for a message: one line, of bounded length, with its secrets masked.
func quote(line string, secrets []secret.Value) string {
	return secret.Excerpt(line, maxQuote, secrets...)
}

// unitProgram looks at a systemd service. Only lines of its journal that are younger than age count.
func unitProgram(ctx context.Context, name string, age time.Duration, secrets []secret.Value) Program {
	service := systemd.InspectService(ctx, name)
	name = strings.TrimSuffix(name, ".service")
	s := Program{
		Name: "the unit " + name, State: service.State, Running: service.Uptime > 0, Restarts: service.Restarts,
		LogHint: "journalctl -u " + name,
	}
	s.Well = s.State == "active" && !looping(s, service.Uptime)
	if !s.Well {
		// A journal that cannot be read gives no last error. The state is still worth reporting.
		log, _ := systemd.Journal(ctx, name, logLines, window(age, service.Uptime))
		s.explain(log, secrets)
	}
	return s
}

// Program looks at the container of that name. Its state is unknown if it cannot be inspected.
func (o Containers) Program(ctx context.Context, name string) Program {
	c, err := o.Docker.Inspect(ctx, name)
	if err != nil {
		return Program{Name: "the container " + name}
	}
	s := Program{
		Name: "the container " + name, State: c.State.Status, Running: c.State.Status == docker.Running, Restarts: c.RestartCount,
		LogHint: "docker logs " + name,
	}
	var uptime time.Duration
	if started, err := time.Parse(time.RFC3339Nano, c.State.StartedAt); err == nil && s.Running {
		uptime = time.Since(started)
	}
	s.Well = s.Running && !looping(s, uptime)
	if !s.Well {
		// Some log drivers cannot be read back.
		log, _ := o.Docker.Log(ctx, c.ID, logLines, 0)
		s.explain(log, o.Secrets)
	}
	return s
}

// StaticPodProgram reports on one of RKE2's control-plane pods, such as etcd, that is known not to be healthy. found is false if
// the pod has no log. The kubelet names each log after the container's restart count.
func StaticPodProgram(root hostfs.Root, name string, secrets []secret.Value) (s Program, found bool) {
	s = Program{Name: "the pod " + name, State: "not healthy", LogHint: StaticPodLog(root, name)}
	if s.LogHint == "" {
		return s, false
	}
	s.Restarts, _ = strconv.Atoi(strings.TrimSuffix(path.Base(s.LogHint), ".log"))
	// The log does not show whether the container runs now. Assuming that it does keeps a slow start from being given up on.
	s.Running = true
	s.explain(LogTail(root, s.LogHint, 0), secrets)
	return s, true
}

// The folders, below /var/log/pods, of pods that a node needs and that are not the control plane's.
var (
	ClusterAgentPods = []string{"cattle-system_cattle-cluster-agent-*"}
	NetworkPods      = []string{"calico-system_calico-node-*", "kube-system_rke2-canal-*", "kube-system_cilium-*", "kube-system_kube-flannel-*"}
)

// CrashedPod returns a container of such pods whose latest run has lately ended with an error as its last word.
func CrashedPod(root hostfs.Root, pods []string, secrets []secret.Value) (s Program, found bool) {
	for _, pod := range pods {
		containers := map[string]bool{}
		for _, dir := range root.Glob("/var/log/pods/" + pod + "/*") {
			containers[path.Base(dir)] = true
		}
		for _, container := range slices.Sorted(maps.Keys(containers)) {
			file := newestFile(root, "/var/log/pods/"+pod+"/"+container+"/*.log")
			restarts, _ := strconv.Atoi(strings.TrimSuffix(path.Base(file), ".log"))
			if info := stat(root, file); info == nil || restarts == 0 || time.Since(info.ModTime()) > currentFor {
				continue
			}
			log := strings.TrimSpace(LogTail(root, file, 0))
			last := podPrefix.ReplaceAllString(log[strings.LastIndexByte(log, '\n')+1:], "")
			if fatalLine.MatchString(last) || strings.HasPrefix(last, "ERROR: ") {
				name := "the container " + container + " of " + strings.TrimSuffix(pod[strings.IndexByte(pod, '_')+1:], "-*")
				return Program{Name: name, State: "restarting", Restarts: restarts, LastError: quote(LogMessage(last), secrets), LogHint: file}, true
			}
		}
	}
	return Program{}, false
}

// looping reports whether a program has restarted often, and has not stayed up since.
func looping(s Program, uptime time.Duration) bool {
	return s.Restarts >= LoopRestarts && uptime > 0 && uptime < settledAfter
}

// window returns how far back to read a log. Once a program has run for a while, an earlier run's last error is not the cause.
func window(age, uptime time.Duration) time.Duration {
	if uptime >= settledAfter {
		return min(age, uptime)
	}
	return age
}

func (s *Program) explain(log string, secrets []secret.Value) {
	line := lastError(log)
	// A program that has ended may have given its reason in a form that does not mark it as an error.
	if line == "" && !s.Running && (s.State != "inactive" || s.Restarts > 0) {
		line = lastLine(log)
	}
	s.LastError = quote(line, secrets)
}
