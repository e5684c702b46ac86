package main

import (
	"context"
	"regexp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/health"
	"github.com/nodegate/nodegate/internal/fault"
)

func doctorVerb(v *verb) {
	v.Use, v.Short = "doctor [NODE]", "Explain why this node is stuck, or from anywhere a named node or a cluster"
	v.Args = func(cmd *cobra.Command, args []string) error {
		// The argument is not quoted, since it may be a join command with its token.
		if len(args) > 1 || len(args) == 1 && !nodeArgument.MatchString(args[0]) {
			return fault.Usage.New("bad-usage", "%s takes at most the name of one node", cmd.CommandPath()).
				Fix("Give a join command with --command-file, or in quotes after --command.")
		}
		return nil
	}
	v.takes(leaseFlags)
	v.takesCheckFlags(timeoutFlag.meaning("ask again for up to `DURATION` while the host or Rancher gives no answer (default 5s)"))
	bundle := v.Flags().String("bundle", "", "also write a redacted tar.gz for a bug report to `FILE`")
	// doctor is for broken hosts, so a config that does not load is one more finding.
	v.ownSettings = true
	runs(v, func(ctx context.Context, _ agent.Options) (*health.Diagnosis, error) {
		if v.Flags().NArg() > 0 {
			return doctorFromOutside(ctx, v, *bundle)
		}
		return doctorHere(ctx, v, *bundle)
	}, (*table).diagnosis)
}

// nodeArgument fits the name of a node or a Machine, and the id of a node in Rancher.
var nodeArgument = regexp.MustCompile(`^[\w.:-]{1,253}$`)

func doctorFromOutside(ctx context.Context, v *verb, bundle string) (*health.Diagnosis, error) {
	if bundle != "" {
		return nil, fault.Usage.New("bad-usage", "a bundle is made of a host's own logs").Fix("On that host, run: nodegate doctor --bundle FILE")
	}
	if err := v.load(); err != nil {
		return nil, err
	}
	return agent.DoctorFromOutside(ctx, v.options, v.Flags().Arg(0))
}

func (t *table) diagnosis(d *health.Diagnosis) {
	for _, f := range d.Findings {
		t.row(f.ID + ": " + f.Cause)
		t.field("  Evidence", f.Evidence)
		t.field("  Next step", f.NextStep)
		for _, consequence := range f.Consequences {
			t.field("  As a result", consequence)
		}
	}
	// A warning about a host may be the very cause that is looked for, although it cannot be held against this cluster.
	if d.Unmet() == nil && !slices.ContainsFunc(d.Warnings, func(w health.Finding) bool { return len(w.Nodes) > 0 }) {
		t.row("No known cause was found.")
	}
	for _, w := range d.Warnings {
		t.row("Warning: " + w.Evidence + ". " + w.NextStep)
	}
	for _, what := range d.NotChecked {
		t.row("Not checked: " + what)
	}
}
