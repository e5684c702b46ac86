//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight"
)

func checkVerb(v *verb) {
	v.Use, v.Short = "check", "Check this host and the server, and change nothing"
	v.Long = "Without a join command it checks the host alone, for every role."
	v.takesCheckFlags(timeoutFlag)
	v.takesForce("judge the host as a join with --force would")
	v.takes(leaseFlags)
	var how agent.CheckOptions
	v.Flags().BoolVar(&how.Fix, "fix", false, "apply every fix that nodegate has, the optional ones too")
	v.Flags().BoolVar(&how.Report, "report", false, "send the result to where a join reports, for nodegate fleet")
	all := v.Flags().Bool("all", false, "also list the checks that passed, were skipped or are unknown")
	runs(v, func(ctx context.Context, o agent.Options) (*join.Report, error) {
		report, err := agent.Check(ctx, o, how)
		if err == nil && v.app.output != "json" {
			err = summarize(report, report.Unmet())
		}
		return report, err
	}, func(t *table, report *join.Report) { t.preformatted = checkText(report, *all) })
}

// summarize shortens the error of failed checks to their ids, since the text above it has said the rest.
func summarize(report *join.Report, err error) error {
	var ids []string
	for _, result := range report.Checks {
		if result.Status == preflight.Fail {
			ids = append(ids, result.ID)
		}
	}
	if len(ids) == 0 {
		return err
	}
	return fault.Check.New(fault.ReasonOf(err), "failed: %s", strings.Join(ids, ", "))
}

// statusColors lists the statuses in the order in which they are printed, with what is wrong first.
var statusColors = []struct {
	status preflight.Status
	color  int
}{{preflight.Fail, 31}, {preflight.Warn, 33}, {preflight.Unproven, 36}, {preflight.Pass, 32}, {preflight.Skipped, 90}}

// resultsText lists what is wrong, could not be seen or was fixed, or with all set every result. counts sums all of them up.
func resultsText(results []preflight.Result, color, all bool) (list, counts string) {
	var text strings.Builder
	var sums []string
	for _, group := range statusColors {
		label := fmt.Sprintf("%-7s", group.status)
		if color {
			label = fmt.Sprintf("\x1b[%dm%s\x1b[0m", group.color, label)
		}
		inGroup := slices.DeleteFunc(slices.Clone(results), func(r preflight.Result) bool { return r.Status != group.status })
		for _, r := range inGroup {
			if !all && r.Status != preflight.Fail && r.Status != preflight.Warn && !r.Blind() && r.Fixed == "" {
				continue
			}
			fmt.Fprintf(&text, "%s  %-19s  %s\n", label, r.ID, oneLine(r.Observed))
			if r.Fixed != "" {
				fmt.Fprintf(&text, "%30sFixed: %s\n", "", oneLine(r.Fixed))
			}
			if r.Remedy != "" {
				fmt.Fprintf(&text, "%30s%s\n", "", oneLine(r.Remedy))
			}
		}
		sums = append(sums, fmt.Sprint(len(inGroup), " ", group.status))
	}
	if text.Len() > 0 {
		text.WriteString("\n")
	}
	return text.String(), strings.Join(sums, ", ")
}

func wantsColor() bool {
	return term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

func checkText(report *join.Report, all bool) string {
	text, counts := resultsText(report.Checks, wantsColor(), all)
	for _, e := range report.Evidence {
		text += "Evidence: " + oneLine(e.String()) + "\n"
	}
	return text + fmt.Sprintf("Host state: %s. Checks: %s.\n", report.HostState, counts)
}
