// Package fleet runs the real nodegate binary on test hosts.
package fleet

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const module = "github.com/nodegate/nodegate/"

// BuildNodegate builds the binary into dir, with the race detector if TEST_RACE is set.
func BuildNodegate(dir string) (string, error) {
	if os.Getenv("TEST_RACE") != "" {
		return build(dir, "cmd/nodegate", "1", "-race")
	}
	return build(dir, "cmd/nodegate", "0")
}

// BuildStandIn builds the entry point of the stand-in images into dir.
func BuildStandIn(dir string) (string, error) {
	return build(dir, "test/internal/standin", "0", "-ldflags=-s -w")
}

func build(dir, pkg, cgo string, flags ...string) (string, error) {
	path := filepath.Join(dir, filepath.Base(pkg))
	cmd := exec.Command("go", slices.Concat([]string{"build", "-buildvcs=false", "-o", path}, flags, []string{module + pkg})...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED="+cgo)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", pkg, err, out)
	}
	return path, nil
}

// BaseEnv keeps the caller's proxies and settings away from a test host. A data race exits 66, which no test expects.
// Prefetching is off, since it would ask Docker Hub. A test that turns it on must set defaultRegistry.
func BaseEnv() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "NODEGATE_PREFETCH=false", "GORACE=atexit_sleep_ms=0 halt_on_error=1"}
}

// Result is how a process ended. Code is -1 if Signal killed it.
type Result struct {
	Code           int
	Signal         syscall.Signal
	Stdout, Stderr string
	// CPU is the processor time that it used.
	CPU time.Duration

	cmd *exec.Cmd
}

// Args returns the arguments that the process was given.
func (r Result) Args() []string { return slices.Clone(r.cmd.Args[1:]) }

// Again starts the same command once more, with further arguments.
func (r Result) Again(more ...string) *Process {
	cmd := exec.Command(r.cmd.Path, append(r.Args(), more...)...)
	cmd.Env = r.cmd.Env
	return Launch(cmd)
}

func (r Result) String() string { return fmt.Sprintf("exit %d\n%s%s", r.Code, r.Stderr, r.Stdout) }

// Process is a running command.
type Process struct {
	cmd            *exec.Cmd
	failed         error
	stdout, stderr Output
}

// Output is a log that can be read while it is written.
type Output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// Launch starts cmd. A failure to start shows in the result.
func Launch(cmd *exec.Cmd) *Process {
	p := &Process{cmd: cmd}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	p.failed = cmd.Start()
	return p
}

// Log is the standard error so far.
func (p *Process) Log() string { return p.stderr.String() }

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Memory reads a line of the process's status, such as VmRSS or VmHWM, in MB. It is 0 once the process has ended.
func (p *Process) Memory(field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	_, rest, _ := strings.Cut(string(status), field+":")
	var kib float64
	_, _ = fmt.Sscan(rest, &kib)
	return kib * 1024 / 1e6
}

// Signal sends a signal.
func (p *Process) Signal(signal syscall.Signal) {
	if p.failed == nil {
		_ = p.cmd.Process.Signal(signal)
	}
}

// Stop sends a signal and waits.
func (p *Process) Stop(signal syscall.Signal) Result {
	p.Signal(signal)
	return p.Wait()
}

// Wait returns once the process has ended.
func (p *Process) Wait() Result {
	if p.failed != nil {
		return Result{Code: 127, Stderr: p.failed.Error()}
	}
	_ = p.cmd.Wait()
	r := Result{Code: p.cmd.ProcessState.ExitCode(), Stdout: p.stdout.String(), Stderr: p.stderr.String(), cmd: p.cmd}
	r.CPU = p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		r.Signal = status.Signal()
	}
	return r
}
