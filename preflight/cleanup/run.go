package cleanup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/docker/docker/client"
	"github.com/google/renameio/v2"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/progress"
	"github.com/nodegate/nodegate/preflight/cleanup/internal/mounts"
	"github.com/nodegate/nodegate/preflight/cleanup/internal/tree"
)

// Job is one cleanup. Running the same job again, after a crash at any point, ends in the same state.
type Job struct {
	Host   *inventory.Host
	Docker *client.Client
	// Quarantine is the directory that takes etcd data and certificates. It is made only if needed.
	Quarantine string
	Log        logrus.FieldLogger
	Waiting    progress.Func
}

// Run cleans the host, then looks again to be sure.
func (j Job) Run(ctx context.Context) error {
	if _, err := Plan(ctx, j.Host); err != nil {
		return err
	}
	j.flush(ctx)
	if err := j.stopDistribution(ctx); err != nil {
		return err
	}
	if err := j.removeContainers(ctx); err != nil {
		return err
	}
	// Containers took mounts with them, and may have written files on their way out.
	files, err := planFiles(j.Host)
	if err != nil {
		return err
	}
	if err := j.removeFiles(ctx, files); err != nil {
		return err
	}
	if err := j.removeNetwork(ctx); err != nil {
		return err
	}
	if j.Host.Distributed {
		// Unit files have moved. A failure leaves only a stale entry in systemd's list.
		_ = j.systemctl(ctx, "daemon-reload")
	}
	if err := j.rescan(ctx); err != nil {
		return err
	}
	steps, err := Plan(ctx, j.Host)
	for _, step := range steps {
		if step.Action != keep {
			return fault.New(fault.Refused, "%s came back after cleanup", step.Target).Fix("Stop whatever makes it, then run nodegate again.")
		}
		j.Log.Warnf("kept %s: %s", step.Target, step.Note)
	}
	return err
}

// flush writes out what pods have written while the pods that serve their volumes still run. A dead mount would block it for good.
func (j *Job) flush(ctx context.Context) {
	if !j.Host.Root.Live() || !j.Host.Active() {
		return
	}
	j.Waiting("the disks to be synced")
	synced := make(chan struct{})
	go func() {
		unix.Sync()
		close(synced)
	}()
	select {
	case <-synced:
	case <-time.After(20 * time.Second):
	case <-ctx.Done():
	}
}

func (j *Job) rescan(ctx context.Context) error {
	host, err := inventory.Take(ctx, j.Host.Root, j.Docker, j.Host.Hints)
	if err != nil {
		return dockerFailed("looking at the host again", err)
	}
	j.Host = host
	return nil
}

func (j *Job) removeFiles(ctx context.Context, p *filePlan) error {
	if len(p.unmount) > 0 {
		j.Waiting(fmt.Sprintf("%d mounts to be unmounted", len(p.unmount)))
	}
	err := mounts.Clear(ctx, p.scope)
	if err != nil {
		// A self-bind can hide mounts, which only come within reach once it is gone.
		for _, path := range p.remove {
			mounts.Unbind(ctx, filepath.Dir(path))
		}
		err = mounts.Clear(ctx, p.scope)
	}
	if err != nil {
		return stopped(ctx, "no file was deleted", err, "Stop whatever uses the mount (fuser -vm PATH), or reboot, then run nodegate again.")
	}

	j.Waiting("the earlier cluster's files to be removed")
	for _, path := range p.remove {
		j.Log.Debugf("deleting %s", path)
		if err := inParent(path, func(dir *tree.Dir, name string) error { return dir.Remove(ctx, name) }); err != nil {
			return stopped(ctx, "deleting", err, "Deal with that path, then run nodegate again.")
		}
	}
	if len(p.quarantine) == 0 {
		return nil
	}
	err = j.openQuarantine()
	for _, path := range p.quarantine {
		if err == nil {
			dest := filepath.Join(j.Quarantine, "files", path[1])
			err = inParent(path[0], func(dir *tree.Dir, name string) error { return dir.Move(ctx, name, dest) })
		}
	}
	if err != nil {
		return stopped(ctx, "moving into the quarantine", err, "Nothing is lost. Check the space under "+j.Quarantine+", then run nodegate again.")
	}
	j.Log.Infof("the earlier cluster's etcd data and certificates are in %s", j.Quarantine)
	return nil
}

func (j *Job) removeNetwork(ctx context.Context) error {
	items, err := planNetwork(ctx, j.Host)
	for _, item := range items {
		if err == nil && item.Remove != nil {
			j.Log.Infof("removing %s", item.Name)
			err = item.Remove(ctx)
		}
	}
	if err != nil {
		return stopped(ctx, "removing links, routes and firewall chains", err, "A reboot clears them too. Then run nodegate again.")
	}
	return nil
}

func stopped(ctx context.Context, doing string, err error, remedy string) error {
	if ctx.Err() != nil {
		return err
	}
	return fault.New(fault.Refused, "cleanup stopped (%s): %w", doing, err).Fix(remedy)
}

func inParent(path string, do func(dir *tree.Dir, name string) error) error {
	dir, err := tree.Open(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	return do(dir, filepath.Base(path))
}

// A quarantine of format 1 is this manifest, and a folder "files" that mirrors the host's paths.
func (j *Job) openQuarantine() error {
	if err := os.MkdirAll(j.Quarantine, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(j.Quarantine, "manifest.json"), []byte("{\"format\": 1}\n"), 0o600, renameio.WithTempDir(j.Quarantine))
}

// Discard deletes a directory of nodegate's own for good, with the same guards against mounts and symlinks.
func Discard(ctx context.Context, root hostfs.Root, dir string) error {
	parent, err := root.Path(filepath.Dir(dir))
	if err != nil {
		return err
	}
	return inParent(filepath.Join(parent, filepath.Base(dir)), func(dir *tree.Dir, name string) error { return dir.Remove(ctx, name) })
}
