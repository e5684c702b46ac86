package join

import (
	"context"
	"fmt"
	"strings"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/images"
	"github.com/nodegate/nodegate/preflight/node"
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
		return fault.Unseen(false, "these images are staged: "+strings.Join(s.lacking, ", "))
	}
	return fault.Unseen(s.looked, "the images are staged")
}

// Pull stages images for a template. It asks the server only if there is an API token.
func Pull(ctx context.Context, h *host.Host, t *cluster.Target) (*Staged, error) {
	if err := aimPull(ctx, h, t); err != nil {
		return nil, err
	}
	stager := stagerFor(h, t, nil)
	own, err := stager.ClusterImages(ctx)
	if err != nil {
		return nil, fmt.Errorf("asking Rancher for the cluster's images: %w", err)
	}
	wanted := append(stager.Requested(), own...)
	switch {
	case len(wanted)+len(t.Settings.ImageArchives) == 0:
		return nil, fault.Usage.New("nothing-to-pull", "there is nothing to pull").
			Fix("Give an RKE1 join command, --image, --image-list or --archive. For RKE2 and K3s, give --kubernetes-version or an API token.")
	case t.Traits().NeedsDocker && h.Docker == nil:
		return nil, fault.Check.New("docker-missing", "there is no Docker engine to pull into").
			Fix("Install Docker. For RKE2 and K3s, give --kubernetes-version.")
	}
	staged, err := pull(ctx, h, stager, wanted)
	if err != nil {
		return nil, err
	}
	if staged.Archives, err = stager.Archives(ctx); err != nil {
		return nil, err
	}
	if err := h.Ledger.SaveTemplate(false); err != nil {
		return nil, err
	}
	return staged, nil
}

// aimPull asks Rancher's API for the cluster's version and registry, if it can, and settles the join method.
func aimPull(ctx context.Context, h *host.Host, t *cluster.Target) error {
	if t.Settings.APIToken != "" && t.NamesCluster() {
		if err := t.AwaitDetails(ctx); err != nil {
			return err
		}
	}
	if t.HasCommand() {
		return nil
	}
	kind, err := stagerFor(h, t, nil).Kind(ctx)
	if kind == node.RKE1 || kind == "" && h.Docker != nil {
		t.Assume(cluster.RKE1)
	}
	t.Assume(cluster.SystemAgent)
	return err
}

// pull fetches the missing images, and then looks for them all on the host.
func pull(ctx context.Context, h *host.Host, stager Stager, wanted []string) (staged *Staged, err error) {
	takeInventory := h.WithoutContainers
	if stager.Target.Traits().NeedsDocker {
		// This also waits for a Docker that is still starting.
		takeInventory = h.Inventory
	}
	if stager.Host, err = takeInventory(ctx); err != nil {
		return nil, err
	}
	store, err := stager.Store(ctx)
	if err != nil {
		return nil, err
	}
	var pulled []string
	if err := h.Change(func() (err error) { pulled, err = store.Ensure(ctx, wanted); return err }); err != nil {
		return nil, err
	}
	lacking, err := store.Missing(ctx, wanted)
	if err != nil {
		return nil, err
	}
	if h.DryRun {
		pulled = lacking
	}
	return &Staged{Images: append([]string{}, wanted...), Pulled: append([]string{}, pulled...), DryRun: h.DryRun, looked: true, lacking: lacking}, nil
}
