package agent

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/seal"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// SealOptions says how to seal.
type SealOptions struct {
	// Verify reports what is left, and changes nothing.
	Verify bool
	// KeepTokens is for a template whose clones are meant to join with the token that it has.
	KeepTokens bool
	// KeepLogins is for a template whose clones are meant to share its logins to registries, proxies and webhooks.
	KeepLogins bool
	// ConfigFile is a config to take secrets out of, besides the one in /etc/nodegate.
	ConfigFile string
	// Reports, if set, are the settings that say where the host has reported to. A template's own settings are not loaded.
	Reports *config.Settings
}

// Sealed lists what seal removed, and what a template must not carry that is still there.
type Sealed struct {
	Removed []string `json:"removed"`
	Left    []string `json:"left"`
	// AuthorizedKeys are the SSH keys that every clone will trust.
	AuthorizedKeys []seal.AuthorizedKey `json:"authorizedKeys"`

	// searched is set once the host has been searched to the end, and unsafe is what that search found.
	searched bool
	unsafe   error
}

// Unmet returns an error unless a search has found nothing that a template must not carry.
func (s *Sealed) Unmet() error {
	return cmp.Or(s.unsafe, unseen(s.searched, "the host is safe to clone"))
}

// Seal makes a host safe to clone. It keeps images, and settings other than tokens and logins.
func Seal(ctx context.Context, o Options, how SealOptions) (*Sealed, error) {
	// Verifying is seal's dry run.
	o.DryRun = how.Verify
	return withSession(ctx, o, exclusive, func(ctx context.Context, s *session) (*Sealed, error) {
		search := &seal.Search{ConfigFile: how.ConfigFile, KeepTokens: how.KeepTokens, KeepLogins: how.KeepLogins}
		host, before, err := s.findResidue(ctx, search)
		if err != nil {
			return nil, err
		}
		left := before
		if !how.Verify {
			if err := s.seal(ctx, host, search, cmp.Or(how.Reports, o.Settings)); err != nil {
				return nil, err
			}
			if _, left, err = s.findResidue(ctx, search); err != nil {
				return nil, err
			}
		}
		keys, err := seal.AuthorizedKeys(host.Root)
		if err != nil {
			return nil, err
		}
		return &Sealed{
			Removed: seal.Names(before, left), Left: seal.Names(left, nil), AuthorizedKeys: keys,
			searched: true, unsafe: seal.Unsafe(left),
		}, nil
	})
}

// findResidue takes the inventory, and returns it with all that a template must not carry.
func (s *session) findResidue(ctx context.Context, search *seal.Search) (*inventory.Host, []seal.Residue, error) {
	host, err := s.survey.Inventory(ctx)
	if err != nil {
		return nil, nil, err
	}
	residue, err := search.Find(host)
	return host, residue, err
}

// seal cleans the host, and then removes the residue, which includes the quarantine and the state of that cleanup.
func (s *session) seal(ctx context.Context, found *inventory.Host, search *seal.Search, reportTo *config.Settings) error {
	c := s.caseFor(hoststate.Seal, s.target, found)
	c.Intent.QuarantinedEtcd = quarantineHasEtcdData(found.Root)
	q := c.Inquiry()
	decision := q.Decide(ctx)
	if decision.Refusal != nil {
		return decision.Refusal
	}
	if len(found.Paths)+len(found.Containers) > 0 {
		plan, err := cleanup.Plan(ctx, found)
		if err != nil {
			return err
		}
		if _, err := s.wipeAndReport(ctx, s.target, reportTo, host.Order{Inquiry: q, Decision: decision, Plan: plan}); err != nil {
			return err
		}
	}
	// Every clone would serve these metrics as its own.
	if err := fleet.Textfiles(reportTo.Report.TextfileDir).RemoveAll(); err != nil {
		return err
	}
	if err := s.ledger.SaveTemplate(true); err != nil {
		return err
	}
	return search.Remove(ctx, found)
}

// quarantineHasEtcdData reports whether any quarantine holds a datastore. A part that cannot be read counts as one.
func quarantineHasEtcdData(root hostfs.Root) (found bool) {
	dir, err := root.Path(state.Quarantines)
	if err != nil {
		return true
	}
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		found = found || inventory.IsDatastore(path) || err != nil && !errors.Is(err, fs.ErrNotExist)
		return nil
	})
	return found
}
