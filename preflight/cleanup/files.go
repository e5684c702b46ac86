package cleanup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/safefs"
)

// sortedPaths is the inventory's paths, sorted by what can safely be done with them.
type sortedPaths struct {
	table *safefs.Mounts
	// toDelete holds real paths, which include any --root. scope is the same paths, for unmounting below them.
	toDelete []string
	scope    safefs.Scope
	// toQuarantine holds paths as the host names them, since the quarantine mirrors those.
	toQuarantine []string
	kept         []Step
}

// sortPaths refuses if etcd data or a certificate cannot be moved safely, because a new cluster would pick it up.
func sortPaths(host *inventory.Host) (*sortedPaths, error) {
	table, err := safefs.ReadMounts()
	if err != nil {
		return nil, fmt.Errorf("reading the mount table: %w", err)
	}
	s := &sortedPaths{table: table, scope: safefs.Scope{}}
	for _, path := range host.Paths {
		if path.Login && host.Departed {
			path.Disposal = inventory.Delete
		}
		full := host.Root.Literal(path.Name)
		err := checkReachable(table, full, path.Disposal)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case err != nil && path.Identity:
			return nil, fault.Refused.New("cleanup-data-unmovable", "%s belongs to an earlier cluster and cannot be moved safely: %w", full, err).
				Fix("Move it aside yourself, then run nodegate again.")
		case err != nil:
			s.kept = append(s.kept, Step{Action: keep, Target: full, Note: err.Error()})
		case path.Disposal == inventory.Quarantine:
			s.toQuarantine = append(s.toQuarantine, path.Name)
		default:
			s.toDelete = append(s.toDelete, full)
			s.scope[full] = path.Disposal == inventory.Detach
		}
	}
	return s, nil
}

// checkReachable returns an error if the path must be left alone. No cluster puts a symlink or a mount at these
// places, so one that is there is an operator's, and may lead to the operator's data.
func checkReachable(table *safefs.Mounts, path string, disposal inventory.Disposal) error {
	if table.Has(path) && disposal != inventory.Detach {
		return fmt.Errorf("%s %w", path, safefs.ErrMount)
	}
	if disposal == inventory.Quarantine {
		if below := table.Below(safefs.Scope{path: false}); len(below) > 0 {
			return fmt.Errorf("%s %w", below[0], safefs.ErrMount)
		}
	}
	dir, err := safefs.OpenDir(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	if dir.IsSymlink(filepath.Base(path)) && disposal != inventory.Unlink {
		return fmt.Errorf("%s %w", path, safefs.ErrSymlink)
	}
	return nil
}

// planMounts unmounts everything below the paths that the next stage deletes.
func planMounts(_ context.Context, host *inventory.Host) (work, error) {
	paths, err := sortPaths(host)
	if err != nil {
		return work{}, err
	}
	var w work
	points := paths.table.Below(paths.scope)
	for _, point := range points {
		w.add(Step{Action: unmount, Target: point}, (*approval).stopsKubelet)
	}
	w.apply = func(ctx context.Context, _ *Job, _ int) error {
		retry.Say(ctx, "cleanup-unmounting", fmt.Sprintf("%d mounts to be unmounted", len(points)))
		err := safefs.ClearMounts(ctx, paths.scope)
		if err != nil {
			// RKE binds the kubelet's directory onto itself. That can hide mounts, which come within reach once it is undone.
			parents := map[string]bool{}
			for _, path := range paths.toDelete {
				parents[filepath.Dir(path)] = true
			}
			for parent := range parents {
				safefs.Unbind(ctx, parent)
			}
			err = safefs.ClearMounts(ctx, paths.scope)
		}
		if err != nil {
			return stopped(ctx, "cleanup-mount-busy", "no file was deleted", err,
				"Stop whatever uses the mount (fuser -vm PATH), or reboot, then run nodegate again.")
		}
		return nil
	}
	return w, nil
}

// planFiles deletes what a cluster makes again by itself, and moves the rest of its files into the quarantine.
func planFiles(_ context.Context, host *inventory.Host) (work, error) {
	paths, err := sortPaths(host)
	if err != nil {
		return work{}, err
	}
	w := work{kept: paths.kept}
	for _, path := range paths.toDelete {
		w.add(Step{Action: remove, Target: path}, (*approval).stopsKubelet)
	}
	for _, name := range paths.toQuarantine {
		// A datastore's side files come and go as it is opened and closed, so they are covered along with it.
		w.add(Step{Action: quarantine, Target: host.Root.Literal(name)}, func(a *approval) bool {
			return a.stopsKubelet() && a.lists(quarantine, host.Root.Literal(inventory.DatastoreOf(name)))
		})
	}
	for _, held := range host.Held {
		w.keep(host.Root.Literal(held.Name), held.Reason)
	}
	w.apply = func(ctx context.Context, j *Job, _ int) error {
		retry.Say(ctx, "cleanup-removing-files", "the earlier cluster's files to be removed")
		for _, path := range paths.toDelete {
			j.Log.Debugf("deleting %s", path)
			if err := removePath(ctx, path); err != nil {
				return stopped(ctx, "cleanup-file-stuck", "deleting", err, fileRemedy(err, path))
			}
		}
		if err := j.moveToQuarantine(ctx, paths.toQuarantine); err != nil {
			return stopped(ctx, "cleanup-file-stuck", "moving into the quarantine", err, "Nothing is lost. "+fileRemedy(err, j.Quarantine))
		}
		return nil
	}
	return w, nil
}

// fileRemedy says what to do about a file that could not be deleted or moved. written is where a full disk would matter.
func fileRemedy(err error, written string) string {
	remedy := "Move that path aside yourself"
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), errors.Is(err, syscall.EFBIG):
		remedy = "Free some space on the disk that holds " + written
	case errors.Is(err, syscall.EPERM):
		remedy = "If lsattr shows that the path or its directory is immutable or append-only, clear that with chattr -i -a"
	case errors.Is(err, syscall.EROFS):
		remedy = "Make that file system writable"
	case errors.Is(err, safefs.ErrMount):
		remedy = "Unmount it"
	case errors.Is(err, syscall.EIO):
		remedy = "Look for disk errors in dmesg, and repair the file system"
	}
	return remedy + ", then run nodegate again."
}

