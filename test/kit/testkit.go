// Package kit is shared by tests, and is not linked into nodegate.
package kit

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/test/kit/port"
)

// Missing skips a test that lacks a real part. In CI it fails the test.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI must have %s", what)
	}
	t.Skipf("needs %s; \"make test\" installs what it can", what)
}

// Program returns the path of a program that the test needs.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name+" on the PATH")
	}
	return path
}

const sandboxed = "TESTKIT_SANDBOXED"

var errNoSandbox = errors.New("TestMain did not call Sandbox")

// Sandbox is for TestMain. It runs the tests in private mount, network, PID and UTS namespaces, so that nothing
// they mount, link or start can reach the machine or outlive them. Without the right to, it runs them as they are.
func Sandbox(run func() int) (exitCode int) {
	if os.Getenv(sandboxed) != "" && os.Getpid() == 1 {
		if err := errors.Join(unix.Mount("proc", "/proc", "proc", 0, ""), exec.Command("ip", "link", "set", "lo", "up").Run()); err != nil {
			fmt.Fprintln(os.Stderr, "setting up the sandbox:", err)
			return 1
		}
		errNoSandbox = nil
		return run()
	}
	// The child dies with the thread that started it.
	runtime.LockOSThread()
	child := exec.Command("/proc/self/exe", os.Args[1:]...)
	child.Env, child.Stdout, child.Stderr = append(os.Environ(), sandboxed+"=1"), os.Stdout, os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS, Unshareflags: unix.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
	}
	if _, errNoSandbox = exec.LookPath("ip"); errNoSandbox == nil {
		errNoSandbox = child.Start()
	}
	if errNoSandbox != nil {
		return run()
	}
	if child.Wait() != nil {
		return 1
	}
	return 0
}

// NeedSandbox must come first in any test that mounts, or changes links or firewall rules.
func NeedSandbox(t testing.TB) {
	t.Helper()
	if errNoSandbox != nil {
		Missing(t, fmt.Sprintf("root and iproute2, for private namespaces (%v)", errNoSandbox))
	}
}

// Failer is the part of a test that helpers need. Property tests have it too.
type Failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Must fails the test on an error.
func Must(t Failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Write makes a file and the directories above it.
func Write(t Failer, path, content string) {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.WriteFile(path, []byte(content), 0o644))
}

// DeadURL returns the address of an HTTP server that refuses connections, and that no other test's server can take.
func DeadURL(t Failer) string {
	t.Helper()
	address, err := port.Reserve("127.0.0.1")
	Must(t, err)
	return "http://" + address
}

// Exists reports whether there is anything at path.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Contains fails the test unless text holds every part.
func Contains(t Failer, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("missing %q in:\n%s", part, text)
		}
	}
}

// Eventually waits for a condition. The limit only keeps a broken test from hanging.
func Eventually(t Failer, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Snapshot describes every path below dir by its mode and content, leaving out those that start with a skipped prefix.
func Snapshot(t Failer, dir string, skip ...string) map[string]string {
	t.Helper()
	files := map[string]string{}
	Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(path, dir)
		for _, prefix := range skip {
			if strings.HasPrefix(name, prefix) {
				return nil
			}
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			raw, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			content = fmt.Sprintf("%x", sha256.Sum256(raw))
		}
		files[name] = info.Mode().String() + " " + content
		return nil
	}))
	return files
}

// SameFiles fails the test on the differences between two snapshots.
func SameFiles(t Failer, want, got map[string]string) {
	t.Helper()
	var differences []string
	for name, was := range want {
		if got[name] != was {
			differences = append(differences, fmt.Sprintf("%s: was %q, is %q", name, was, got[name]))
		}
	}
	for name := range got {
		if _, ok := want[name]; !ok {
			differences = append(differences, name+": new")
		}
	}
	if len(differences) > 0 {
		t.Fatalf("files differ:\n%s", strings.Join(differences, "\n"))
	}
}

// Shell runs a script and returns its output. It fails the test at the first command that fails.
func Shell(t Failer, script string) string {
	t.Helper()
	out, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}
