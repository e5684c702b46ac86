//go:build linux

package fleet

import (
	"cmp"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/health"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
)

// Watcher turns the looks of "health --watch" into the host's report, whenever no other run speaks for the host.
type Watcher struct {
	settings *config.Settings
	version  string
	log      logrus.FieldLogger
	// reporter is nil while the watcher is silent.
	reporter *Reporter
	// spokeForNode means that the last report which the watcher sent was that of a node.
	spokeForNode bool
}

// WatchReporter returns a watcher that has sent nothing yet.
func WatchReporter(s *config.Settings, version string, log logrus.FieldLogger) *Watcher {
	return &Watcher{settings: s, version: version, log: log}
}

// Saw reports one look. While a join runs or has failed, the host's report is the join's.
func (w *Watcher) Saw(look *health.Report, l *state.Ledger) {
	join, membership := l.Join(), look.Checks[0].Reason
	switch {
	case state.Running(w.settings.Root):
		w.Close()
	case membership == health.NotANode:
		// A cleanup erases the saved run, so a run that is saved now is a later join's.
		if w.spokeForNode && (l.LastRun().Phase == "" || join != nil && join.Left) {
			w.open().Left(l)
		}
		w.spokeForNode = false
		w.Close()
		if err := Textfiles(w.settings.Report.TextfileDir).removeHealth(); err != nil {
			w.log.WithField(status.ReasonField, string(reasonNotSent)).Warn(err)
		}
	case join != nil && join.Joined && !join.Left, join == nil && membership == "":
		w.spokeForNode = true
		w.open().health(look, l)
	default:
		w.Close()
	}
}

func (w *Watcher) open() *Reporter {
	if w.reporter == nil {
		w.reporter = StartReporter(w.settings, w.version, watchPace(), w.log)
	}
	return w.reporter
}

// Close sends the last report, and ends its repeats. A later look starts them again.
func (w *Watcher) Close() {
	if w.reporter != nil {
		w.reporter.Close(false)
		w.reporter = nil
	}
}

// health reports one look at a host that once joined.
func (r *Reporter) health(look *health.Report, l *state.Ledger) {
	summary := &Health{Healthy: look.Healthy}
	for _, c := range look.Checks {
		summary.Checks = append(summary.Checks, HealthCheck{ID: c.ID, Status: string(c.Status), Reason: c.Reason})
	}
	r.update(func(latest *Report) {
		r.addJoin(latest, l)
		latest.State, latest.Phase, latest.Registered = Joined, status.Joined, true
		if look.Denied() {
			markLeft(latest)
		}
		latest.NodeName, latest.Health = cmp.Or(look.NodeName, latest.NodeName), summary
		latest.Reason, latest.Message, latest.Remedy = "", "", ""
		if err := look.Unmet(); err != nil {
			latest.Reason, latest.Message, latest.Remedy = fault.ReasonOf(err), err.Error(), fault.RemedyOf(err)
		}
	})
}
