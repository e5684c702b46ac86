package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/cluster"
)

func removeVerb(v *verb) {
	v.Use, v.Short = "remove {NODE... | --gone-for DURATION}", "Take nodes out of their cluster in a safe order"
	v.Long = "It does what leave does, apart from cleaning the host, and also works for a host that is dead.\n" +
		"With --gone-for it finds dead workers by itself, and is safe to run from a timer."
	v.Example = "  nodegate remove db-3 --server https://rancher.example.com --cluster prod --api-token-file api.token\n" +
		"  nodegate remove --gone-for 15m --selector pool=spot --max 10 --config prod.yaml --yes"
	var rules cluster.SweepRules
	var how agent.RemoveOptions
	v.Args = func(_ *cobra.Command, names []string) (err error) {
		if v.Flags().Changed("gone-for") {
			rules.Selector, err = checkSweep(v.Flags(), rules)
			return err
		}
		if v.Flags().Changed("selector") || v.Flags().Changed("max") {
			return errors.New("--selector and --max need --gone-for")
		}
		if how.Parallel < 1 {
			return errors.New("--parallel must be at least 1")
		}
		if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return name == "" || strings.TrimSpace(name) != name }) {
			return errors.New("remove needs the name of a node or --gone-for, and no name may be empty")
		}
		return nil
	}
	v.takes(clusterFlags, timeoutFlag)
	v.takesRemovalFlags("say whether the nodes may go, and change nothing")
	how.Confirm = func(plan *agent.Removal) error {
		return v.confirm(func(t *table) {
			t.removal(plan, "This deletes these nodes from the cluster "+plan.Cluster+", in this order:")
		})
	}
	flags := v.Flags()
	flags.BoolVar(&how.OKIfGone, "ok-if-gone", false, "accept a name that the cluster does not list, unless it is close to one that it does")
	flags.BoolVar(&how.OnlyIfDown, "only-if-down", false, "refuse a node unless its own cluster shows it as down")
	flags.StringToStringVar(&how.Labels, "only-if-label", nil, "count a node as listed only if its host registered with the label `KEY=VALUE`")
	flags.IntVar(&how.Parallel, "parallel", 1, "drain and delete up to `N` live workers at once")
	flags.DurationVar(&rules.GoneFor, "gone-for", 0, "in place of names, take the workers whose Node has been absent for `DURATION`")
	flags.String("selector", "", "with --gone-for, take only nodes whose labels fit `SELECTOR`, and also if their Node is just NotReady")
	flags.IntVar(&rules.Max, "max", 0, "with --gone-for, take none and fail if there are more than `N`")
	runs(v, func(ctx context.Context, o agent.Options) (*agent.Removal, error) {
		if rules.GoneFor > 0 {
			return agent.Sweep(ctx, o, rules, how.Confirm)
		}
		how.Names = flags.Args()
		return agent.Remove(ctx, o, how)
	}, func(t *table, result *agent.Removal) {
		heading := "The cluster " + result.Cluster + " no longer has these nodes:"
		if result.DryRun {
			heading = "The cluster " + result.Cluster + " can spare these nodes, in this order:"
		}
		if len(result.Nodes) == 0 {
			heading = "The cluster " + result.Cluster + " has no node to remove."
		}
		t.removal(result, heading)
	})
}

// checkSweep refuses what does not go with --gone-for, and returns the selector, which is nil if none is given.
func checkSweep(flags *pflag.FlagSet, rules cluster.SweepRules) (labels.Selector, error) {
	switch {
	case flags.NArg() > 0 || slices.ContainsFunc([]string{"ok-if-gone", "only-if-label", "abandon-volumes", "parallel"}, flags.Changed):
		return nil, errors.New("--gone-for finds its nodes itself, and takes no name, --ok-if-gone, --only-if-label, --abandon-volumes or --parallel")
	case rules.GoneFor <= 0 || flags.Changed("max") && rules.Max <= 0:
		return nil, errors.New("--gone-for and --max must be more than 0")
	case !flags.Changed("selector"):
		return nil, nil
	}
	selector, err := labels.Parse(flags.Lookup("selector").Value.String())
	if err != nil || selector.Empty() {
		// An empty selector, as from a variable that is not set, would match every node.
		return nil, errors.New("--selector must be a label selector, such as pool=spot")
	}
	return selector, nil
}

// describeStep names a step's node, with its roles, its state and its Machine.
func describeStep(step cluster.Step) string {
	if step.State == cluster.Absent {
		return step.NodeName + ": it is gone already"
	}
	state := step.State
	if step.DownSeconds > 0 {
		state = "down for " + duration.HumanDuration(time.Duration(step.DownSeconds)*time.Second)
	}
	text := step.NodeName + " (" + strings.Join(step.Roles, ", ") + "; " + state + ")"
	if step.Machine != "" && step.Machine != step.NodeName {
		text += ", the Machine " + step.Machine
	}
	return text
}

func (t *table) removal(r *agent.Removal, heading string) {
	t.row(heading)
	for _, node := range r.Nodes {
		t.row("  " + describeStep(node))
		t.losses("    ", node.Losses)
		if holder := node.Frees.String(); holder != "" {
			t.row("    Frees the lock of: " + holder)
		}
		for _, what := range node.Skipped {
			t.row("    Skipped: " + what)
		}
	}
	for _, kept := range r.Kept {
		t.row("Kept " + kept.NodeName + ": " + kept.Why + " (" + string(kept.Reason) + ")")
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
