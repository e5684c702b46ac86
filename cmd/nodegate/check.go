package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight"
)

func (a *app) checkCommand() *cobra.Command {
	var fix bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check this host and the server, and change nothing",
		Long:  "Check this host and the server, and change nothing.\nWithout a join command it checks the host alone, for every role.",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := a.loadSettings(cmd, true)
			if err != nil {
				return err
			}
			report, err := agent.Check(cmd.Context(), agent.Options{Settings: s, Log: a.log, Force: a.force}, fix)
			if err != nil {
				return err
			}
			var failed []string
			for _, result := range report.Checks {
				if result.Status == preflight.Fail {
					failed = append(failed, result.ID)
				}
			}
			if len(failed) > 0 {
				err = fault.New(fault.Check, "failed: %s", strings.Join(failed, ", "))
			}
			if a.output == "json" {
				return showFailure(a, report, err, nil)
			}
			color := term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
			return errors.Join(err, a.print(checkText(report, color)))
		},
	}
	cmd.Flags().BoolVar(&fix, "fix", false, "load missing modules and set sysctls, as a join would")
	return cmd
}

// In the order to print them, so that failures are what is left on the screen.
var statusColors = []struct {
	status preflight.Status
	color  int
}{{preflight.Pass, 32}, {preflight.Skipped, 90}, {preflight.Unproven, 36}, {preflight.Warn, 33}, {preflight.Fail, 31}}

func checkText(report *agent.Report, color bool) string {
	var text strings.Builder
	var counts []string
	for _, group := range statusColors {
		label := fmt.Sprintf("%-7s", group.status)
		if color {
			label = fmt.Sprintf("\x1b[%dm%s\x1b[0m", group.color, label)
		}
		results := slices.DeleteFunc(slices.Clone(report.Checks), func(r preflight.Result) bool { return r.Status != group.status })
		for _, r := range results {
			fmt.Fprintf(&text, "%s  %-18s  %s\n", label, r.ID, oneLine(r.Observed))
			if r.Fixed != "" {
				fmt.Fprintf(&text, "%29sFixed: %s\n", "", r.Fixed)
			}
			if r.Remedy != "" {
				fmt.Fprintf(&text, "%29s%s\n", "", oneLine(r.Remedy))
			}
		}
		counts = append(counts, fmt.Sprint(len(results), " ", group.status))
	}
	text.WriteString("\n")
	for _, e := range report.Evidence {
		fmt.Fprintf(&text, "Evidence: %s\n", oneLine(e.String()))
	}
	fmt.Fprintf(&text, "Host state: %s. Checks: %s.\n", report.HostState, strings.Join(counts, ", "))
	return text.String()
}
