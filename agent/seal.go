package agent

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/nodegate/nodegate/agent/internal/template"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/hoststate"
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
	q := r.inquiry(hoststate.Seal)
	q.Intent.QuarantinedEtcd = r.quarantineHasEtcdData()
	if r.decision = q.Decide(ctx); r.decision.Refusal != nil {
		return r.decision.Refusal
	}
	if len(r.host.Paths)+len(r.host.Containers) > 0 {
		plan, err := cleanup.Plan(ctx, r.host)
		if err != nil {
			return err
		}
		if err := r.runCleanup(ctx, q, plan); err != nil {
			return err
		}
	}
	if err := r.lock.SaveTemplate(r.Settings.Root, true); err != nil {
		return err
	}
	return search.Remove(ctx, r.host)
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
