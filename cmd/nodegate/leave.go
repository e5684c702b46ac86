package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
)

func (a *app) leaveCommand() *cobra.Command {
	o := agent.Options{Log: a.log, Version: buildVersion()}
	var yes bool
	cmd := &cobra.Command{
		Use:     "leave",
		Short:   "Drain this node, delete it in Rancher, and clean the host",
		Example: "  nodegate leave --api-token-file api.token",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.Settings, err = a.loadSettings(cmd, true); err != nil {
				return err
			}
			// Only the flag counts, and not "cleanup: force" in the config.
			o.ForceLeave = a.force
			var ask func(*agent.Departure) error
			if !yes {
				ask = func(d *agent.Departure) error { return confirmDeparture(cmd.Context(), d) }
			}
			result, err := agent.Leave(cmd.Context(), o, ask)
			return conclude(a, result, err, func(t *table) { t.departure(result) })
		},
	}
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "say whether the node may leave, and change nothing")
	addRemovalFlags(cmd.Flags(), &o, &yes)
	return cmd
}

func confirmDeparture(ctx context.Context, d *agent.Departure) error {
	var plan table
	plan.losses("", d.Losses)
	plan.row("This drains " + d.NodeName + ", deletes it from the cluster " + d.Cluster + ", and then cleans this host:")
	if err := plan.write(os.Stderr); err != nil {
		return err
	}
	return confirm(ctx, d.Cleanup)
}

func (t *table) departure(d *agent.Departure) {
	if d.DryRun {
		t.evidence(d.Evidence)
		t.losses("", d.Losses)
		t.row("The cluster " + d.Cluster + " can spare " + d.NodeName + ". Leaving would drain it, delete it, and then:")
		t.steps(d.Cleanup)
		return
	}
	t.row(d.NodeName + " has left the cluster " + d.Cluster + ".")
	t.losses("", d.Losses)
	t.field("Quarantine", d.Quarantine)
}
