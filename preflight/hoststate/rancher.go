package hoststate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// glance is how long a member's boot waits for a server that may be down.
const glance = 3 * time.Second

func (w Witnesses) plan(ctx context.Context) (Fact, Record) {
	plan, err := w.Plan(ctx)
	switch {
	case err != nil:
		return Unsure(err.Error()), plan
	case !plan.Exists:
		return No("Rancher denies the host's plan"), plan
	}
	return Yes("it is a node of the cluster " + plan.ClusterID + ", which still has its plan"), plan
}

// record asks whether the cluster of a token has a node under any of the names, and returns the name that it has.
func (w Witnesses) record(ctx context.Context, token secret.Value, names ...string) (record Fact, name string) {
	for _, name := range names {
		switch answer, err := w.Lookup(ctx, token, name); {
		case err != nil:
			return Unsure(err.Error()), ""
		case answer.Refused:
			return Unsure("the server refuses the token"), ""
		case answer.Exists:
			return Yes("the cluster has a node named " + name), name
		}
	}
	return No("the cluster has no node of this host's name"), ""
}

// askSavedRecord asks whether Rancher still has what the saved join registered.
func (q Inquiry) askSavedRecord(ctx context.Context, name string) (record Fact) {
	ctx, cancel := context.WithTimeout(ctx, glance)
	defer cancel()
	switch c := q.Command; {
	case c.SystemAgent && q.Ask.Plan != nil:
		record, _ = q.Ask.plan(ctx)
	case !c.SystemAgent && c.Token != "":
		record, _ = q.Ask.record(ctx, c.Token, name)
	}
	return record
}

// surveyPlan asks for the host's plan, and finds out whether it is one of the command's cluster.
func (q Inquiry) surveyPlan(ctx context.Context, f *Facts) {
	var plan Record
	if f.PlanAskable.Yes() {
		f.Plan, plan = q.Ask.plan(ctx)
	}
	c := q.Command
	if !c.SystemAgent {
		return
	}
	f.NodeName = cmp.Or(plan.NodeName, f.NodeName)
	switch {
	case c.ClusterName != "" && plan.ClusterID == c.ClusterName:
		f.InCommandsCluster = Yes("its plan is one of the cluster " + c.ClusterName)
	case c.ClusterName != "" && plan.ClusterID != "":
		f.InCommandsCluster = No("the command is for the cluster " + c.ClusterName)
	case f.Saved.Relation == OtherCluster:
		f.InCommandsCluster = No("the command is for another cluster, " + c.ClusterID)
	case f.PlanAskable.No() && (q.Host.Connection != nil || f.Standalone.Yes() || !f.distributionHere()):
		f.InCommandsCluster = No("")
	case plan.Applied:
		f.NameInCluster = q.Ask.nameInCluster(ctx, c, CertifiedName(q.Host), plan.NodeName, q.Host.DistributionNode)
	}
}

// nameInCluster asks whether the command's RKE2 or K3s cluster has a node under any of the host's names. Rancher says
// "not found" for a name that the token's cluster lacks, whatever kind of cluster that is (getMachine in
// pkg/tunnelserver/mcmauthorizer/tunnel.go).
func (w Witnesses) nameInCluster(ctx context.Context, c Command, names ...string) Fact {
	names = slices.Compact(slices.DeleteFunc(names, func(name string) bool { return name == "" }))
	if len(names) == 0 || c.ClusterID == "" {
		return Fact{}
	}
	for _, name := range names {
		answer, err := w.Lookup(ctx, c.Token, name)
		if err != nil && w.LookupNode != nil {
			answer, err = w.LookupNode(ctx, c.Token, name)
		}
		switch {
		case err == nil && answer.Exists:
			return Yes("the command's cluster, " + c.ClusterID + ", has a node named " + name)
		case err != nil || answer.ClusterID == "":
			return Fact{}
		}
	}
	return No("the command's cluster, " + c.ClusterID + ", has no node named " + names[0])
}

