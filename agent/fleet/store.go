package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

// A report is a Lease, because the hosts' account may create and update Leases and nothing else. Every release finds slots
// by the label nodegate.io/slot or by the name nodegate-etcd-CLUSTER. A report has neither, and no holder.
const (
	namePrefix = "nodegate-report-"
	// rehearsalPrefix names a second Lease of the host. A release that knows no rehearsals passes over it, for its name.
	rehearsalPrefix = "nodegate-rehearsal-"
	// reportKey is both the label that marks a report and the annotation that holds its JSON.
	reportKey = "nodegate.io/report"

	pageSize = 500
	// maxHosts is the most reports that are read from one store.
	maxHosts = 100 * pageSize
)

// Store keeps reports in the lease store.
type Store struct{ Client *lease.Store }

func openStore(ctx context.Context, a cluster.Access) (Store, error) {
	leases, err := a.Store(ctx)
	return Store{leases}, err
}

// readInside returns the reports in the store that a cluster may have inside it, so that an API token alone finds them.
// There are none for a token that may not look, nor while Rancher cannot reach the cluster, which its nodes' rows then say.
func readInside(ctx context.Context, api rancher.Client, c *rancher.Cluster, namespace string) ([]Stored, error) {
	if c.Disconnected() {
		return nil, nil
	}
	leases, err := lease.Inside(api, c, namespace)
	if err != nil {
		return nil, err
	}
	reports, err := Store{leases}.List(ctx)
	if err != nil && !lease.Denied(err) && !lease.HasStatus(err, http.StatusNotFound) {
		return nil, fmt.Errorf("looking for reports in the cluster %s: %w", c.Name, err)
	}
	return reports, nil
}

// Stored is a report as it was read from the store.
type Stored struct {
	Report
	// Created and Written are when the host first and last reported, by the API server's clock.
	Created, Written time.Time
	// Unreadable means that the Lease holds no report that this release understands. Only Host and the times are then set.
	Unreadable bool

	// store is where the report was read, and name and version are its Lease's.
	store         Store
	name, version string
}

// Write saves a host's report. It writes nothing if the store got the same news a short while ago,
// as it has from a join that systemd keeps starting and that keeps failing in the same way.
func (s Store) Write(ctx context.Context, r Report) error {
	name := namePrefix + r.Host
	if r.State.isRehearsal() {
		name = rehearsalPrefix + r.Host
	}
	l, err := s.Client.Get(ctx, name)
	if lease.HasStatus(err, http.StatusNotFound) {
		return save(ctx, s.Client.Create, &coordination.Lease{ObjectMeta: meta.ObjectMeta{Name: name}}, r)
	}
	if err != nil {
		return err
	}
	// Both times are from this host's clock. A rehearsal is always written, since it counts only if it is newer than the last join.
	if old := decode(l); !r.State.isRehearsal() && old.sameNews(r) && r.Time.Sub(old.Time).Abs() < heartbeat-time.Minute {
		return nil
	}
	return save(ctx, s.Client.Update, l, r)
}

func save(ctx context.Context, write func(context.Context, *coordination.Lease) (*coordination.Lease, error), l *coordination.Lease, r Report) error {
	content, err := json.Marshal(r)
	if err != nil {
		return err
	}
	meta.SetMetaDataLabel(&l.ObjectMeta, reportKey, "true")
	meta.SetMetaDataAnnotation(&l.ObjectMeta, reportKey, string(content))
	_, err = write(ctx, l)
	return err
}

// List reads every report.
func (s Store) List(ctx context.Context) (reports []Stored, err error) {
	options := meta.ListOptions{LabelSelector: reportKey, Limit: pageSize}
	for range maxHosts / pageSize {
		page, err := s.Client.List(ctx, options)
		if err != nil {
			return nil, err
		}
		for i := range page.Items {
			// The name is checked too, so that a slot which somebody has labelled as a report is never pruned.
			if name := page.Items[i].Name; strings.HasPrefix(name, namePrefix) || strings.HasPrefix(name, rehearsalPrefix) {
				report := decode(&page.Items[i])
				report.store = s
				reports = append(reports, report)
			}
		}
		if page.Continue == "" {
			return reports, nil
		}
		options.Continue = page.Continue
	}
	return nil, fault.Rejected.New("too-many-reports", "the lease store has more than %d reports", maxHosts).
		Fix("Give each group of clusters its own lease.namespace.")
}

func decode(l *coordination.Lease) Stored {
	stored := Stored{Created: l.CreationTimestamp.Time, name: l.Name, version: l.ResourceVersion}
	err := json.Unmarshal([]byte(l.Annotations[reportKey]), &stored.Report)
	host, fits := strings.TrimPrefix(l.Name, namePrefix), slices.Contains(reportedStates, stored.State)
	if rehearser, ok := strings.CutPrefix(l.Name, rehearsalPrefix); ok {
		host, fits = rehearser, stored.State.isRehearsal()
	}
	if err != nil || stored.Format != Format || !fits {
		stored.Report, stored.Unreadable = Report{}, true
	}
	stored.Host = host
	stored.Report = stored.bounded()
	// The API server notes the time of each change in managedFields, from Kubernetes 1.18. Before that there is only the host's word.
	for _, entry := range l.ManagedFields {
		if entry.Time != nil {
			stored.Written = later(stored.Written, entry.Time.Time)
		}
	}
	if stored.Written.IsZero() {
		stored.Written = later(stored.Time, l.CreationTimestamp.Time)
	}
	return stored
}

// Delete deletes a report, unless its host has written another since it was read. The hosts' own account may not do this.
func (s Store) Delete(ctx context.Context, r Stored) (deleted bool, err error) {
	err = s.Client.Delete(ctx, r.name, r.version)
	switch {
	case err == nil, lease.HasStatus(err, http.StatusNotFound):
		return true, nil
	case lease.HasStatus(err, http.StatusConflict):
		return false, nil
	case lease.HasStatus(err, http.StatusForbidden):
		return false, fault.Rejected.New("prune-denied", "deleting a report: %w", err).
			Fix("The hosts' credentials may delete nothing. Prune with those that you ran \"lease init\" with.")
	}
	return false, fmt.Errorf("deleting the report %s: %w", r.name, err)
}
