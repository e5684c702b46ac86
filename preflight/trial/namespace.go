// Package trial does harmlessly what a node's programs will do, so that the kernel itself says whether it works.
// Links, rules and mounts are made in throw-away namespaces, and files are removed before a trial returns.
package trial

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrUntried means that a trial could not be set up, as without root. It says nothing about the host.
var ErrUntried = errors.New("it could not be tried")

func untried(err error) error { return fmt.Errorf("%w: %w", ErrUntried, err) }

// Isolated calls do on a thread that has new namespaces, which are given as flags of clone(2). Programs that do starts
// share them, but goroutines do not. The namespaces end with the thread.
func Isolated(namespaces int, do func() error) error {
	done := make(chan error, 1)
	go func() {
		// The thread is never unlocked once it has changed, so Go ends it with this goroutine.
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end, and /proc/self shows its namespaces. Holding it sends the work to another thread.
			defer runtime.UnlockOSThread()
			done <- Isolated(namespaces, do)
			return
		}
		err := unix.Unshare(namespaces)
		if err == nil && namespaces&unix.CLONE_NEWNS != 0 {
			// Otherwise a new mount would propagate back to the host.
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
		}
		if err != nil {
			done <- untried(err)
			return
		}
		done <- do()
	}()
	return <-done
}

// run returns a program's output. Its error holds the first line of the program's complaint.
func run(ctx context.Context, input, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	// iptables-legacy locks one file for all namespaces. From 1.8.6 this gives it a file of its own, and leaves none behind.
	cmd.Env = append(cmd.Environ(), "XTABLES_LOCKFILE=/proc/self/status")
	out, err := cmd.Output()
	if err != nil {
		complaint, _, _ := strings.Cut(strings.TrimSpace(stderr.String()), "\n")
		return "", fmt.Errorf("%s: %w: %s", program, err, complaint)
	}
	return string(out), nil
}
