package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/systemd"
)

func (a *app) joinCommand() *cobra.Command {
	o := agent.Options{Log: a.log, Version: buildVersion()}
	var okIfLeft bool
	cmd := &cobra.Command{
		Use:   "join",
		Short: "Check, clean and register this host, and wait for its kubelet",
		Long: "Check, clean and register this host, and wait for its kubelet.\n" +
			"It is safe to run again: it resumes an unfinished join, and leaves a member alone.",
		Example: "  nodegate join --command-file join.txt --roles worker",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			o.Force, o.AtBoot = a.force, okIfLeft || systemd.Supervised()
			var result *join.Result
			if o.Settings, err = a.loadSettings(cmd, false); err == nil {
				result, err = agent.Join(cmd.Context(), o)
			}
			if fault.KindOf(err) == fault.Usage && systemd.Supervised() {
				agent.NoteEarlyFailure(a.root, err, a.format.secrets)
			}
			if okIfLeft && fault.ReasonOf(err) == "host-has-left" {
				a.log.WithField("reason", string(fault.ReasonOf(err))).Infof("%v. %s", err, fault.RemedyOf(err))
				return a.excuse(nil)
			}
			return conclude(a, result, err, func(t *table) { t.joinResult(result) })
		},
	}
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "print the plan, and change nothing")
	settingFlag(cmd.Flags(), "wait", "wait", "return once the node is `STATE`: joined, or ready (default joined)")
	cmd.Flags().BoolVar(&o.Rejoin, "rejoin", false, "join again although this node was deleted from the cluster")
	cmd.Flags().BoolVar(&okIfLeft, "ok-if-left", false, "for a unit: exit 0 on a host that has left its cluster, and on a member while Rancher is down")
	addCheckFlags(cmd.Flags())
	return cmd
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
		t.row("  register", r.NodeName)
	}
}
