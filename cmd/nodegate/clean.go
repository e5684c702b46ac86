package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/preflight/hoststate"
)

func (a *app) cleanCommand() *cobra.Command {
	o := agent.Options{Log: a.log, Version: buildVersion()}
	var yes bool
	cmd := &cobra.Command{
		Use:   "clean",
		Short: "Remove what an earlier cluster left, and lose nothing",
		Long: "Remove what an earlier cluster left, and lose nothing.\n" +
			"A cluster that may be alive takes --force, or a join command for its server, which can then say that it is gone.",
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.Settings, err = a.loadSettings(cmd, true); err != nil {
				return err
			}
			o.Force = a.force
			asked := false
			result, err := agent.Clean(cmd.Context(), o, func(steps []cleanup.Step) error {
				if asked = !yes; asked {
					return confirm(cmd.Context(), steps)
				}
				return nil
			})
			return conclude(a, result, err, func(t *table) {
				t.field("Host state", string(result.HostState)+" ("+result.Reason+")")
				if result.DryRun {
					t.evidence(result.Evidence)
				}
				t.field("Quarantine", result.Quarantine)
				t.row(cleanSummary(result))
				if !asked {
					t.steps(result.Cleanup)
				}
			})
		},
	}
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "print the plan, and change nothing")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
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

func confirm(ctx context.Context, steps []cleanup.Step) error {
	var plan table
	plan.steps(steps)
	if err := plan.write(os.Stderr); err != nil {
		return err
	}
	return ask(ctx)
}

func ask(ctx context.Context) error {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return fault.Usage.New("no-terminal", "there is no terminal to ask on, and nothing was changed").
			Fix("To carry out this plan, add --yes.")
	}
	fmt.Fprint(os.Stderr, "Carry out this plan? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case text := <-answer:
		if slices.Contains([]string{"y", "yes"}, text) {
			return nil
		}
	case <-ctx.Done():
	}
	return fault.Refused.New("not-confirmed", "not confirmed, and nothing was changed")
}
