package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
)

// This file sends the result of "check --report", and decides whether the table shows it. Every place keeps a rehearsal apart
// from the report of the host's join, so neither can replace the other.

// isRehearsal reports whether a state is the result of a check, which says nothing of where the host's join stands.
func (s State) isRehearsal() bool { return s == WouldJoin || s == WouldFail }

// Rehearsal is the report of one check. It sends nothing before Send.
type Rehearsal struct {
	*Reporter
	sinks []Sink
}

// NewRehearsal refuses settings that name no place to report to.
func NewRehearsal(s *config.Settings, version string, log logrus.FieldLogger) (*Rehearsal, error) {
	r := &Rehearsal{Reporter: newReporter(s, version, log)}
	if r.sinks = r.Reporter.sinks(s, nil); len(r.sinks) == 0 {
		return nil, fault.Usage.New("report-nowhere", "--report needs a place to report to, and the settings name none").
			Fix("Give --lease-kubeconfig, or set lease, report.webhook or report.textfileDir. To make a store, run: nodegate lease init")
	}
	return r, nil
}

// Send delivers the check's verdict, and fails unless every place has taken it within the patience.
// isNode means that the host is a member already, or is joining.
func (r *Rehearsal) Send(ctx context.Context, verdict error, isNode bool, patience time.Duration) error {
	defer r.access.Link.Close()
	report := r.latest
	report.Format, report.Time = Format, time.Now().UTC().Truncate(time.Second)
	report.State, report.Phase, report.Registered = WouldJoin, "check", isNode
	switch {
	case verdict != nil:
		report.State, report.ExitCode = WouldFail, int(fault.KindOf(verdict))
		report.Reason, report.Message, report.Remedy = fault.ReasonOf(verdict), verdict.Error(), fault.RemedyOf(verdict)
	case isNode:
		report.Message = "the host has joined already, or is joining"
	case report.Server == "":
		report.Message = "no join command was given, so only the host was checked"
	}
	report = report.redacted(r.secrets)

	var failures []error
	for _, sink := range r.sinks {
		if err := deliver(ctx, sink, report, patience); err != nil {
			kind := fault.Timeout
			if fault.KindOf(err) == fault.Rejected {
				kind = fault.Rejected
			}
			failures = append(failures, kind.New(reasonNotSent, "could not report to %s: %w", sink.Name, err).
				Fix(cmp.Or(fault.RemedyOf(err), "See that this host reaches it, then run the check again.")))
		}
	}
	return errors.Join(failures...)
}

func deliver(ctx context.Context, sink Sink, r Report, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience+sendTimeout)
	defer cancel()
	return retry.Policy{First: 200 * time.Millisecond, Max: 2 * time.Second, Within: patience}.Do(ctx, func() error { return sink.Send(ctx, r) })
}

// withRehearsals adds a row for each rehearsal, and hides one of the two rows of a host that also has a join's.
// A join that is under way, or that has made a node, always stands.
func (x *index) withRehearsals(rows []row, rehearsals []Stored) []row {
	joins := map[string]int{}
	for i, r := range rows {
		joins[r.report.Host] = i
	}
	for i, r := range rehearsals {
		rehearsed := row{Host: fromReport(r), report: &rehearsals[i]}
		rehearsed.Cluster = cmp.Or(r.ClusterName, x.clusterNames[r.ClusterID], r.ClusterID)
		rehearsed.hidden = x.now.Sub(r.Written) > x.lifetime(r) || x.clusterIsGone(r) || x.hasBecomeNode(r)
		if j, found := joins[r.Host]; found && !rehearsed.hidden && mayShareCluster(r, *rows[j].report) {
			rows[j].hidden = rows[j].isOver() && r.Written.After(rows[j].report.Written)
			rehearsed.hidden = !rows[j].hidden
		}
		rows = append(rows, rehearsed)
	}
	return rows
}

// isOver reports whether a join has ended and has left no node behind.
func (r row) isOver() bool {
	return r.State == Left || !r.report.Registered && !r.report.Unreadable && (r.failedForGood() || r.State == Stopped || r.State == Stale)
}

// mayShareCluster reports whether two reports are not known to be about different clusters.
func mayShareCluster(a, b Stored) bool {
	if a.ClusterID != "" && b.ClusterID != "" {
		return a.ClusterID == b.ClusterID
	}
	return a.ClusterName == "" || b.ClusterName == "" || a.ClusterName == b.ClusterName
}

// hasBecomeNode reports whether Rancher lists the host of a rehearsal, which may have joined by Rancher's own command.
// An older node of its name is another host's, unless the host was a member when it rehearsed.
func (x *index) hasBecomeNode(r Stored) bool {
	return slices.ContainsFunc(x.byName[strings.ToLower(r.NodeName)], func(n *listed) bool {
		return (n.cluster.holds(r) || clusterOf(r) == "") && (r.Registered || n.Created.After(r.Written))
	})
}
