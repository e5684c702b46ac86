package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/systemd"
)

func (a *app) healthCommand() *cobra.Command {
	o := agent.Options{Log: a.log, Version: buildVersion()}
	var watch bool
	var interval time.Duration
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Look at this node now, and change nothing",
		Long:  "Look at this node now, and change nothing.\nIt exits 0 if the node is well, 3 if it is not, and 6 if a check could not look.",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.Settings, err = a.loadSettings(cmd, true); err != nil {
				return err
			}
			if watch {
				return a.excuse(agent.WatchHealth(cmd.Context(), o, interval, a.healthChanges()))
			}
			o.Patience = typedTimeout(cmd, o.Settings)
			report, err := agent.Health(cmd.Context(), o)
			if err == nil && a.output != "json" && fault.KindOf(report.Unmet()) == fault.Check {
				// The text above the error has said the rest.
				err = fault.Check.New(fault.ReasonOf(report.Unmet()), "the node is not well")
			}
			return conclude(a, report, err, func(t *table) { t.preformatted = healthText(report, true) })
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep looking, print each change, and send the results to the configured reports")
	cmd.Flags().DurationVar(&interval, "interval", time.Minute, "with --watch, look every `DURATION`")
	return cmd
}

func healthText(report *agent.HealthReport, all bool) string {
	var results []preflight.Result
	for _, c := range report.Checks {
		results = append(results, c.Result)
	}
	text, counts := resultsText(results, wantsColor(), all)
	verdict := "Not well"
	if report.Healthy {
		verdict = "Well"
	} else if fault.KindOf(report.Unmet()) == fault.Timeout {
		verdict = "Not known to be well"
	}
	return text + fmt.Sprintf("%s at %s. Checks: %s.\n", verdict, report.Time.Local().Format(time.DateTime), counts)
}

// healthChanges returns a function that prints a report if a check's status or reason differs from the one before.
func (a *app) healthChanges() func(*agent.HealthReport) {
	var last []string
	return func(report *agent.HealthReport) {
		var now []string
		for _, c := range report.Checks {
			now = append(now, fmt.Sprint(c.ID, c.Status, c.Reason))
		}
		if slices.Equal(now, last) {
			return
		}
		last = now
		if err := report.Unmet(); err != nil {
			systemd.Status(oneLine(err.Error()))
			a.log.WithField("reason", string(fault.ReasonOf(err))).Error(err)
		} else {
			systemd.Status("the node is well")
		}
		// A reader that has gone away is no reason to stop sending reports.
		if a.output == "json" {
			_ = show(a, report, nil)
		} else {
			_ = a.print(healthText(report, false))
		}
	}
}
