package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/rancher"
)

// parallelRequests is how many clusters are listed, or reports deleted, at once.
const parallelRequests = 8

// Reader reads the fleet. Each source is opened anew for each reading, and is nil if it is not configured.
type Reader struct {
	Reports func(context.Context) (Store, error)
	Rancher func(context.Context) (rancher.Client, error)
	Filter  Filter
	// StaleAfter, if not zero, is the age at which any report is stale.
	StaleAfter time.Duration
	// Patience is how long a source that does not answer is tried again within one reading.
	Patience time.Duration
	// Began is when a wait began, so that a long one keeps counting the hosts that joined early in it. It is zero for other runs.
	Began time.Time
}

// Read returns the fleet as it is now. It fails only if no source could be read.
func (r Reader) Read(ctx context.Context) (*View, error) {
	e := evidence{staleAfter: r.StaleAfter, askedRancher: r.Rancher != nil}
	var unread []string
	var failures []error
	sources := 0
	read := func(source retry.Wait, once func() error) {
		sources++
		pace := retry.Policy{First: 200 * time.Millisecond, Max: 2 * time.Second, Within: r.Patience}
		if err := source.GaveUp(pace.Do(ctx, once)); err != nil {
			unread, failures = append(unread, err.Error()), append(failures, err)
		}
	}
	// Reports are read first, so that Rancher's list is the newer. Otherwise a host that has just joined could look deleted.
	if r.Reports != nil {
		read(retry.Wait{Reason: "lease-store-unreachable", What: "the lease store"}, func() error {
			store, err := r.Reports(ctx)
			if err == nil {
				e.reports, err = store.List(ctx)
			}
			return err
		})
	}
	if r.Rancher != nil {
		read(retry.Wait{Reason: "fleet-incomplete", What: "Rancher's list of nodes"}, func() error { return r.readRancher(ctx, &e) })
	}
	if len(failures) == sources && e.clusters == nil {
		return nil, errors.Join(failures...)
	}
	e.now = time.Now()
	e.began = cmp.Or(r.Began, e.now)
	filter := r.Filter
	if filter.Cluster != "" && len(e.clusters) == 1 {
		// The filter may have the id, and some hosts know only the name.
		filter.Cluster = e.clusters[0].name
	}
	view := newView(merge(e), filter)
	view.Unread = unread
	return view, nil
}

// readRancher adds to the evidence the nodes of the cluster that the filter names, or else of every cluster that the token
// sees. It keeps what it has read even if it then fails.
func (r Reader) readRancher(ctx context.Context, e *evidence) error {
	api, err := r.Rancher(ctx)
	if err != nil {
		return err
	}
	clusters, err := r.selectClusters(ctx, api)
	if err != nil {
		return err
	}
	listings := make([]listing, len(clusters))
	group, listingCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for i, c := range clusters {
		group.Go(func() error {
			nodes, err := api.Nodes(listingCtx, &c)
			listings[i] = listing{id: c.ID, name: c.Name, created: c.Created, disconnected: c.Disconnected(), nodes: nodes}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	e.clusters = listings
	if r.Filter.Cluster == "" {
		e.deleted = findDeleted(ctx, api, e)
	}
	for i, c := range clusters {
		err = cmp.Or(err, c.CheckListed(listings[i].nodes))
	}
	return err
}

// findDeleted asks Rancher about the clusters that reports name and that it has not listed.
func findDeleted(ctx context.Context, api rancher.Client, e *evidence) map[string]bool {
	// Any host can write any report, so the number of questions needs a limit.
	const mostQuestions = 100
	deleted := map[string]bool{}
	for _, r := range e.reports {
		name := clusterOf(r)
		_, asked := deleted[name]
		isListed := slices.ContainsFunc(e.clusters, func(l listing) bool { return l.holds(r) })
		if asked || isListed || name == "" || len(deleted) == mostQuestions || !network.SameServer(r.Server, api.Server.URL) {
			continue
		}
		// An error proves nothing, and leaves the cluster's reports unconfirmed.
		exists, err := api.HasCluster(ctx, name)
		deleted[name] = err == nil && !exists
	}
	return deleted
}

func (r Reader) selectClusters(ctx context.Context, api rancher.Client) ([]rancher.Cluster, error) {
	if r.Filter.Cluster != "" {
		named, err := cluster.Find(ctx, api, r.Filter.Cluster)
		if err != nil {
			return nil, err
		}
		return []rancher.Cluster{*named}, nil
	}
	clusters, err := api.Clusters(ctx)
	// The cluster "local" is the one that Rancher itself runs in, which no host joins.
	return slices.DeleteFunc(clusters, func(c rancher.Cluster) bool { return c.ID == "local" }), err
}

// Prune deletes the selected reports that are stale or from hosts that have left, and returns the fleet without them.
func (r Reader) Prune(ctx context.Context, dryRun bool) (*View, error) {
	before, err := r.Read(ctx)
	if err != nil {
		return nil, err
	}
	if len(before.Unread) > 0 {
		return before, before.Unmet()
	}
	names := make([]string, len(before.prunable))
	for i, stale := range before.prunable {
		names[i] = cmp.Or(stale.NodeName, stale.Host)
	}
	if dryRun {
		before.Pruned = names
		return before, nil
	}
	store, err := r.Reports(ctx)
	if err != nil {
		return before, err
	}
	deleted := make([]bool, len(names))
	group, deleting := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for i, stale := range before.prunable {
		group.Go(func() (err error) {
			deleted[i], err = store.Delete(deleting, stale)
			return err
		})
	}
	failure := group.Wait()
	after, err := r.Read(ctx)
	after = cmp.Or(after, before)
	for i, name := range names {
		if deleted[i] {
			after.Pruned = append(after.Pruned, name)
		}
	}
	return after, cmp.Or(failure, err)
}

// Follow reads the fleet again and again, and passes each result to seen, until seen says that it is done or ctx ends.
// It pauses for four times as long as a reading took, so that following a large fleet does not burden the servers.
func (r Reader) Follow(ctx context.Context, interval time.Duration, seen func(*View, error) (done bool)) {
	for {
		started := time.Now()
		view, err := r.Read(ctx)
		if ctx.Err() != nil || seen(view, err) || retry.Sleep(ctx, max(interval, min(4*time.Since(started), time.Minute))) != nil {
			return
		}
	}
}

// Reached judges a wait for n hosts. It returns nil once that many have joined, a final fault if one has failed for good,
// and otherwise a retry.Wait.
func (v *View) Reached(n int) error {
	if v.count(Host.HasJoined) >= n && len(v.Unread) == 0 {
		return nil
	}
	if i := slices.IndexFunc(v.judged, Host.FailedForGood); i >= 0 {
		h := v.judged[i]
		return fault.Check.New("fleet-host-failed", "%s has failed and will not try again (%s): %s", h.NodeName, h.Cause(), h.Message).Fix(h.Remedy)
	}
	standing := v.Sentence()
	if len(v.Unread) > 0 {
		standing += "; " + v.Unread[0]
	}
	if len(v.Unplaced) > 0 {
		standing += fmt.Sprintf("; %d more have not learnt their cluster", len(v.Unplaced))
	}
	return retry.Wait{
		Reason: "fleet-joining", What: fmt.Sprintf("%d hosts to join (%s)", n, standing),
		Remedy: "The table says what each host is waiting for. Raise --timeout if they only need longer.",
	}
}
