//go:build linux

package main

import (
	"context"
	"strings"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/systemd"
)

func joinVerb(v *verb) {
	v.Use, v.Short = "join", "Check, clean and register this host, and wait for its kubelet"
	v.Long = "It is safe to run again: it resumes an unfinished join, and gives a member nothing but Rancher's new CA."
	v.Example = "  nodegate join --command-file join.txt --roles worker"
	v.takesJoinFlags()
	v.takesForce(forceCleans)
	v.takesDryRun("print the plan, and change nothing")
	v.Flags().BoolVar(&v.options.Rejoin, "rejoin", false, "join again although this node was deleted from the cluster")
	v.Flags().Bool("replace", false, "first remove a dead node that has this host's name; needs an API token")
	v.settings = append(v.settings, setting{name: "replace", key: "replace"})
	v.takes(nil, setting{"replace-after", "replaceAfter", "count that node as dead once it has been down for `DURATION` (default 5m)"})
	v.Flags().BoolVar(&v.options.AbandonNamesakeVolumes, "abandon-volumes", false, "replace that node although it holds the only copy of a bound volume")
	okIfLeft := v.Flags().Bool("ok-if-left", false, "for a unit: exit 0 on a host that has left its cluster, and on a member while Rancher is down")
	// Under a unit, settings that do not load are recorded for "status" and "wait".
	v.ownSettings = true
	runs(v, func(ctx context.Context, _ agent.Options) (result *join.Result, err error) {
		v.options.AtBoot = *okIfLeft || systemd.Supervised()
		if err = v.load(); err == nil {
			result, err = agent.Join(ctx, v.options)
		}
		if fault.KindOf(err) == fault.Usage && systemd.Supervised() {
			status.NoteEarlyFailure(v.app.root, err, v.app.format.secrets)
		}
		if *okIfLeft && fault.ReasonOf(err) == "host-has-left" {
			v.app.log.WithField(reasonField, string(fault.ReasonOf(err))).Infof("%v. %s", err, fault.RemedyOf(err))
			return nil, errExcused
		}
		return result, err
	}, (*table).joinResult)
}

func (t *table) joinResult(r *join.Result) {
	t.field("Host state", string(r.HostState)+" ("+r.Reason+")")
	if r.DryRun {
		t.evidence(r.Evidence)
	}
	t.field("Server", r.Server)
	t.field("Cluster", r.Cluster)
	t.field("Node", r.NodeName)
	t.field("Roles", strings.Join(r.Roles, ", "))
	t.field("Address", r.Address)
	t.field("Quarantine", r.Quarantine)
	for _, fix := range r.Fixed {
		t.field("Fixed", fix)
	}
	if !r.DryRun {
		for _, step := range r.Replaces {
			t.field("Replaced", describeStep(step))
			t.losses("  ", step.Losses)
		}
	}
	t.outcome(r.Outcome)
	if !r.Changed {
		t.row("Nothing to do.")
	} else if r.DryRun {
		t.row()
		t.row("A join would:")
		for _, fix := range r.Fixes {
			t.row("  fix", fix)
		}
		t.steps(r.Cleanup)
		for _, archive := range r.Archives {
			t.row("  stage", archive.File)
		}
		for _, image := range r.Pulled {
			t.row("  pull", image)
		}
		for _, step := range r.Replaces {
			t.row("  remove", describeStep(step))
			t.losses("    ", step.Losses)
		}
		if r.HostState != hoststate.Member {
			t.row("  register", r.NodeName)
		}
	}
}
