package fleet

import (
	"cmp"
	"context"
	"os"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/secret"
)

// This file turns what a run knows into the host's report, and hands it to the places that the settings name.

// Reporter sends one run's reports in the background. It may be used from several goroutines.
type Reporter struct {
	// access is the reporter's own, since reports are sent in the background while the run may change its link.
	access cluster.Access
	// publisher is nil if the settings name no place to report to.
	publisher *publisher

	mu      sync.Mutex
	secrets []secret.Value
	latest  Report
	// aimed holds only the cluster and the join token that this run is for, which may not be those of the saved join.
	aimed Report
}

// StartReporter returns a reporter that sends at the given pace until Close. A place that fails is warned of once.
func StartReporter(s *config.Settings, version string, pace Pace, log logrus.FieldLogger) *Reporter {
	r := newReporter(s, version, log)
	if sinks := r.sinks(s, pace); len(sinks) > 0 {
		r.publisher = startPublisher(sinks, func(sink string, err error) {
			log.WithField(status.ReasonField, string(reasonNotSent)).Warnf("could not report to %s: %v", sink, err)
		})
	}
	return r
}

// newReporter returns a reporter that only gathers a report.
func newReporter(s *config.Settings, version string, log logrus.FieldLogger) *Reporter {
	r := &Reporter{access: cluster.AccessFor(s, log), secrets: s.Secrets()}
	// Until the host has found its name and cluster, it reports under what the settings and the hostname give.
	hostname, _ := os.Hostname()
	local, _ := s.LocalNode("")
	r.latest = Report{
		Host: hostDigest(s, hostname), Version: version, NodeName: cmp.Or(local.Name, hostname), Address: cmp.Or(local.InternalAddress, local.Address),
		Roles: s.Roles, Server: s.Server, ClusterName: s.Cluster, TokenFingerprint: fingerprint(s.Token),
	}
	return r
}

const reasonNotSent fault.Reason = "report-not-sent"

// hostDigest names the host's report. Clones may share a machine id, so where there is no hardware UUID the hostname counts too.
func hostDigest(s *config.Settings, hostname string) string {
	machine := state.ThisMachine(s.Root)
	return secret.Value(cmp.Or(machine.UUID, hostname) + "/" + machine.ID).Digest()[:20]
}

func (r *Reporter) sinks(s *config.Settings, pace Pace) (sinks []Sink) {
	if dir := s.Report.TextfileDir; dir != "" {
		sinks = append(sinks, Sink{Name: dir, Pace: filePace(), Send: Textfiles(dir).Send})
	}
	if s.ReportsToStore() {
		sinks = append(sinks, Sink{Name: "the lease store", Pace: pace, Send: func(ctx context.Context, latest Report) error {
			store, err := openStore(ctx, r.access)
			if err != nil {
				return err
			}
			return store.Write(ctx, latest)
		}})
	}
	if s.Report.Webhook != "" {
		hook := webhook{URL: s.Report.Webhook, Token: s.Report.WebhookToken, Transport: network.NewTransport(s.AgentEnv(), nil)}
		sinks = append(sinks, Sink{Name: "the webhook", Pace: pace, Send: hook.Send})
	}
	return sinks
}

// update changes the report, and publishes it if it has a state.
func (r *Reporter) update(change func(*Report)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.latest)
	if r.publisher != nil && r.latest.State != "" {
		r.publisher.Publish(r.latest.redacted(r.secrets))
	}
}

// Aim adds the cluster that the server has named, and the node's name if it is not empty.
func (r *Reporter) Aim(t *cluster.Target, nodeName string) {
	r.update(func(latest *Report) {
		r.secrets = t.Settings.Secrets()
		r.aimed = Report{ClusterID: t.ClusterID, ClusterName: t.Settings.Cluster, TokenFingerprint: fingerprint(t.Settings.Token)}
		if t.Cluster != nil {
			r.aimed.ClusterID, r.aimed.ClusterName = t.Cluster.ID, t.Cluster.Name
			latest.ClusterName = t.Cluster.Name
		}
		latest.NodeName, latest.ClusterID = cmp.Or(nodeName, latest.NodeName), cmp.Or(r.aimed.ClusterID, latest.ClusterID)
		latest.TokenFingerprint = cmp.Or(r.aimed.TokenFingerprint, latest.TokenFingerprint)
	})
}

