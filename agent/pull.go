package agent

import (
	"context"

	"github.com/nodegate/nodegate/agent/internal/method"
	"github.com/nodegate/nodegate/agent/internal/staging"
	"github.com/nodegate/nodegate/agent/internal/target"
	"github.com/nodegate/nodegate/internal/fault"
)

// Staged is what Pull did, or would do.
type Staged struct {
	Images []string `json:"images"`
	Pulled []string `json:"pulled"`
	DryRun bool     `json:"dryRun"`
}

// Pull stages images for a template. It asks the server only if there is an API token.
func Pull(ctx context.Context, o Options) (*Staged, error) {
	return withSession(ctx, o, queued, func(ctx context.Context, s *session) (*Staged, error) {
		t, err := targetToPull(ctx, s.target)
		if err != nil {
			return nil, err
		}
		wanted, err := s.stager(t, nil).Wanted(ctx)
		switch {
		case err != nil:
			return nil, err
		case len(wanted)+len(t.Settings.ImageArchives) == 0:
			return nil, fault.Usage.New("nothing-to-pull", "there is nothing to pull").
				Fix("Give an RKE1 join command, --image, --image-list or --archive. For RKE2 and K3s, give --kubernetes-version or an API token.")
		case t.Traits().NeedsDocker && s.survey.Docker() == nil:
			return nil, fault.Check.New("docker-missing", "there is no Docker engine to pull into").
				Fix("Install Docker. For RKE2 and K3s, give --kubernetes-version.")
		}
		pulled, err := s.pull(ctx, t, wanted)
		if err != nil {
			return nil, err
		}
		return &Staged{Images: append([]string{}, wanted...), Pulled: append([]string{}, pulled...), DryRun: o.DryRun}, s.ledger.SaveTemplate(false)
	})
}

// targetToPull asks Rancher's API for the cluster's version and registry, if it can, and settles the join method.
func targetToPull(ctx context.Context, t target.Target) (_ target.Target, err error) {
	if t.Settings.APIToken != "" && t.NamesCluster() {
		if t, err = t.AwaitToken(ctx); err != nil {
			return t, err
		}
		if t, err = t.AwaitDetails(ctx); err != nil {
			return t, err
		}
	}
	if staging.Distribution(t.Settings) != "" {
		return t.Assuming(method.SystemAgent), nil
	}
	return t.Assuming(method.RKE1), nil
}

// pull fetches the missing images and returns them. A dry run only returns them.
func (s *session) pull(ctx context.Context, t target.Target, wanted []string) ([]string, error) {
	takeInventory := s.survey.WithoutContainers
	if t.Traits().NeedsDocker {
		// This also waits for a Docker that is still starting.
		takeInventory = s.survey.Inventory
	}
	host, err := takeInventory(ctx)
	if err != nil {
		return nil, err
	}
	store, err := s.stager(t, host).Store(ctx)
	if err != nil {
		return nil, err
	}
	if s.options.DryRun {
		return store.Missing(ctx, wanted)
	}
	return store.Ensure(ctx, wanted)
}
