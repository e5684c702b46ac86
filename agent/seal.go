package agent

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/preflight/cleanup"
)

// SealOptions is what seal is asked.
type SealOptions struct {
	// Verify only looks.
	Verify bool
	// KeepTokens is for a template whose clones are meant to join with the token that it has.
	KeepTokens bool
}

// Sealed lists what seal removed, and what a template must not carry that is still there.
type Sealed struct {
	Removed []string `json:"removed"`
	Left    []string `json:"left"`
}

// burden is one thing that a template must not carry. remove is nil if cleanup removes it, or nothing may.
type burden struct {
	what   string
	remove func() error
}

const machineIDFile = "/etc/machine-id"

// Files that would give every clone the same identity.
var identityFiles = append([]string{inventory.NodePassword, "/var/lib/dbus/machine-id", "/var/lib/docker/engine-id", "/etc/docker/key.json"}, state.Files...)

// Seal makes a host safe to clone. It keeps images, and settings other than tokens.
func Seal(ctx context.Context, o Options, how SealOptions) (*Sealed, error) {
	o.DryRun = how.Verify
	r, ctx, done, err := beginAside(ctx, o)
	if err != nil {
		return nil, err
	}
	defer done()
	result := &Sealed{Removed: []string{}, Left: []string{}}
	if !how.Verify {
		if result.Removed, err = r.seal(ctx, how); err != nil {
			return nil, r.timedOut(ctx, err)
		}
	}
	left, err := r.burdens(ctx, how)
	if err != nil {
		return nil, err
	}
	for _, b := range left {
		result.Left = append(result.Left, b.what)
	}
	if len(left) > 0 {
		return result, fault.New(fault.Check, "the template still carries %s", strings.Join(result.Left, ", ")).
			Fix("Run nodegate seal as the last step of the build. A token file outside /etc/nodegate is yours to remove.")
	}
	return result, nil
}

func (r *run) seal(ctx context.Context, how SealOptions) (removed []string, err error) {
	before, err := r.burdens(ctx, how)
	if err != nil {
		return nil, err
	}
	if err := r.admitToSeal(); err != nil {
		return nil, err
	}
	if len(r.host.Paths)+len(r.host.Containers) > 0 {
		if _, err := cleanup.Plan(ctx, r.host); err != nil {
			return nil, err
		}
		if err := r.runCleanup(ctx, nil); err != nil {
			return nil, err
		}
	}
	if err := r.lock.SaveTemplate(r.Settings.Root, true); err != nil {
		return nil, err
	}
	// The cleanup has made a quarantine and a state of its own.
	rest, err := r.burdens(ctx, how)
	for _, b := range rest {
		if b.remove != nil {
			err = errors.Join(err, b.remove())
		}
	}
	removed = []string{}
	for _, b := range before {
		if !slices.ContainsFunc(rest, func(other burden) bool { return other.what == b.what && other.remove == nil }) {
			removed = append(removed, b.what)
		}
	}
	return removed, err
}

func (r *run) admitToSeal() error {
	h, root, join := r.host, r.Settings.Root, r.state.Join
	joined := join != nil && join.Attempted && !join.Left && !r.cloned()
	switch {
	case len(h.Others) > 0 || h.RancherPod != "":
		return fault.New(fault.Refused, "another Kubernetes, or Rancher itself, is set up here").Fix("Build the template from a host without it.")
	case (joined || h.Has(inventory.Kubelet) || h.Distribution() != "") && (root.Live() || !r.forced()):
		return fault.New(fault.Refused, "this host is a member of a cluster, or may be one").
			Fix("Delete the node in Rancher and run \"nodegate clean --force\" first. For a mounted copy of a member, use --root with --force.")
	case !r.forced() && (h.HasEtcdData() || r.quarantineHasEtcdData()):
		return fault.New(fault.Refused, "this host has etcd data, here or in a quarantine, and sealing deletes that for good").
			Fix("Copy it elsewhere if it is needed, then use --force.")
	}
	return nil
}

func (r *run) quarantineHasEtcdData() (found bool) {
	dir, err := r.Settings.Root.Path(state.Quarantines)
	if err != nil {
		return true
	}
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		found = found || inventory.IsDatastore(path) || err != nil && !errors.Is(err, fs.ErrNotExist)
		return nil
	})
	return found
}

func (r *run) burdens(ctx context.Context, how SealOptions) (found []burden, err error) {
	if err := r.takeInventory(ctx); err != nil {
		return nil, err
	}
	root := r.Settings.Root
	for _, c := range r.host.Containers {
		found = append(found, burden{what: "the container " + c.Name})
	}
	if sign := r.host.Distribution(); sign != "" {
		found = append(found, burden{what: sign})
	}
	for _, p := range r.host.Paths {
		if p.Disposal == inventory.Quarantine && p.Name != inventory.NodePassword {
			found = append(found, burden{what: p.Name})
		}
	}
	for _, file := range identityFiles {
		if root.Exists(file) && !root.IsSymlink(file) {
			found = append(found, burden{file, func() error { return root.Remove(file) }})
		}
	}
	if len(root.Match(state.Quarantines+"/*")) > 0 {
		found = append(found, burden{state.Quarantines, func() error { return cleanup.Discard(ctx, root, state.Quarantines) }})
	}
	if id := root.Text(machineIDFile); id != "" && id != "uninitialized" {
		// Empty, not missing: systemd then makes a new id without treating the boot as a first one.
		found = append(found, burden{machineIDFile, func() error {
			path, err := root.Path(machineIDFile)
			if err != nil {
				return err
			}
			return os.Truncate(path, 0)
		}})
	}
	if how.KeepTokens {
		return found, nil
	}
	files, err := config.FindTokens(root)
	if err != nil {
		return nil, fault.New(fault.Usage, "%w", err)
	}
	for _, file := range files {
		b := burden{"a token in " + file.Path, func() error { return root.Remove(file.Path) }}
		if file.Outside {
			b.remove = nil
		} else if len(file.Without) > 0 {
			b.remove = func() error { return root.WriteFile(file.Path, file.Without, 0o600) }
		}
		found = append(found, b)
	}
	return found, nil
}
