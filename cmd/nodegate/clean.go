//go:build linux

package main

import (
	"context"
	"slices"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/preflight/hoststate"
)

// forceCleans describes --force for the verbs that clean this host.
const forceCleans = "clean a host that is, or may be, a member of a cluster"

func cleanVerb(v *verb) {
	v.Use, v.Short = "clean", "Remove what an earlier cluster left, and lose nothing"
	v.Long = "A cluster that may be alive takes --force, or a join command for its server, which can then say that it is gone."
	v.takes(slices.Concat(clusterFlags, nodeFlags), timeoutFlag)
	v.takesForce(forceCleans)
	v.takesDryRun("print the plan, and change nothing")
	v.takesYes()
	planShown := false
	runs(v, func(ctx context.Context, o agent.Options) (*agent.Cleaned, error) {
		return agent.Clean(ctx, o, func(steps []cleanup.Step) error {
			planShown = !v.yes
			return v.confirm(func(t *table) { t.steps(steps) })
		})
	}, func(t *table, result *agent.Cleaned) {
		t.field("Host state", string(result.HostState)+" ("+result.Reason+")")
		if result.DryRun {
			t.evidence(result.Evidence)
		}
		t.field("Quarantine", result.Quarantine)
		t.row(cleanSummary(result))
		if !planShown {
			t.steps(result.Cleanup)
		}
	})
}

func cleanSummary(r *agent.Cleaned) string {
	switch {
	case r.Unmet() != nil:
		return "The cleanup is not complete."
	case !r.Changed:
		return "Nothing to clean."
	case r.DryRun:
		return "A cleanup would:"
	}
	return "Cleaned, and a second scan found nothing left to remove."
}

// evidence lists the facts that the host's state rests on.
func (t *table) evidence(facts []hoststate.Evidence) {
	for _, e := range facts {
		t.field("Evidence", e.String())
	}
}

func (t *table) steps(steps []cleanup.Step) {
	for _, step := range steps {
		t.row("  "+step.Action, step.Target, step.Note)
	}
}
