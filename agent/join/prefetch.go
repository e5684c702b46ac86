package join

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/distribution/reference"
	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/images"
	"github.com/nodegate/nodegate/preflight/node"
)

// Prefetch pulls the installer and runtime images of RKE2 or K3s while a registered host waits for its plan.
type Prefetch struct {
	stager Stager
	cancel context.CancelFunc
	done   sync.WaitGroup

	// folders and pulled may be read once done.
	folders images.Folders
	pulled  []string
}

// StartPrefetch begins the pulls in the background. askVersion fetches the cluster's Kubernetes version, if the settings lack it.
func (g Stager) StartPrefetch(ctx context.Context, askVersion func(context.Context) (string, error)) *Prefetch {
	p := &Prefetch{stager: g}
	// The run's status must go on showing the wait for the plan, and not the waits of these pulls.
	ctx, p.cancel = context.WithCancel(retry.Listen(ctx, func(fault.Reason, string) {}))
	p.done.Go(func() {
		// A running cluster makes the plan within seconds. A pull that is cut off so soon would only count against the registry's limit.
		if !g.Target.Settings.Prefetch || retry.Sleep(ctx, g.Target.Timing().Prefetch) != nil {
			return
		}
		if err := p.run(ctx, askVersion); err != nil && ctx.Err() == nil {
			g.warnUnstaged(err)
		}
	})
	return p
}

func (p *Prefetch) run(ctx context.Context, askVersion func(context.Context) (string, error)) (err error) {
	g := p.stager
	version := g.Target.Settings.KubernetesVersion
	if distribution, _ := images.DistributionImages(version); distribution == "" {
		if version, err = askVersion(ctx); err != nil {
			return err
		}
	}
	distribution, wanted := images.DistributionImages(version)
	p.folders = g.folders(ctx, distribution)
	// Behind an air gap every try fails, which is nothing that an operator has to see each time.
	silent := logrus.New()
	silent.SetOutput(io.Discard)
	p.folders.Log = silent
	// One image at a time, and the installer first: a pull that the plan cuts off is lost, and the agent needs the installer first.
	for _, image := range g.inDefaultRegistry(wanted) {
		pulled, err := p.folders.Ensure(ctx, []string{image})
		if err != nil {
			return err
		}
		if len(pulled) > 0 {
			g.Log.Infof("pulled %s while waiting", image)
			p.pulled = append(p.pulled, image)
		}
	}
	return nil
}

// Stop gives up what has not arrived, so that a plan is never held up. It can be repeated.
func (p *Prefetch) Stop() {
	p.cancel()
	p.done.Wait()
}

// FollowPlan stops the pulls, and makes what is staged fit the plan.
func (p *Prefetch) FollowPlan(plan *node.Plan) {
	p.Stop()
	g := p.stager
	registry := plan.Registry
	if prefix, _, found := strings.Cut(plan.InstallerImage, "/rancher/system-agent-installer-"); found && registry == "" {
		// A worker's plan does not name the registry, which RKE2 learns from its server. The installer image shows it.
		registry = prefix
	}
	_, planned := images.DistributionImages(plan.Version)
	for i, image := range planned {
		planned[i] = fullName(withRegistry(registry, image))
	}
	planned = append(planned, fullName(plan.InstallerImage))
	var failures error
	var kept []string
	for _, image := range p.pulled {
		if slices.Contains(planned, fullName(image)) {
			kept = append(kept, image)
			continue
		}
		// RKE2 would prefer a staged runtime from Docker Hub to the one in the cluster's own registry.
		g.Log.Infof("removed the staged %s, because the plan names another registry or version", image)
		failures = errors.Join(failures, p.folders.Discard(image))
	}
	p.pulled = kept
	if err := errors.Join(failures, g.linkIntoDataDir(plan)); err != nil {
		g.warnUnstaged(err)
	}
	images.Folders{Source: g.source()}.WarnIfStale(plan.InstallerImage)
}

// Pulled returns the images that were pulled and kept. It may be called after Stop.
func (p *Prefetch) Pulled() []string { return p.pulled }

func fullName(image string) string {
	if ref, err := reference.ParseDockerRef(image); err == nil {
		return ref.String()
	}
	return image
}

// linkIntoDataDir makes the archives in the distribution's usual folder appear in the plan's data directory, if that is another.
// It links them, since a copy would hold the plan up.
func (g Stager) linkIntoDataDir(plan *node.Plan) error {
	root := g.Target.Settings.Root
	usual, planned := images.Folder(plan.Distribution, ""), images.Folder(plan.Distribution, plan.DataDir)
	if plan.Distribution == "" || usual == planned {
		return nil
	}
	for _, file := range root.Match(usual + "/[^.]*") {
		link := path.Join(planned, path.Base(file))
		if root.Exists(link) {
			continue
		}
		dir, err := root.Path(planned)
		if err != nil {
			return err
		}
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		link = path.Join(dir, path.Base(file))
		// A hard link cannot cross to another disk, which is where a custom data directory usually is.
		if os.Link(root.Literal(file), link) == nil {
			continue
		}
		if err := os.Symlink(file, link); err != nil {
			return err
		}
	}
	return nil
}