// addJoin adds the saved join, unless that is another host's or another cluster's.
func (r *Reporter) addJoin(latest *Report, l *state.Ledger) {
	join := l.Join()
	if join == nil || l.Cloned() {
		latest.Registered, latest.Machine = false, ""
		return
	}
	if r.aimed.ClusterID != "" && join.ClusterID != "" && r.aimed.ClusterID != join.ClusterID {
		latest.Registered, latest.Machine = false, ""
		latest.ClusterID, latest.ClusterName, latest.TokenFingerprint = r.aimed.ClusterID, r.aimed.ClusterName, r.aimed.TokenFingerprint
		return
	}
	latest.NodeName, latest.Server, latest.Machine = join.Node.Name, join.Server, state.MachineName(join)
	latest.TokenFingerprint = shortDigest(join.TokenDigest)
	latest.Registered = (join.Attempted || join.Registered) && !join.Left
	latest.ClusterID, latest.ClusterName = cmp.Or(join.ClusterID, latest.ClusterID), cmp.Or(join.ClusterName, join.Cluster, latest.ClusterName)
	if len(join.Node.Roles) > 0 {
		latest.Roles = join.Node.Roles
	}
}

// Progress reports where a join stands.
func (r *Reporter) Progress(run state.Run, l *state.Ledger) {
	r.update(func(latest *Report) {
		r.addJoin(latest, l)
		latest.Phase, latest.Reason, latest.Attempts, latest.PhaseSeconds = run.Phase, fault.Reason(run.Reason), run.Attempts, run.PhaseSeconds
		latest.Message, latest.Remedy, latest.ExitCode = cmp.Or(run.LastError, run.WaitingFor), run.Remedy, run.ExitCode
		latest.Retrying = run.Supervised && run.ExitCode != 0 && !fault.Kind(run.ExitCode).StopsUnit()
		switch {
		case run.FoundLeft() && run.ExitCode == int(fault.Refused):
			latest.State = Left
		case run.ExitCode != 0:
			latest.State = Failed
		case run.LastError != "":
			latest.State = Stopped
		case run.Phase == status.Joined:
			latest.State, latest.Reason, latest.Message = Joined, "", ""
		case run.WaitingFor != "":
			latest.State = Waiting
		default:
			latest.State = Joining
		}
	})
}

// Left reports that the host has left its cluster.
func (r *Reporter) Left(l *state.Ledger) {
	r.update(func(latest *Report) {
		r.addJoin(latest, l)
		markLeft(latest)
	})
}

// markLeft makes a report say that its host is in no cluster, and nothing else.
func markLeft(r *Report) {
	r.become(Left, "", "")
	r.Phase, r.Registered, r.ExitCode, r.Health = string(Left), false, 0, nil
}

// Cleaned reports that a cleanup has taken the host out of its cluster. before is the state from before that cleanup.
func Cleaned(s *config.Settings, version string, before *state.Ledger, log logrus.FieldLogger) {
	r := StartReporter(s, version, JoinPace(), log)
	r.Left(before)
	r.Close(false)
}

// The last report gets this long. Nobody waits for a unit to exit, so there a store that is down gets more time, and more tries.
const (
	lastWords     = 2 * time.Second
	lastWordsUnit = 20 * time.Second
)

// Close sends the last report. patient is for a run that nobody is waiting for, and that will not be repeated.
func (r *Reporter) Close(patient bool) {
	defer r.access.Link.Close()
	switch {
	case r.publisher == nil:
	case patient:
		r.publisher.Close(lastWordsUnit, true)
	default:
		r.publisher.Close(lastWords, false)
	}
}
