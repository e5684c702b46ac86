package agent

import (
	"context"
	"fmt"
	"strings"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/images"
)

// Staged is what Pull did, or would do.
type Staged struct {
	Images []string `json:"images"`
	Pulled []string `json:"pulled"`
	// Archives describes the archives that were given for RKE2 or K3s.
	Archives []images.Archive `json:"archives,omitempty"`
	DryRun   bool             `json:"dryRun"`

	// looked is set once the host's store has been read after the pulls, and lacking holds what was not in it then.
	looked  bool
	lacking []string
}

// Unmet returns an error unless every image was seen on the host in the end. A dry run is asked only to list them.
func (s *Staged) Unmet() error {
	if len(s.lacking) > 0 && !s.DryRun {
		return unseen(false, "these images are staged: "+strings.Join(s.lacking, ", "))
	}
	return unseen(s.looked, "the images are staged")
}

// Pull stages images for a template. It asks the server only if there is an API token.
func Pull(ctx context.Context, o Options) (*Staged, error) {
	return withSession(ctx, o, queued, func(ctx context.Context, s *session) (*Staged, error) {
		t, err := s.targetToPull(ctx)
		if err != nil {
			return nil, err
		}
		stager := s.stager(t, nil)
		own, err := stager.ClusterImages(ctx)
		if err != nil {
			return nil, fmt.Errorf("asking Rancher for the cluster's images: %w", err)
		}
		wanted := append(stager.Requested(), own...)
		switch {
		case len(wanted)+len(t.Settings.ImageArchives) == 0:
			return nil, fault.Usage.New("nothing-to-pull", "there is nothing to pull").
				Fix("Give an RKE1 join command, --image, --image-list or --archive. For RKE2 and K3s, give --kubernetes-version or an API token.")
		case t.Traits().NeedsDocker && s.survey.Docker() == nil:
			return nil, fault.Check.New("docker-missing", "there is no Docker engine to pull into").
				Fix("Install Docker. For RKE2 and K3s, give --kubernetes-version.")
		}
		staged, err := s.pull(ctx, t, wanted)
		if err != nil {
			return nil, err
		}
		if staged.Archives, err = stager.Archives(ctx); err != nil {
			return nil, err
		}
		if err := s.ledger.SaveTemplate(false); err != nil {
			return nil, err
		}
		return staged, nil
	})
}

// targetToPull asks Rancher's API for the cluster's version and registry, if it can, and settles the join method.
func (s *session) targetToPull(ctx context.Context) (t cluster.Target, err error) {
	t = s.target
	if t.Settings.APIToken != "" && t.NamesCluster() {
		if t, err = t.AwaitToken(ctx); err != nil {
			return t, err
		}
		if t, err = t.AwaitDetails(ctx); err != nil {
			return t, err
		}
	}
	if t.HasCommand() {
		return t, nil
	}
	kind, err := s.stager(t, nil).Kind(ctx)
	if kind == images.RKE1 || kind == "" && s.survey.Docker() != nil {
		return t.Assuming(cluster.RKE1), err
	}
	return t.Assuming(cluster.SystemAgent), err
}

// pull fetches the missing images, and then looks for them all on the host. A dry run only looks.
func (s *session) pull(ctx context.Context, t cluster.Target, wanted []string) (*Staged, error) {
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
	var pulled []string
	if !s.options.DryRun {
		if pulled, err = store.Ensure(ctx, wanted); err != nil {
			return nil, err
		}
	}
	lacking, err := store.Missing(ctx, wanted)
	if err != nil {
		return nil, err
	}
	if s.options.DryRun {
		pulled = lacking
	}
	return &Staged{Images: append([]string{}, wanted...), Pulled: append([]string{}, pulled...), DryRun: s.options.DryRun, looked: true, lacking: lacking}, nil
}
