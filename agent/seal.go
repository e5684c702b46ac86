//go:build linux

package agent

import (
	"cmp"
	"context"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/seal"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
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
	return cmp.Or(s.unsafe, fault.Unseen(s.searched, "the host is safe to clone"))
}

// Seal makes a host safe to clone. It keeps images, and settings other than tokens and logins.
func Seal(ctx context.Context, o Options, how SealOptions) (*Sealed, error) {
	// Verifying is seal's dry run.
	o.DryRun = how.Verify
	return run(ctx, o, func(ctx context.Context, reporter *status.Reporter) (*Sealed, error) {
		h, err := host.Open(ctx, reporter, o.host(host.Exclusive))
		if err != nil {
			return nil, err
		}
		defer h.Close()
		search := &seal.Search{ConfigFile: how.ConfigFile, KeepTokens: how.KeepTokens, KeepLogins: how.KeepLogins}
		found, before, err := findResidue(ctx, h, search)
		if err != nil {
			return nil, err
		}
		left := before
		err = h.Change(func() (err error) {
			if err = sealHost(ctx, h, found, search, cmp.Or(how.Reports, o.Settings), o.Version); err == nil {
				_, left, err = findResidue(ctx, h, search)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		keys, err := seal.AuthorizedKeys(found.Root)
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
func findResidue(ctx context.Context, h *host.Host, search *seal.Search) (*inventory.Host, []seal.Residue, error) {
	found, err := h.Inventory(ctx)
	if err != nil {
		return nil, nil, err
	}
	residue, err := search.Find(found)
	return found, residue, err
}

// sealHost cleans the host, and then removes the residue, which includes the quarantine and the state of that cleanup.
func sealHost(ctx context.Context, h *host.Host, found *inventory.Host, search *seal.Search, reportTo *config.Settings, version string) error {
	q := h.Inquiry(hoststate.Seal, found, nil)
	q.Intent.QuarantinedEtcd = state.QuarantineHasEtcdData(found.Root)
	decision := q.Decide(ctx)
	if decision.Refusal != nil {
		return decision.Refusal
	}
	if len(found.Paths)+len(found.Containers) > 0 {
		plan, err := cleanup.Plan(ctx, found)
		if err != nil {
			return err
		}
		if _, err := wipeAndReport(ctx, h, host.Order{Inquiry: q, Decision: decision, Plan: plan}, reportTo, version); err != nil {
			return err
		}
	}
	// Every clone would serve these metrics as its own.
	if err := fleet.Textfiles(reportTo.Report.TextfileDir).RemoveAll(); err != nil {
		return err
	}
	if err := h.Ledger.SaveTemplate(true); err != nil {
		return err
	}
	return search.Remove(ctx, found)
}
