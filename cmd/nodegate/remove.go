package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/internal/fault"
)

func (a *app) removeCommand() *cobra.Command {
	o := agent.Options{Log: a.log}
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
			result, err := agent.Remove(cmd.Context(), o, names, func(plan *agent.Removal) error {
				if yes {
					return nil
				}
				var t table
				t.removal(plan, "This deletes these nodes from the cluster "+plan.Cluster+", in this order:")
				if err := t.write(os.Stderr); err != nil {
					return err
				}
				return ask(cmd.Context())
			})
			if err != nil {
				return err
			}
			heading := "The cluster " + result.Cluster + " no longer has these nodes:"
			if o.DryRun {
				heading = "The cluster " + result.Cluster + " can spare these nodes, in this order:"
			}
			return show(a, result, func(t *table) { t.removal(result, heading) })
		},
	}
	addLeaseFlags(cmd.Flags())
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "say whether the nodes may go, and change nothing")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func (t *table) removal(r *agent.Removal, heading string) {
	t.row(heading)
	for _, node := range r.Nodes {
		if len(node.Roles) == 0 {
			t.row("  " + node.NodeName + ": Rancher lists no such node; it is gone already, or the name is misspelt")
			continue
		}
		t.row("  " + node.NodeName + " (" + strings.Join(node.Roles, ", ") + "; " + node.State + ")")
		for _, what := range node.Skipped {
			t.row("    Skipped: " + what)
		}
	}
}
