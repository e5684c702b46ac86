package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/safefs"
)

// unmounting holds three times for the same real mounts, each a median.
type unmounting struct {
	Mounts int `json:"mounts"`
	// BareSeconds is a loop of umount2 over a list that it is given.
	BareSeconds float64 `json:"bareSeconds"`
	// UnmountSeconds is the cleanup's step that finds the mounts and unmounts them.
	UnmountSeconds float64 `json:"unmountSeconds"`
	// CleanupSeconds is the whole cleanup, which also plans, looks again between its stages, and deletes the directories.
	CleanupSeconds float64 `json:"cleanupSeconds"`
}

func (u unmounting) String() string {
	return fmt.Sprintf("%d\t%.3f s\t%.3f s\t%.3f s", u.Mounts, u.BareSeconds, u.UnmountSeconds, u.CleanupSeconds)
}

const namespacesVariable = "BENCH_IN_NAMESPACES"

// inNamespaces reports whether this process is the child that cleanMounts has started.
func inNamespaces() bool { return os.Getenv(namespacesVariable) != "" && os.Getpid() == 1 }

// cleanMounts has this program run again in private namespaces, where nothing that it mounts can reach the machine.
func cleanMounts(ctx context.Context, r *report) error {
	child := exec.CommandContext(ctx, "/proc/self/exe")
	child.Env, child.Stderr = append(os.Environ(), namespacesVariable+"=1"), os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS}
	out, err := child.Output()
	if err != nil {
		return fmt.Errorf("in private namespaces, which need root: %w", err)
	}
	return json.Unmarshal(out, &r.Mounts)
}

// timeMounts is the child's work. It prints its results as JSON, and returns its exit code.
func timeMounts() int {
	var results []unmounting
	err := unix.Mount("proc", "/proc", "proc", 0, "")
	for _, count := range []int{1000, 10000} {
		var times [3][]float64
		// The shorter a round is, the more it varies, and the more of them there is time for.
		for range 30000 / count {
			for i, undo := range []func(hostfs.Root, []string) error{bareLoop, unmountOnly, cleanWholly} {
				if err == nil {
					var took time.Duration
					took, err = timeOn(count, undo)
					times[i] = append(times[i], seconds(took))
				}
			}
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, "bench:", err)
			return 1
		}
		results = append(results, unmounting{count, median(times[0]), median(times[1]), median(times[2])})
	}
	if json.NewEncoder(os.Stdout).Encode(results) != nil {
		return 1
	}
	return 0
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

const podsDir = "/var/lib/kubelet/pods"

// timeOn makes a host's disk, which is shared as a real root is, and times the clearing of its pods' mounts.
// Half of those are a tmpfs, as a Secret is, and half are binds of the disk, as a subPath is.
func timeOn(count int, undo func(hostfs.Root, []string) error) (took time.Duration, err error) {
	dir, err := os.MkdirTemp("", "ng")
	if err != nil {
		return 0, err
	}
	defer os.Remove(dir)
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, ""); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, unix.Unmount(dir, unix.MNT_DETACH)) }()
	root, err := hostfs.At(dir)
	if err := errors.Join(err, unix.Mount("", dir, "", unix.MS_SHARED, ""), root.WriteFile("/data/canary", nil, 0o600)); err != nil {
		return 0, err
	}
	var points []string
	for i := range count {
		point, source, kind, flags := root.Literal(fmt.Sprintf("%s/%d/volumes/%d", podsDir, i/10, i)), "tmpfs", "tmpfs", uintptr(0)
		if i%2 == 1 {
			source, kind, flags = root.Literal("/data"), "", unix.MS_BIND
		}
		if err := errors.Join(os.MkdirAll(point, 0o755), unix.Mount(source, point, kind, flags, "")); err != nil {
			return 0, err
		}
		points = append(points, point)
	}
	started := time.Now()
	err = undo(root, points)
	took = time.Since(started)
	table, unread := safefs.ReadMounts()
	if err = errors.Join(err, unread); err == nil && (slices.ContainsFunc(points, table.Has) || !root.Exists("/data/canary")) {
		err = errors.New("a mount is left, or the data behind one is lost")
	}
	return took, err
}

func bareLoop(_ hostfs.Root, points []string) error {
	for _, point := range points {
		if err := unix.Unmount(point, 0); err != nil {
			return err
		}
	}
	return nil
}

func unmountOnly(root hostfs.Root, _ []string) error {
	return safefs.ClearMounts(context.Background(), safefs.Scope{root.Literal(podsDir): false})
}

func cleanWholly(root hostfs.Root, _ []string) error {
	ctx, log := context.Background(), logrus.New()
	log.SetOutput(io.Discard)
	host, err := inventory.Take(ctx, root, nil, inventory.Hints{})
	if err != nil {
		return err
	}
	steps, err := cleanup.Plan(ctx, host)
	if err != nil {
		return err
	}
	agree := func(context.Context, *inventory.Host) error { return nil }
	return cleanup.Job{Host: host, Quarantine: root.Literal("/quarantine"), Log: log, Approved: steps, Reconfirm: agree}.Run(ctx)
}
