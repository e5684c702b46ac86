package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/lookup"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/internal/serverurl"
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
		answer, err := c.Lookup(attempt, c.Token, name)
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

// byContainers decides whose containers these are. Only a run of unbroken answers that lasts
// the settle time can lead to a cleanup.
func (c Case) byContainers(ctx context.Context) Verdict {
	if c.Recognizes() {
		for _, name := range c.Host.NodeNames {
			if record := c.findRecord(ctx, name, false); record != absent {
				return Verdict{State: Member, Reason: "it was joined with this command, as " + name, NodeName: name, Confirmed: record == present}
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
			c.Waiting("the server to say whose containers these are")
		case f.member != "" && !f.vouched && c.Past != nil && c.Past.ClusterID != c.ClusterID:
			return Verdict{State: Unknown, Reason: "nodegate joined it to another cluster, yet this cluster has a node named " + f.member}
		case f.member != "":
			return Verdict{State: Member, Reason: "this cluster knows it as " + f.member, NodeName: f.member, Confirmed: true}
		case f.alive == "" && now.Sub(dead) >= c.Settle:
			return Verdict{State: Leftovers, Reason: "the server no longer knows the cluster or the node that its containers belong to"}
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
	return Verdict{State: Unknown, Reason: fmt.Sprintf("a cluster's containers are here, and the server did not say whose: %v", lastErr)}
}

func (c Case) survey(ctx context.Context) (finding, error) {
	// Our own token is the control: just after a restart, the server refuses every token.
	ours, err := c.Lookup.Cluster(ctx, c.Token)
	if err == nil && (ours.Refused || ours.ClusterID == "") {
		err = errors.New("it refuses the command's own token")
	}
	if err != nil {
		return finding{}, err
	}

	var f finding
	onOurServer, elsewhere, asked := len(c.Host.Agents) == 0, false, []secret.Value{""}
	for _, agent := range c.Host.Agents {
		if !serverurl.Same(agent.Server, c.Server) {
			// Its token is not ours to send anywhere.
			f.alive = fmt.Sprintf("the container %s belongs to a cluster on another server, %s", agent.Source, agent.Server)
			continue
		}
		onOurServer = true
		if slices.Contains(asked, agent.Token) {
			continue
		}
		asked = append(asked, agent.Token)
		old, err := c.standing(ctx, agent)
		if err != nil {
			return finding{}, err
		}
		f.vouched = f.vouched || old.ClusterID == ours.ClusterID
		if old.Exists && old.ClusterID != ours.ClusterID {
			elsewhere = true
			f.alive, f.lingering = fmt.Sprintf("it is a node of the cluster %s, which still exists", old.ClusterID), true
		}
	}
	if onOurServer && !elsewhere {
		if f.member, err = c.recordedAs(ctx, c.Token); err != nil {
			return finding{}, err
		}
	}
	if f.alive == "" && len(asked) == 1 {
		f.alive = "it has a cluster's containers, such as " + c.Host.Containers[0].Name + ", and no token to show whether that cluster is gone"
	}
	// A refusal above counts only if the control still works after it.
	if again, err := c.Lookup.Cluster(ctx, c.Token); err != nil || again.Refused {
		return finding{}, errors.Join(errors.New("it stopped answering"), err)
	}
	return f, nil
}

// standing says whether an old agent's cluster exists and still has this host's record.
func (c Case) standing(ctx context.Context, agent inventory.Agent) (lookup.Answer, error) {
	cluster, err := c.Lookup.Cluster(ctx, agent.Token)
	if err != nil || cluster.Refused {
		return cluster, err
	}
	name, err := c.recordedAs(ctx, agent.Token)
	cluster.Exists = name != ""
	return cluster, err
}

// recordedAs returns the name under which the token's cluster knows this host, or nothing.
func (c Case) recordedAs(ctx context.Context, token secret.Value) (string, error) {
	names := c.Host.NodeNames
	if len(names) == 0 && c.NodeName != "" && c.Host.Has(inventory.Kubelet) {
		names = []string{c.NodeName}
	}
	for _, name := range names {
		answer, err := c.Lookup(ctx, token, name)
		if err != nil {
			return "", err
		}
		if answer.Exists {
			return name, nil
		}
	}
	return "", nil
}
