package hoststate

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
)

// Decide gathers the facts, and returns what the command may do.
func (q Inquiry) Decide(ctx context.Context) Decision { return Admit(Decide(q.Gather(ctx)), q.Intent) }

// Recheck decides again for a host that was found safe to clean, after a prompt or between two stages of the cleanup.
// The denials have already lasted long enough, so hearing them once more is sufficient.
func (q Inquiry) Recheck(ctx context.Context) Decision {
	q.rechecking = true
	return q.Decide(ctx)
}

// Gather asks until the answers are settled, and changes nothing, here or on the server. A denial counts only once it
// has lasted for the settle time, because a server under load shows live nodes as missing.
func (q Inquiry) Gather(ctx context.Context) Facts {
	timing := retry.TimingFor(q.Settle)
	started, unchanged, silence := time.Now(), retry.Patience{Limit: timing.Absence}, retry.Patience{Limit: retry.LongWait}
	var latest Decision
	for facts, first := (Facts{}), true; ; first = false {
		asked := q.ask(ctx)
		// A round that the deadline cut short says less than the round before it.
		if first || ctx.Err() == nil {
			facts = asked
		}
		d := Admit(Decide(facts), q.Intent)
		if d.Verdict.State != latest.Verdict.State || d.Action != latest.Action || d.HasLeft != latest.HasLeft {
			unchanged.Reset()
		}
		latest = d
		settled := ctx.Err() == nil && (unchanged.Lasted() || q.rechecking)
		awaited := d.awaited(settled, time.Since(started) >= timing.DeletedClusterLinger || q.rechecking)
		if awaited == "" {
			return facts
		}
		retry.Say(ctx, "host-state-settling", awaited)
		limit := timing.SurveyLimit
		if !d.lacksAnswer() {
			limit += timing.SurveyGrace
		}
		// The limit is tested before the pause, so that a long pause is always followed by another round.
		if time.Since(started) < limit && retry.Sleep(ctx, d.pause(timing, &silence)) == nil {
			continue
		}
		if d.destroys() {
			facts.forgetDenials()
		}
		return facts
	}
}

// pause returns the pause before the next round of questions. A server whose silence has lasted is asked seldom.
// A denial is always asked for at the usual pace, since it counts only if no round contradicts it.
func (d Decision) pause(timing retry.Timing, silence *retry.Patience) time.Duration {
	if !d.lacksAnswer() {
		silence.Reset()
	} else if silence.Lasted() {
		return timing.Ask
	}
	return timing.Resurvey
}

// lacksAnswer reports whether the host is refused because the server has not said whose it is.
func (d Decision) lacksAnswer() bool {
	return d.Verdict.State == Unknown && d.Action == Refuse && d.Verdict.Facts.serverSilent()
}

// destroys reports whether the decision would lose something for good, or save that the host has left.
func (d Decision) destroys() bool {
	return d.Action == Wipe || d.Action == Remove || d.HasLeft && !d.Verdict.Facts.Saved.Left
}

// awaited says what to wait for before the decision can be trusted, or is empty.
func (d Decision) awaited(settled, lingered bool) string {
	f, state := d.Verdict.Facts, d.Verdict.State
	// No answer of Rancher's frees a host that has another Kubernetes.
	mayLinger := !f.OtherKubernetes.Yes() && (f.Plan.Yes() || f.OldRecord.Yes() || f.rancherDenies())
	switch {
	case d.lacksAnswer():
		return "the server to say whose cluster is set up here"
	case (d.destroys() || state == Unknown) && f.hasDenial() && !settled:
		return "the server to confirm that the earlier cluster or node is gone"
	case state == Foreign && d.Action == Refuse && mayLinger && f.Standalone.No() && f.OtherServer.No() && !lingered:
		// A cluster that was just deleted answers as if alive for a while, and its Node goes later than its plan.
		return "the server to show whether the earlier cluster has just been deleted"
	}
	return ""
}

// serverSilent reports whether the server was asked something that the verdict needs, and gave no answer.
func (f Facts) serverSilent() bool {
	if f.ownJoin() {
		return f.SavedRecord.Unknown() && f.SavedRecord.Source != ""
	}
	return !f.hostUnknown() && f.unanswered() != nil
}

func (f *Facts) denials() []*Fact {
	return []*Fact{&f.SavedRecord, &f.Record, &f.OldRecord, &f.Plan, &f.NameInCluster}
}

func (f Facts) hasDenial() bool {
	for _, fact := range f.denials() {
		if fact.No() {
			return true
		}
	}
	return false
}

func (f *Facts) forgetDenials() {
	for _, fact := range f.denials() {
		if fact.No() {
			*fact = Unsure("time ran out before its answers had settled")
		}
	}
}

// ask puts each question once. It asks only what the verdict can still depend on, so that a member's boot is quick.
func (q Inquiry) ask(ctx context.Context) Facts {
	c := q.Command
	f := Facts{Saved: q.saved(), ServerAsked: c.Server != "", SystemAgent: c.SystemAgent, HostFacts: q.hostFacts()}
	if q.Host == nil {
		return f
	}
	f.NodeName, f.TokenWorks = q.localName(), c.TokenWorks
	if !f.ServerAsked || f.RancherPod.Yes() || f.Copy.Yes() || f.Released.Yes() {
		return f
	}
	if f.ownJoin() {
		f.SavedRecord = q.askSavedRecord(ctx, f.Saved.Node.Name)
	}
	looksPastJoin := (q.Intent.Rejoin || q.Intent.Verb == Clean) && (f.SavedRecord.No() || f.Saved.Left)
	if (!f.ownJoin() || looksPastJoin) && f.clusterHere() && f.OtherKubernetes.No() {
		q.survey(ctx, &f)
	}
	if f.Stopped.No() && (f.SavedRecord.No() || f.clusterHere() && f.rancherDenies()) {
		f.OwnNode = q.Ask.OwnNode(ctx, q.Host)
		if !f.OwnNode.No() {
			f.ClusterExists = q.askClusterExists(ctx)
		}
	}
	return f
}

// survey asks whose cluster is set up here. A host can have the remains of both RKE1 and RKE2 or K3s.
func (q Inquiry) survey(ctx context.Context, f *Facts) {
	if f.Recognized.Yes() && q.glanceAtMember(ctx, f) {
		return
	}
	if f.Containers.Yes() {
		q.surveyRKE1(ctx, f)
	} else if !f.SystemAgent {
		f.InCommandsCluster = No("the command is for an RKE1 cluster")
	}
	if !f.Record.Yes() {
		q.surveyPlan(ctx, f)
	}
}

// glanceAtMember gives the server a short time to speak about a host that a person joined with this command.
// It reports whether that is enough, which it is unless the server denies the host.
func (q Inquiry) glanceAtMember(ctx context.Context, f *Facts) (enough bool) {
	ctx, cancel := context.WithTimeout(ctx, glance)
	defer cancel()
	if f.SystemAgent {
		q.surveyPlan(ctx, f)
		return f.Containers.No() || Decide(*f).State == Member
	}
	record, name := q.Ask.record(ctx, q.Command.Token, q.Host.NodeNames...)
	if record.No() {
		return false
	}
	f.Record = record
	if record.Yes() {
		f.NodeName = name
	}
	return true
}
