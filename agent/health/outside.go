package health

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file diagnoses a cluster, or one of its nodes, from any machine. It opens nothing of the machine that it runs on.

// Witness answers from the hosts' own reports. Package fleet has those, and imports this one.
type Witness func(context.Context, cluster.Access, Question) Testimony

// Question names a cluster, one host, or both.
type Question struct {
	Cluster, Node string
	// Patience is how long a source that does not answer is tried again.
	Patience time.Duration
}

// Testimony is what the hosts' reports show.
type Testimony struct {
	Findings, Warnings []Finding
	// Known means that a host has the name that was asked about.
	Known bool
	// Unread says why the reports, or some of them, could not be read.
	Unread error
}

// Outside explains why a cluster or one node is stuck, from Rancher's API and the hosts' reports. It only reads.
type Outside struct {
	Access cluster.Access
	Ref    cluster.Ref
	// Node is the name of a node, of its Machine, or of a host that has only reported. It is empty for the whole cluster.
	Node string
	// Patience is how long an answer is waited for, and Opening how long Rancher gets to describe the cluster.
	Patience, Opening time.Duration
	Hosts             Witness
}

// Diagnose needs an API token, except that one host can be looked up in a lease store alone.
func (o Outside) Diagnose(ctx context.Context) (*Diagnosis, error) {
	s := o.Access.Settings
	if err := cluster.NeedAPIToken(s); err != nil && (o.Node == "" || !s.Lease.Enabled()) {
		return nil, err
	}
	d := &Diagnosis{Findings: []Finding{}, Warnings: []Finding{}, NotChecked: []string{}, looked: true, redact: redactor(s.Secrets())}
	o.addTo(ctx, d)
	return d, nil
}

func (o Outside) addTo(ctx context.Context, d *Diagnosis) {
	s := o.Access.Settings
	var seen clusterSight
	if s.APIToken != "" {
		var err error
		if seen, err = o.look(ctx); err != nil {
			d.miss("the cluster", err)
		}
	}
	q := Question{Cluster: cmp.Or(seen.id, s.Cluster), Node: o.Node, Patience: o.Patience}
	meant := seen.nodes.Where(func(n rancher.Node) bool {
		return o.Node != "" && (strings.EqualFold(n.Name(), o.Node) || n.Key() == o.Node)
	})
	if len(meant) > 0 {
		q.Node = meant[0].Name()
	}
	// With no cluster found, the reports can still be read if a store is configured, and something says which of them are meant.
	var told Testimony
	if seen.id != "" || s.Lease.Enabled() && q.Cluster+q.Node != "" {
		told = o.Hosts(ctx, o.Access, q)
	}
	// A host's own word comes first, since it names the cause of what Rancher only sees.
	d.add(told.Findings...)
	for _, warning := range told.Warnings {
		warning.Evidence = d.redact(warning.Evidence)
		d.Warnings = append(d.Warnings, warning)
	}
	if told.Unread != nil {
		d.miss("the hosts' reports", told.Unread)
	}
	switch {
	case o.Node == "":
		d.add(seen.findings...)
	case len(meant) > 0 || told.Known:
		d.add(concerning(q.Node, meant, seen.findings)...)
	case d.unseen == nil:
		d.miss(o.Node, fault.Refused.New("node-unknown", "no node, Machine or report has that name").
			Fix("List the hosts with: nodegate fleet. If the host has never reported, run nodegate doctor on it."))
	}
}

// concerning picks the findings that bear on one name, which nodes have. A node that is not up may be held back by the
// cluster as a whole, or by an etcd node.
func concerning(name string, nodes rancher.Nodes, all []Finding) (findings []Finding) {
	isUp := slices.ContainsFunc(nodes, rancher.Node.Healthy)
	isOwn := func(f Finding) bool { return slices.Contains(f.Nodes, name) }
	findings = slices.DeleteFunc(slices.Clone(all), func(f Finding) bool { return !isOwn(f) })
	if pending := nodes.Where(rancher.Node.Pending); len(pending) > 0 && len(findings) == 0 {
		findings = append(findings, Finding{
			ID: "node-registering", Cause: "the node has registered, and has not come up yet", Nodes: []string{name},
			Evidence: strings.TrimSuffix(name+" is "+pending[0].State+": "+pending[0].TransitioningMessage, ": "),
			NextStep: "That is normal for a few minutes. If it stays, run nodegate doctor on that host.",
		})
	}
	for _, f := range all {
		holdsBack := !isUp && len(nodes) > 0 && (f.Nodes == nil || f.ID == "etcd-unhealthy")
		if !isOwn(f) && (holdsBack || f.ID == "cluster-out-of-reach") {
			findings = append(findings, f)
		}
	}
	return findings
}

// clusterSight is what Rancher has shown of a cluster. id is empty if the cluster was not found.
type clusterSight struct {
	id       string
	nodes    rancher.Nodes
	findings []Finding
}

// look asks until Rancher has shown the cluster and its nodes. A part of them may come along with an error.
func (o Outside) look(ctx context.Context) (seen clusterSight, err error) {
	opening, cancel := context.WithTimeout(ctx, o.Opening)
	defer cancel()
	c, err := cluster.Open(opening, o.Access, o.Ref)
	if err != nil {
		return seen, err
	}
	seen.id = c.Info.ID
	pace := retry.Policy{First: 200 * time.Millisecond, Max: 2 * time.Second, Within: o.Patience}
	err = pace.Until(ctx, c.Link.Wait(), func() error {
		api, err := c.API(ctx)
		if err == nil {
			seen.nodes, seen.findings, err = lookAtCluster(ctx, api, c.Info)
		}
		return err
	})
	return seen, err
}
