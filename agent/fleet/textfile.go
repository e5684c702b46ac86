package fleet

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

// Textfiles is the directory of node-exporter's textfile collector. A join, a check and "health --watch" are separate processes,
// so each has a file of its own there, and no metric is in two.
type Textfiles string

const (
	joinFile   = "nodegate.prom"
	healthFile = "nodegate-health.prom"
	// rehearsalFile lasts until the host's next join.
	rehearsalFile = "nodegate-rehearsal.prom"
)

// Send replaces the file that the report belongs in, and keeps the other file from contradicting it.
func (dir Textfiles) Send(_ context.Context, r Report) error {
	if r.State.isRehearsal() {
		return dir.write(rehearsalFile, gauges.addRehearsal, r)
	}
	if r.Health == nil {
		err := errors.Join(dir.write(joinFile, gauges.addJoin, r), dir.remove(rehearsalFile))
		if r.State == Left {
			err = errors.Join(err, dir.removeHealth())
		}
		return err
	}
	err := dir.write(healthFile, gauges.addHealth, r)
	// No join runs when a cluster is deleted or restored, so the watcher corrects the join's state. A missing file says neither.
	saved, _ := os.ReadFile(filepath.Join(string(dir), joinFile))
	if saysLeft := bytes.Contains(saved, []byte(`nodegate_state{state="left"} 1`)); saysLeft != (r.State == Left) {
		err = errors.Join(err, dir.write(joinFile, gauges.addJoin, r))
	}
	return err
}

// write replaces one file. The library renames it into place, so node-exporter never reads half.
func (dir Textfiles) write(name string, add func(gauges, Report), r Report) error {
	g := gauges{prometheus.NewRegistry()}
	add(g, r)
	return prometheus.WriteToTextfile(filepath.Join(string(dir), name), g)
}

// removeHealth deletes the metrics of "health --watch", which say nothing of a host that is no node.
func (dir Textfiles) removeHealth() error { return dir.remove(healthFile) }

// RemoveAll deletes all of nodegate's metrics.
func (dir Textfiles) RemoveAll() error {
	return errors.Join(dir.remove(joinFile), dir.remove(rehearsalFile), dir.removeHealth())
}

func (dir Textfiles) remove(name string) error {
	if dir == "" {
		return nil
	}
	if err := os.Remove(filepath.Join(string(dir), name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

type gauges struct{ *prometheus.Registry }

func (g gauges) add(name, help string, labels ...string) *prometheus.GaugeVec {
	gauge := prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: "nodegate", Name: name, Help: help}, labels)
	g.MustRegister(gauge)
	return gauge
}

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}

func (g gauges) addJoin(r Report) {
	g.add("info", "The node, its cluster and the version of nodegate.", "node_name", "cluster_name", "version").
		WithLabelValues(r.NodeName, cmp.Or(r.ClusterName, r.ClusterID), r.Version).Set(1)
	g.add("report_timestamp_seconds", "When this file was written.").WithLabelValues().Set(float64(r.Time.Unix()))
	state := g.add("state", "1 for the state that the host is in, and 0 for the others.", "state")
	for _, s := range reportedStates {
		state.WithLabelValues(string(s)).Set(oneIf(s == r.State))
	}
	g.add("phase", "The phase that the join has reached.", "phase").WithLabelValues(r.Phase).Set(1)
	if r.Reason != "" {
		g.add("reason", "Why the join is waiting, or why it failed.", "reason").WithLabelValues(string(r.Reason)).Set(1)
	}
	g.add("exit_code", "The exit code of the last join, or 0 while one runs.").WithLabelValues().Set(float64(r.ExitCode))
	g.add("attempts", "How often this join has been started.").WithLabelValues().Set(float64(r.Attempts))
	durations := g.add("phase_duration_seconds", "How long each phase of the last join took.", "phase")
	for _, phase := range slices.Sorted(maps.Keys(r.PhaseSeconds)) {
		durations.WithLabelValues(phase).Set(r.PhaseSeconds[phase])
	}
	checks := g.add("checks", "How many checks ended with each status.", "status")
	for status, count := range r.Checks {
		checks.WithLabelValues(status).Set(float64(count))
	}
	failed := g.add("check_failed", "1 for each check that failed.", "check")
	for _, id := range r.FailedChecks {
		failed.WithLabelValues(id).Set(1)
	}
}

func (g gauges) addHealth(r Report) {
	g.add("healthy", "1 if the last look saw the node to be well, and 0 if not.").WithLabelValues().Set(oneIf(r.Health.Healthy))
	g.add("health_timestamp_seconds", "When this file was written.").WithLabelValues().Set(float64(r.Time.Unix()))
	checks := g.add("health_check", "The status of each thing that was looked at, with its reason.", "check", "status", "reason")
	for _, c := range r.Health.Checks {
		checks.WithLabelValues(c.ID, c.Status, string(c.Reason)).Set(1)
	}
}

func (g gauges) addRehearsal(r Report) {
	g.add("would_join", "1 if the last check found that a join would work, and 0 with the reason if not.", "node_name", "reason").
		WithLabelValues(r.NodeName, string(r.Reason)).Set(oneIf(r.State == WouldJoin))
	g.add("rehearsal_timestamp_seconds", "When this file was written.").WithLabelValues().Set(float64(r.Time.Unix()))
}
