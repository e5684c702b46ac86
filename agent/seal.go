package agent

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/nodegate/nodegate/agent/internal/template"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/preflight/cleanup"
)

// SealOptions says how to seal.
type SealOptions struct {
	// Verify reports what is left, and changes nothing.
	Verify bool
	// KeepTokens is for a template whose clones are meant to join with the token that it has.
	KeepTokens bool
	// ConfigFile is a config to take tokens out of, besides the one in /etc/nodegate.
	ConfigFile string
}

// Sealed lists what seal removed, and what a template must not carry that is still there.
type Sealed struct {
	Removed []string `json:"removed"`
	Left    []string `json:"left"`
}

// Seal makes a host safe to clone. It keeps images, and settings other than tokens.
// If anything unsafe is left, it returns both a result and an error.
func Seal(ctx context.Context, o Options, how SealOptions) (*Sealed, error) {
	o.DryRun = how.Verify
	r, ctx, done, err := beginAside(ctx, o)
	if err != nil {
		return nil, err
	}
	defer done()
	search := &template.Search{ConfigFile: how.ConfigFile, KeepTokens: how.KeepTokens}
	before, err := r.findResidue(ctx, search)
	if err != nil {
		return nil, err
	}
	left := before
	if !how.Verify {
		if err := r.seal(ctx, search); err != nil {
			return nil, r.timedOut(ctx, err)
		}
		if left, err = r.findResidue(ctx, search); err != nil {
			return nil, err
		}
	}
	return &Sealed{Removed: template.Names(before, left), Left: template.Names(left, nil)}, template.Unsafe(left)
}

func (r *run) findResidue(ctx context.Context, search *template.Search) ([]template.Residue, error) {
	if err := r.takeInventory(ctx); err != nil {
		return nil, err
	}
	return search.Find(r.host)
}

// seal cleans the host, and then removes the residue, which includes the quarantine and the state of that cleanup.
func (r *run) seal(ctx context.Context, search *template.Search) error {
	if err := r.admitToSeal(); err != nil {
		return err
	}
	if len(r.host.Paths)+len(r.host.Containers) > 0 {
		if _, err := cleanup.Plan(ctx, r.host); err != nil {
			return err
		}
		if err := r.runCleanup(ctx, nil); err != nil {
			return err
		}
	}
	if err := r.lock.SaveTemplate(r.Settings.Root, true); err != nil {
		return err
	}
	return search.Remove(ctx, r.host)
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
