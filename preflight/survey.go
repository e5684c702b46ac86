package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodegate/nodegate/internal/lookup"
	"github.com/nodegate/nodegate/internal/retry"
)

// A member's boot does not wait longer than this for a server that may be down.
const glance = 3 * time.Second

// A deleted cluster answers as if alive for up to 30 s, which is two settle times by default.
const lingerFactor = 3

type presence int

const (
	unanswered presence = iota
	present
	absent
)

func (c Case) pause(ctx context.Context) error {
	return retry.Sleep(ctx, min(c.Settle/5, time.Second))
}

// findRecord asks for a record. With confirm, an absence counts only if it lasts: under load a live node can show as missing.
func (c Case) findRecord(ctx context.Context, name string, confirm bool) presence {
	for started := time.Now(); ; {
		attempt, cancel := context.WithTimeout(ctx, glance)
		answer, err := c.askForRecord(attempt, name)
		cancel()
		switch {
		case err != nil || answer.Refused:
			return unanswered
		case answer.Exists:
			return present
		case !confirm || time.Since(started) >= c.Settle:
			return absent
		}
		c.Waiting("the server to confirm that the node " + name + " is gone")
		if c.pause(ctx) != nil {
			return unanswered
		}
	}
}

func (c Case) askForRecord(ctx context.Context, name string) (lookup.Answer, error) {
	switch {
	case c.Server == "" || c.SystemAgent && c.Plan == nil || !c.SystemAgent && c.Token == "":
		return lookup.Answer{}, errors.New("there is nothing to ask with")
	case c.SystemAgent:
		return c.Plan(ctx)
	}
	return c.Lookup(ctx, c.Token, name)
}

// finding is what one round of questions shows.
type finding struct {
	// member is the name under which this cluster knows the host.
	member string
	// vouched means that a token on the host is this cluster's.
	vouched bool
	// alive says why the containers may belong to a cluster that still exists.
	alive string
	// lingering means that alive may be only a deleted cluster's last answers.
	lingering bool
}

// bySurvey decides whose cluster is set up here. Only a run of unbroken answers that lasts
// the settle time can lead to a cleanup.
func (c Case) bySurvey(ctx context.Context) Verdict {
	if c.Recognizes() && (!c.SystemAgent || c.ClusterName == "") {
		names := c.Host.NodeNames
		if c.SystemAgent {
			names = []string{cmp.Or(c.Host.DistributionNode, c.NodeName)}
		}
		for _, name := range names {
			if record := c.findRecord(ctx, name, false); record != absent {
				return Verdict{State: Member, Reason: "it was joined through this server, as " + name, NodeName: name, Confirmed: record == present}
			}
		}
	}
	started := time.Now()
	notOurs, dead := started, started
	var last finding
	var lastErr error
	for {
		f, err := c.survey(ctx)
		now := time.Now()
		if ctx.Err() == nil {
			last, lastErr = f, err
		}
		switch {
		case err != nil:
			notOurs, dead = now, now
			c.Waiting("the server to say whose cluster is set up here")
		case f.member != "" && !c.SystemAgent && !f.vouched && c.Past != nil && c.Past.ClusterID != c.ClusterID:
			return Verdict{State: Unknown, Reason: "nodegate joined it to another cluster, yet this cluster has a node named " + f.member}
		case f.member != "":
			return Verdict{State: Member, Reason: "the server knows it as " + f.member, NodeName: f.member, Confirmed: true, Vouched: f.vouched}
		case f.alive == "" && now.Sub(dead) >= c.Settle:
			return Verdict{State: Leftovers, Reason: "the server no longer knows the cluster or the node that it was joined as"}
		case f.alive == "":
			c.Waiting("the server to confirm that the earlier cluster is gone")
		case c.Force && now.Sub(notOurs) >= c.Settle, !c.Force && (!f.lingering || now.Sub(started) >= lingerFactor*c.Settle):
			return Verdict{State: Foreign, Reason: f.alive, Forceable: true}
		default:
			dead = now
			c.Waiting("the server to show whether the earlier cluster has just been deleted")
		}
		if c.pause(ctx) != nil || now.Sub(started) > 20*c.Settle {
			break
		}
	}
	if lastErr == nil && last.alive != "" {
		return Verdict{State: Foreign, Reason: last.alive}
	}
	if lastErr == nil {
		lastErr = errors.New("time ran out before its answers had settled")
	}
	return Verdict{State: Unknown, Reason: fmt.Sprintf("a cluster is set up here, and the server did not say whose: %v", lastErr)}
}

// survey asks about both kinds of cluster. Each that is here must be gone before the host is leftovers.
func (c Case) survey(ctx context.Context) (f finding, err error) {
	if len(c.Host.Containers) > 0 {
		f, err = c.surveyRKE1(ctx)
		if errors.Is(err, lookup.ErrNoEndpoint) && c.SystemAgent {
			f, err = finding{alive: fmt.Sprintf("it has an RKE1 cluster's containers, and the server does not say whether that is gone (%v)", err)}, nil
		}
	}
	if err != nil || f.member != "" {
		return f, err
	}
	plan, err := c.surveyPlan(ctx)
	if plan.member != "" || plan.alive != "" && (f.alive == "" || f.lingering) {
		return plan, err
	}
	return f, err
}

func (c Case) surveyPlan(ctx context.Context) (finding, error) {
	h := c.Host
	switch {
	case c.Plan == nil && h.Distribution() == "":
		return finding{}, nil
	case c.Plan == nil && h.Connection != nil:
		return finding{alive: "its agent belongs to a cluster on another server, " + h.Connection.Server}, nil
	case c.Plan == nil:
		return finding{alive: "RKE2 or K3s is in service here (" + h.Distribution() + "), with no connection to show whether its cluster is gone"}, nil
	}
	plan, err := c.Plan(ctx)
	switch {
	case err != nil:
		return finding{}, err
	case !plan.Exists && h.Standalone():
		return finding{alive: "RKE2 or K3s is in service here (" + h.Distribution() + "), and Rancher did not set it up"}, nil
	case !plan.Exists && c.Serving(ctx):
		// Restoring or moving Rancher can void every plan's credentials while the cluster runs on.
		return finding{alive: "the server denies its plan, but its own cluster still reports it Ready", lingering: true}, nil
	case !plan.Exists:
		return finding{}, nil
	case !c.SystemAgent || c.pastIsElsewhere() || c.ClusterName != "" && plan.ClusterID != "" && c.ClusterName != plan.ClusterID:
		return finding{alive: "it is a node of the cluster " + plan.ClusterID + ", which still has its plan", lingering: true}, nil
	}
	return finding{member: cmp.Or(plan.NodeName, h.DistributionNode, c.NodeName, h.Connection.SecretName), vouched: c.ClusterName != "" && c.ClusterName == plan.ClusterID}, nil
}
