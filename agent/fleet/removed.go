package fleet

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file marks the reports of removed nodes' hosts as left, since those hosts may be dead. A failure is only logged.

// parallelWrites is how many reports are written at once.
const parallelWrites = 10

// Removed marks reports while a removal goes on. It works in the background, so that a slow store holds no removal up.
type Removed struct {
	// Nodes lists the nodes that have been added.
	Nodes rancher.Nodes

	hosts   Hosts
	pending sync.WaitGroup
	// mu guards marked, which holds the hosts whose reports were found.
	mu     sync.Mutex
	marked map[string]bool
}

// NewRemoved returns an empty list of removed nodes. The caller must close it.
func (h Hosts) NewRemoved() *Removed { return &Removed{hosts: h, marked: map[string]bool{}} }

// Add starts to mark the reports of nodes whose deletion Rancher has accepted.
func (r *Removed) Add(ctx context.Context, nodes ...rancher.Node) {
	r.Nodes = append(r.Nodes, nodes...)
	r.pending.Go(func() {
		r.hosts.markWhere(ctx, nodes, func(report Stored) bool {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.marked[report.Host] = true
			return true
		})
	})
}

// Close waits for the marks, and repeats those that have failed, or that a host's "health --watch" has overwritten while its node
// was going. On RKE1 a report goes by its node's name, which may be a new host's by now, so there it repeats only the overwritten ones.
func (r *Removed) Close(ctx context.Context) {
	byMachine := r.hosts.Cluster.Info.RKE == nil
	if r.pending.Wait(); ctx.Err() == nil && (byMachine || len(r.marked) > 0) {
		r.hosts.markWhere(ctx, r.Nodes, func(report Stored) bool { return byMachine || r.marked[report.Host] && report.Health != nil })
	}
}

// MarkLeft marks the reports of nodes that have gone, and returns when that is done.
func (h Hosts) MarkLeft(ctx context.Context, nodes ...rancher.Node) {
	h.markWhere(ctx, nodes, func(Stored) bool { return true })
}

// markWhere marks those of the nodes' reports that fit. It goes on for a moment after ctx has ended, since no later run could
// tell which reports were those nodes'.
func (h Hosts) markWhere(run context.Context, nodes rancher.Nodes, fits func(Stored) bool) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(run))
	defer cancel()
	defer context.AfterFunc(run, func() { time.AfterFunc(lastWords, cancel) })()
	warn := func(whose string, err error) {
		h.Cluster.Log.WithField(status.ReasonField, string(reasonNotSent)).Warnf("could not mark the report of %s as left: %v", whose, err)
	}
	found, err := h.of(ctx, nodes...)
	if err != nil {
		warn(nodes.Names(), err)
	}
	var writes errgroup.Group
	writes.SetLimit(parallelWrites)
	for _, stored := range slices.DeleteFunc(found, func(report Stored) bool { return !fits(report) }) {
		writes.Go(func() error {
			report := stored.Report
			markLeft(&report)
			report.Time = time.Now().UTC()
			if err := stored.store.Write(ctx, report); err != nil {
				warn(report.NodeName, err)
			}
			return nil
		})
	}
	// Each write has logged its own failure.
	_ = writes.Wait()
}
