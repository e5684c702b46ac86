package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/rancher"
)

// parallelRequests is how many clusters are listed, or reports deleted, at once.
const parallelRequests = 8

// Options says what a Reader shows and does. At most one of Prune and WaitFor may be set.
type Options struct {
	Filter Filter
	// StaleAfter, if not zero, is the age at which any report is stale.
	StaleAfter time.Duration
	// Prune deletes the selected reports that are stale, or from hosts that have left.
	Prune bool
	// WaitFor, if not zero, is how many hosts Await waits for.
	WaitFor int
	// Watch, if set, is given each reading of the fleet, or the reason why there is none.
	Watch func(*View, error)
}

func (how Options) validate(s *config.Settings) error {
	usage := func(problem, remedy string) error { return fault.Usage.New("fleet-usage", "%s", problem).Fix(remedy) }
	switch {
	case !s.Lease.Enabled() && s.APIToken == "":
		return usage("there is nothing to read the fleet from",
			"Give --lease-kubeconfig or --lease-token-file for the hosts' reports, --server and --api-token-file for Rancher's nodes, or both.")
	case s.APIToken != "" && s.Server == "":
		return usage("there is an API token, but no server to use it with", "Give --server, or the join command.")
	case how.WaitFor < 0 || how.StaleAfter < 0:
		return usage("--wait and --stale-after cannot be negative", "See: nodegate fleet --help")
	case how.Prune && (how.WaitFor > 0 || how.Watch != nil):
		return usage("--prune does not go with --wait or --watch", "Prune first, in a run of its own.")
	case how.WaitFor > 0 && s.APIToken != "" && how.Filter.Cluster == "" && s.Token == "":
		return usage("--wait would count the nodes of every cluster that the API token sees", "Name the cluster with --cluster, or give its join command.")
	case how.WaitFor > 0 && len(how.Filter.States)+len(how.Filter.Reasons) > 0:
		return usage("--wait does not go with --state or --reason, which would hide the hosts that end the wait",
			"Select hosts with --cluster, --name or --role.")
	}
	return how.Filter.validate()
}

// Reader reads the fleet from the lease store and from Rancher, as far as the settings name them.
type Reader struct {
	Options
	// Patience is how long a source that does not answer is tried again within one reading.
	Patience time.Duration

	access cluster.Access
	// began is when a wait began, so that a long one keeps counting the hosts that joined early in it. It is zero for other runs.
	began time.Time
}

// NewReader refuses options that do not go together, or with the settings. It connects to nothing.
func NewReader(s *config.Settings, log logrus.FieldLogger, how Options) (*Reader, error) {
	how.Filter.Cluster = cmp.Or(how.Filter.Cluster, s.Cluster)
	r := &Reader{Options: how, access: cluster.AccessFor(s, log)}
	if r.Patience = r.access.Timing().Poll; how.WaitFor > 0 {
		r.began = time.Now()
	}
	return r, how.validate(s)
}

// Close closes the idle connections to Rancher.
func (r Reader) Close() { r.access.Link.Close() }

// Read returns the fleet as it is now. It fails only if no source could be read.
func (r Reader) Read(ctx context.Context) (*View, error) {
	e := evidence{staleAfter: r.StaleAfter, askedRancher: r.access.Settings.APIToken != ""}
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
	if r.access.Settings.Lease.Enabled() {
		read(retry.Wait{Reason: "lease-store-unreachable", What: "the lease store"}, func() error {
			store, err := openStore(ctx, r.access)
			if err == nil {
				e.reports, err = store.List(ctx)
			}
			return err
		})
	}
	if e.askedRancher {
		read(retry.Wait{Reason: "fleet-incomplete", What: "Rancher's list of nodes"}, func() error { return r.readRancher(ctx, &e) })
	}
	if len(failures) == sources && e.clusters == nil {
		return nil, errors.Join(failures...)
	}
	e.now = time.Now()
	e.began = cmp.Or(r.began, e.now)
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
// sees. With no lease store configured, it adds the reports inside those clusters.
// It keeps what it has read even if it then fails.
func (r Reader) readRancher(ctx context.Context, e *evidence) error {
	api, err := r.access.API(ctx)
	if err != nil {
		return err
	}
	clusters, err := r.selectClusters(ctx, api)
	if err != nil {
		return err
	}
	listings := make([]listing, len(clusters))
	inside, unread := make([][]Stored, len(clusters)), make([]error, len(clusters))
	store := r.access.Settings.Lease
	group, listingCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for i, c := range clusters {
		group.Go(func() error {
			if !store.Enabled() {
				inside[i], unread[i] = readInside(listingCtx, api, &c, store.Namespace)
			}
			nodes, err := api.Nodes(listingCtx, &c)
			listings[i] = listing{id: c.ID, name: c.Name, created: c.Created, read: api.Server.Now(), disconnected: c.Disconnected(), nodes: nodes}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if e.clusters = listings; !store.Enabled() {
		e.reports = slices.Concat(inside...)
	}
	if r.Filter.Cluster == "" {
		e.deleted = findDeleted(ctx, api, e)
	}
	for i, c := range clusters {
		err = cmp.Or(err, c.CheckListed(listings[i].nodes), unread[i])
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
	view, err := r.prune(ctx, dryRun)
	if view != nil {
		view.goal = func(*View) error { return err }
	}
	return view, err
}

func (r Reader) prune(ctx context.Context, dryRun bool) (*View, error) {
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
	deleted := make([]bool, len(names))
	group, deleting := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for i, stale := range before.prunable {
		group.Go(func() (err error) {
			deleted[i], err = stale.store.Delete(deleting, stale)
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