// surveyRKE1 asks Rancher about every token on the host. The command's own token is the control, before and after,
// because a server that has just restarted refuses every token.
func (q Inquiry) surveyRKE1(ctx context.Context, f *Facts) {
	own, err := q.Ask.controlCluster(ctx, q.Command.Token)
	if errors.Is(err, ErrNoEndpoint) && q.Command.SystemAgent {
		f.Record, f.OldRecord = No(""), No("")
		f.TokensSpeak = No("the server does not say whether an RKE1 cluster is gone (" + err.Error() + ")")
		return
	}
	if err != nil {
		f.Record = Unsure(err.Error())
		return
	}
	oldRecord, hasOwnToken := q.askOldClusters(ctx, own)
	record, name := No(""), ""
	onThisServer := len(q.Host.Agents) == 0 || len(q.Command.tokensOn(q.Host)) > 0 || f.OtherServer.No()
	if onThisServer && oldRecord.No() && !q.Command.SystemAgent {
		record, name = q.Ask.record(ctx, q.Command.Token, q.Command.namesOf(q.Host)...)
	}
	if _, err := q.Ask.controlCluster(ctx, q.Command.Token); err != nil {
		f.Record = Unsure("it stopped answering: " + err.Error())
		return
	}
	f.Record, f.OldRecord, f.NodeName = record, oldRecord, cmp.Or(name, f.NodeName)
	switch {
	case q.Command.SystemAgent || oldRecord.Unknown():
	case hasOwnToken:
		f.InCommandsCluster = Yes("the host has a token of the command's cluster")
	case f.TokensSpeak.Yes() || oldRecord.Yes() || f.Saved.Relation == OtherCluster:
		f.InCommandsCluster = No("the host has no token of the command's cluster")
	}
}

func (w Witnesses) controlCluster(ctx context.Context, token secret.Value) (id string, err error) {
	answer, err := w.Lookup.Cluster(ctx, token)
	if err == nil && answer.ClusterID == "" {
		err = errors.New("it refuses the command's own token")
	}
	return answer.ClusterID, err
}

// tokensOn lists the tokens on the host that came from the command's server. No other token may be sent there.
func (c Command) tokensOn(h *inventory.Host) (tokens []secret.Value) {
	for _, agent := range h.Agents {
		if network.SameServer(agent.Server, c.Server) && agent.Token != "" && !slices.Contains(tokens, agent.Token) {
			tokens = append(tokens, agent.Token)
		}
	}
	return tokens
}

// askOldClusters says whether a cluster other than own answers to a token on the host and has the host's record.
// hasOwnToken reports whether one of the tokens is own's.
func (q Inquiry) askOldClusters(ctx context.Context, own string) (oldRecord Fact, hasOwnToken bool) {
	var answers []Fact
	for _, token := range q.Command.tokensOn(q.Host) {
		switch cluster, err := q.Ask.Lookup.Cluster(ctx, token); {
		case err != nil:
			answers = append(answers, Unsure(err.Error()))
		case cluster.Refused:
			answers = append(answers, No("Rancher denies the tokens on the host"))
		case cluster.ClusterID == own:
			hasOwnToken = true
		default:
			record, _ := q.Ask.record(ctx, token, q.Command.namesOf(q.Host)...)
			if record.Yes() {
				record = Yes("it is a node of the cluster " + cluster.ClusterID + ", which still exists")
			}
			answers = append(answers, record)
		}
	}
	return strongest(answers, No("")), hasOwnToken
}

// namesOf lists the names under which an RKE1 cluster could know this host.
func (c Command) namesOf(h *inventory.Host) []string {
	if len(h.NodeNames) == 0 && c.NodeName != "" && h.Has(inventory.Kubelet) {
		return []string{c.NodeName}
	}
	return h.NodeNames
}

// askClusterExists asks Rancher's API for the cluster that the saved join was made for.
func (q Inquiry) askClusterExists(ctx context.Context) Fact {
	j := q.currentJoin()
	switch {
	case q.Ask.ClusterExists == nil:
		return Fact{}
	case j == nil || q.Cloned || !q.Command.OnSavedServer || j.ClusterRef() == "":
		return Unsure("nodegate has no record of the host's cluster, so it cannot ask Rancher's API for it")
	}
	return q.Ask.ClusterExists(ctx, j.ClusterRef())
}
