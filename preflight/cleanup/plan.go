// Package cleanup removes what an earlier cluster left, and loses nothing. When unsure, it stops.
package cleanup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/preflight/cleanup/internal/mounts"
	"github.com/nodegate/nodegate/preflight/cleanup/internal/tree"
	"github.com/nodegate/nodegate/preflight/internal/network"
)

// Step is one line of a plan.
type Step struct {
	Action string `json:"action"`
	Target string `json:"target"`
	Note   string `json:"note,omitempty"`
}

// The actions.
const (
	stopUnit        = "stop-unit"
	stopProcess     = "stop-process"
	removeContainer = "remove-container"
	removeNetwork   = "remove-network"
	unmount         = "unmount"
	remove          = "delete"
	quarantine      = "quarantine"
	keep            = "keep"
)

// Plan says what Run would do to the host, or why it would refuse.
func Plan(ctx context.Context, host *inventory.Host) ([]Step, error) {
	if err := checkNamespace(host); err != nil {
		return nil, err
	}
	var steps []Step
	for _, unit := range host.Units {
		if len(unit.Links) > 0 || len(host.Processes) > 0 {
			steps = append(steps, Step{Action: stopUnit, Target: unit.Name})
		}
	}
	for _, p := range host.Processes {
		steps = append(steps, Step{Action: stopProcess, Target: fmt.Sprintf("%s (pid %d)", p.Name, p.PID)})
	}
	for _, c := range host.Containers {
		steps = append(steps, Step{Action: removeContainer, Target: c.Name})
	}
	files, err := planFiles(host)
	if err != nil {
		return nil, err
	}
	steps = append(steps, files.steps()...)
	items, err := planNetwork(ctx, host)
	for _, item := range items {
		if item.Remove == nil {
			files.kept = append(files.kept, Step{Action: keep, Target: item.Name, Note: item.Note})
		} else {
			steps = append(steps, Step{Action: removeNetwork, Target: item.Name, Note: item.Note})
		}
	}
	return append(steps, files.kept...), err
}

// Changes reports whether a plan does anything.
func Changes(steps []Step) bool {
	return slices.ContainsFunc(steps, func(s Step) bool { return s.Action != keep })
}

// Names such as cni0 are used by other software too, so they count only where a cluster is known to have been.
func planNetwork(ctx context.Context, host *inventory.Host) ([]network.Item, error) {
	if !host.Root.Live() || !host.Cluster {
		return nil, nil
	}
	return network.Find(ctx)
}

// checkNamespace guards against unit hardening and "unshare": there, an unmount would change only our own view.
func checkNamespace(host *inventory.Host) error {
	if !host.Root.Live() {
		return nil
	}
	if host.InsideCluster {
		return fault.New(fault.Refused, "nodegate was started from the cluster that it would stop").Fix("Run it from a login shell or a unit of the host.")
	}
	own, _ := os.Readlink("/proc/self/ns/mnt")
	if first, err := os.Readlink("/proc/1/ns/mnt"); err == nil && first != own {
		return fault.New(fault.Refused, "nodegate runs in a private mount namespace, where unmounting would not reach the host").
			Fix("Remove options such as PrivateTmp and ProtectSystem from its unit, or start it with: nsenter -t 1 -m")
	}
	return nil
}

// filePlan holds real paths, which include any --root.
type filePlan struct {
	unmount []string
	remove  []string
	// quarantine pairs each real path with its name on the host.
	quarantine [][2]string
	kept       []Step
	scope      mounts.Scope
}

func planFiles(host *inventory.Host) (*filePlan, error) {
	table, err := mounts.Read()
	if err != nil {
		return nil, fmt.Errorf("reading the mount table: %w", err)
	}
	p := &filePlan{scope: mounts.Scope{}}
	for _, path := range host.Paths {
		full := host.Root.Literal(path.Name)
		err := reachable(table, full, path.Disposal)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil && path.Identity:
			return nil, fault.New(fault.Refused, "%s belongs to an earlier cluster and cannot be moved safely: %w", full, err).
				Fix("Move it aside yourself, then run nodegate again.")
		case err != nil:
			p.kept = append(p.kept, Step{Action: keep, Target: full, Note: err.Error()})
		case path.Disposal == inventory.Quarantine:
			p.quarantine = append(p.quarantine, [2]string{full, path.Name})
		default:
			p.remove, p.scope[full] = append(p.remove, full), path.Disposal == inventory.Detach
		}
	}
	for _, name := range host.StrangeEtcd {
		p.kept = append(p.kept, Step{Action: keep, Target: host.Root.Literal(name), Note: "nothing shows that this etcd was a cluster's"})
	}
	p.unmount = table.Below(p.scope)
	return p, nil
}

// reachable says why a path must be left alone. A symlink or a mount at a known place is an operator's doing.
func reachable(table *mounts.Table, path string, disposal inventory.Disposal) error {
	if table.Has(path) && disposal != inventory.Detach {
		return fmt.Errorf("%s %w", path, tree.ErrMount)
	}
	if disposal == inventory.Quarantine {
		if below := table.Below(mounts.Scope{path: false}); len(below) > 0 {
			return fmt.Errorf("%s %w", below[0], tree.ErrMount)
		}
	}
	dir, err := tree.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	if dir.IsSymlink(filepath.Base(path)) && disposal != inventory.Unlink {
		return fmt.Errorf("%s %w", path, tree.ErrSymlink)
	}
	return nil
}

func (p *filePlan) steps() []Step {
	var steps []Step
	for _, point := range p.unmount {
		steps = append(steps, Step{Action: unmount, Target: point})
	}
	for _, path := range p.remove {
		steps = append(steps, Step{Action: remove, Target: path})
	}
	for _, path := range p.quarantine {
		steps = append(steps, Step{Action: quarantine, Target: path[0]})
	}
	return steps
}