// moveToQuarantine writes a quarantine of format 1: a manifest, and a folder "files" that mirrors the host's paths.
func (j *Job) moveToQuarantine(ctx context.Context, names []string) error {
	if len(names) == 0 {
		return nil
	}
	if err := os.MkdirAll(j.Quarantine, 0o700); err != nil {
		return err
	}
	manifest := filepath.Join(j.Quarantine, "manifest.json")
	if err := renameio.WriteFile(manifest, []byte("{\"format\": 1}\n"), 0o600, renameio.WithTempDir(j.Quarantine)); err != nil {
		return err
	}
	for _, name := range names {
		dest := filepath.Join(j.Quarantine, "files", name)
		err := inParent(j.Host.Root.Literal(name), func(dir *safefs.Dir, entry string) error { return dir.Move(ctx, entry, dest) })
		if err != nil {
			return err
		}
	}
	what := "certificates and settings"
	if slices.ContainsFunc(names, inventory.IsDatastore) {
		what = "datastore, certificates and settings"
	}
	j.Log.Infof("the earlier cluster's %s are in %s", what, j.Quarantine)
	return nil
}

// Discard deletes a directory of nodegate's own for good, with the same guards against mounts and symlinks as a cleanup.
func Discard(ctx context.Context, root hostfs.Root, dir string) error {
	parent, err := root.Path(filepath.Dir(dir))
	if err != nil {
		return err
	}
	return removePath(ctx, filepath.Join(parent, filepath.Base(dir)))
}

func removePath(ctx context.Context, path string) error {
	return inParent(path, func(dir *safefs.Dir, name string) error { return dir.Remove(ctx, name) })
}

// inParent opens the directory above path without following any symlink, and calls do with it and the last element.
// It does nothing if that directory does not exist.
func inParent(path string, do func(dir *safefs.Dir, name string) error) error {
	dir, err := safefs.OpenDir(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	return do(dir, filepath.Base(path))
}
