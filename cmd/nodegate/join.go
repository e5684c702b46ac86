package main

import (
	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/systemd"
)

func (a *app) joinCommand() *cobra.Command {
	o := agent.Options{Log: a.log}
	cmd := &cobra.Command{
		Use:   "join",
		Short: "Check, clean and register this host, and wait for its kubelet",
		Long: "Check, clean and register this host, and wait for its kubelet.\n" +
			"It is safe to run again: it resumes an unfinished join, and leaves a member alone.",
		Example: "  nodegate join --command-file join.txt --roles worker",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.Settings, err = a.loadSettings(cmd, false); err != nil {
				return err
			}
			systemd.Ready()
			result, err := agent.Join(cmd.Context(), o)
			if err != nil {
				return err
			}
			return show(a, result, func(t *table) { t.joinResult(result) })
		},
	}
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "print the plan, and change nothing")
	cmd.Flags().BoolVar(&o.Rejoin, "rejoin", false, "join again although this node was deleted from the cluster")
	return cmd
}

func (t *table) joinResult(r *agent.Result) {
	t.field("Host state", string(r.HostState)+" ("+r.Reason+")")
	t.field("Node", r.NodeName)
	t.field("Address", r.Address)
	t.field("Quarantine", r.Quarantine)
	t.outcome(r.Outcome)
	if !r.Changed {
		t.row("Nothing to do.")
	} else if r.DryRun {
		t.row()
		t.row("A join would:")
		for _, step := range r.Cleanup {
			t.row("  "+step.Action, step.Target, step.Note)
		}
		for _, image := range r.Pulled {
			t.row("  pull", image)
		}
		t.row("  register", r.NodeName)
	}
}
