package main

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// asProgram makes the test binary act as the sandbox.
const asProgram = "TEST_AS_SANDBOX"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// running is a sandbox that has a temporary folder and a process group of its own.
type running struct {
	t      *testing.T
	cmd    *exec.Cmd
	input  io.Writer
	output *fleet.Output
	temp   string
}

func start(t *testing.T, args ...string) running {
	// The path must be short, because it holds sockets.
	temp, err := os.MkdirTemp("", "ng")
	kit.Must(t, err)
	s := running{t: t, cmd: exec.Command("/proc/self/exe", args...), output: new(fleet.Output), temp: temp}
	s.cmd.Env, s.cmd.Stdout, s.cmd.Stderr = append(os.Environ(), asProgram+"=1", "TMPDIR="+temp), s.output, s.output
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	s.input, err = s.cmd.StdinPipe()
	kit.Must(t, errors.Join(err, s.cmd.Start()))
	t.Cleanup(func() {
		if t.Failed() {
			_ = s.cmd.Process.Signal(syscall.SIGTERM)
			_ = s.cmd.Wait()
			t.Log(s.output)
		}
		_ = os.RemoveAll(temp)
	})
	return s
}

// await waits until the output matches, and returns the pattern's last group.
func (s running) await(pattern string) string {
	s.t.Helper()
	var match []string
	kit.Eventually(s.t, pattern, func() bool {
		match = regexp.MustCompile(pattern).FindStringSubmatch(s.output.String())
		return match != nil
	})
	return match[len(match)-1]
}

// suggested returns the commands that the guide tells a person to type, which start with prefix.
func (s running) suggested(prefix string) []string {
	s.t.Helper()
	s.await("removes everything")
	commands := regexp.MustCompile(`(?m)^  `+regexp.QuoteMeta(prefix)+`[^#\n]*`).FindAllString(s.output.String(), -1)
	if len(commands) != 5 {
		s.t.Fatalf("want check, join, status, doctor and leave, got %q", commands)
	}
	// A person is asked before the node leaves. A test has no terminal, so it agrees beforehand.
	commands[4] += " --yes"
	return commands
}

// interrupt does what Ctrl-C does, and checks that no process or file is left.
func (s running) interrupt() {
	s.t.Helper()
	kit.Must(s.t, syscall.Kill(-s.cmd.Process.Pid, syscall.SIGINT))
	kit.Must(s.t, s.cmd.Wait())
	kit.Eventually(s.t, "its processes to end", func() bool { return syscall.Kill(-s.cmd.Process.Pid, 0) != nil })
	if left, err := os.ReadDir(s.temp); err != nil || len(left) != 0 {
		s.t.Errorf("it left %v: %v", left, err)
	}
}

func TestSandbox(t *testing.T) {
	// A sandbox builds these programs as it starts. With an empty build cache, that can take longer than a test waits.
	for _, build := range []func(string) (string, error){fleet.BuildNodegate, fleet.BuildStandIn} {
		_, err := build(t.TempDir())
		kit.Must(t, err)
	}
	t.Run("loopback", testLoopback)
	t.Run("guest", testGuest)
}

func testLoopback(t *testing.T) {
	t.Parallel()
	s := start(t)
	commands := s.suggested("./node-1 ")
	kit.Contains(t, s.output.String(), sim.APIToken, "system-agent-install.sh", "rancher/rancher-agent")
	others := "./node-2 join --command-file k3s.txt; ./node-3 join --command-file rke1.txt --roles all"
	shell := exec.Command("sh", "-ec", s.await(`(?m)^  cd .*`)+"\n"+strings.Join(commands, "\n")+"\n"+others)
	if out, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	// A member stays in its cluster when it is given another cluster's command.
	out, _ := exec.Command("sh", "-c", s.await(`(?m)^  cd .*`)+"\n./node-2 join --command-file rke2.txt").CombinedOutput()
	kit.Contains(t, string(out), "host-is-foreign")
	s.await(`(?s)rke2: "node-1" is registering.*rke2: "node-1" is active.*rke2: "node-1" is removed`)
	s.await(`(?s)k3s: "node-2" is active.*rke1: "node-3" is active`)

	s.interrupt()
}

func testGuest(t *testing.T) {
	t.Parallel()
	if err := canRunGuest(); err != nil {
		kit.Missing(t, "a guest ("+err.Error()+")")
	}
	s := start(t, "-guest")
	typeIn := func(command string) {
		t.Helper()
		_, err := io.WriteString(s.input, command+" </dev/null; echo \"<"+command+"> exited $?\"\n")
		kit.Must(t, err)
		if code := s.await("<" + regexp.QuoteMeta(command) + `> exited (\d+)`); code != "0" {
			t.Fatalf("%s exited %s", command, code)
		}
	}
	typeIn("systemctl cat nodegate nodegate-wait")
	for _, command := range s.suggested("nodegate ") {
		typeIn(command)
		if strings.Contains(command, "join") {
			typeIn("pgrep ^kubelet")
		}
	}
	typeIn("! pgrep ^kubelet")
	// The guest sends no name, and Rancher may first learn it when the node is already active, so "registering" need not be shown.
	s.await(`(?s)"guest" is active.*"guest" is removed`)
	s.interrupt()
}
