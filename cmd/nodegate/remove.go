package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/cluster"
)

func removeVerb(v *verb) {
	v.Use, v.Short = "remove NODE...", "Take nodes out of their cluster in a safe order"
	v.Long = "It does what leave does, apart from cleaning the host, and also works for a host that is dead."
	v.Example = "  nodegate remove db-3 --server https://rancher.example.com --cluster prod --api-token-file api.token"
	v.Args = func(_ *cobra.Command, names []string) error {
		if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return name == "" || strings.TrimSpace(name) != name }) {
			return errors.New("remove needs the name of a node, and no name may be empty")
		}
		return nil
	}
	v.takes(clusterFlags, timeoutFlag)
	v.takesRemovalFlags("say whether the nodes may go, and change nothing")
	how := agent.RemoveOptions{Confirm: func(plan *agent.Removal) error {
		return v.confirm(func(t *table) {
			t.removal(plan, "This deletes these nodes from the cluster "+plan.Cluster+", in this order:")
		})
	}}
	flags := v.Flags()
	flags.BoolVar(&how.OKIfGone, "ok-if-gone", false, "accept a name that the cluster does not list, unless it is close to one that it does")
	flags.BoolVar(&how.OnlyIfDown, "only-if-down", false, "refuse a node unless its own cluster shows it as down")
	flags.StringToStringVar(&how.Labels, "only-if-label", nil, "count a node as listed only if its host registered with the label `KEY=VALUE`")
	runs(v, func(ctx context.Context, o agent.Options) (*agent.Removal, error) {
		how.Names = flags.Args()
		return agent.Remove(ctx, o, how)
	}, func(t *table, result *agent.Removal) {
		heading := "The cluster " + result.Cluster + " no longer has these nodes:"
		if result.DryRun {
			heading = "The cluster " + result.Cluster + " can spare these nodes, in this order:"
		}
		t.removal(result, heading)
	})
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
