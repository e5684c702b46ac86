package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/internal/fault"
)

func (a *app) removeCommand() *cobra.Command {
	o := agent.Options{Log: a.log}
	var how agent.RemoveOptions
	var yes bool
	cmd := &cobra.Command{
		Use:   "remove NODE...",
		Short: "Take nodes out of their cluster in a safe order, from anywhere",
		Long: "Take nodes out of their cluster in a safe order, from anywhere.\n" +
			"It does what leave does, apart from cleaning the host, and also works for a host that is dead.",
		Example: "  nodegate remove db-3 --server https://rancher.example.com --cluster prod --api-token-file api.token",
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			if len(names) == 0 || strings.Contains(" "+strings.Join(names, " ")+" ", "  ") {
				return fault.Usage.New("bad-usage", "remove needs the name of a node, and no name may be empty").Fix("See: nodegate remove --help")
			}
			if o.Settings, err = a.loadSettings(cmd, true); err != nil {
				return err
			}
			o.ForceLeave = a.force
			how.Names, how.Confirm = names, func(plan *agent.Removal) error {
				if yes {
					return nil
				}
				var t table
				t.removal(plan, "This deletes these nodes from the cluster "+plan.Cluster+", in this order:")
				if err := t.write(os.Stderr); err != nil {
					return err
				}
				return ask(cmd.Context())
			}
			result, err := agent.Remove(cmd.Context(), o, how)
			return conclude(a, result, err, func(t *table) {
				heading := "The cluster " + result.Cluster + " no longer has these nodes:"
				if o.DryRun {
					heading = "The cluster " + result.Cluster + " can spare these nodes, in this order:"
				}
				t.removal(result, heading)
			})
		},
	}
	flags := cmd.Flags()
	addLeaseFlags(flags)
	addRemovalFlags(flags, &o, &yes)
	flags.BoolVar(&o.DryRun, "dry-run", false, "say whether the nodes may go, and change nothing")
	flags.BoolVar(&how.OKIfGone, "ok-if-gone", false, "accept a name that the cluster does not list, unless it is close to one that it does")
	flags.BoolVar(&how.OnlyIfDown, "only-if-down", false, "refuse a node unless its own cluster shows it as down")
	flags.StringToStringVar(&how.Labels, "only-if-label", nil, "count a node as listed only if its host registered with the label `KEY=VALUE`")
	return cmd
}

func (t *table) removal(r *agent.Removal, heading string) {
	t.row(heading)
	for _, node := range r.Nodes {
		switch {
		case node.State == cluster.Absent:
			t.row("  " + node.NodeName + ": it is gone already")
		case node.Machine != "" && node.Machine != node.NodeName:
			t.row("  " + node.NodeName + " (" + strings.Join(node.Roles, ", ") + "; " + node.State + "), the Machine " + node.Machine)
		default:
			t.row("  " + node.NodeName + " (" + strings.Join(node.Roles, ", ") + "; " + node.State + ")")
		}
		t.losses("    ", node.Losses)
		if node.Frees != "" {
			t.row("    Frees the lock of: " + node.Frees)
		}
		for _, what := range node.Skipped {
			t.row("    Skipped: " + what)
		}
	}
}

// losses lists the data that goes with a node.
func (t *table) losses(indent string, l cluster.Losses) {
	if len(l.EmptyDirs) > 0 {
		t.row(indent + "These pods lose their emptyDirs: " + strings.Join(l.EmptyDirs, ", "))
	}
	if len(l.AbandonedVolumes) > 0 {
		t.row(indent + "These claims lose their only copy: " + strings.Join(l.AbandonedVolumes, ", "))
	}
}
