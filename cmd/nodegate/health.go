//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/health"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/systemd"
)

func healthVerb(v *verb) {
	v.Use, v.Short = "health", "Look at this node now, and change nothing"
	v.Long = "It exits 0 if the node is well, 3 if it is not, and 6 if a check could not look.\n" +
		"It warns if the node joined with other roles, names or addresses than the settings now give."
	v.takes(slices.Concat(commandFlags, nodeFlags), rolesFlag, caFlag,
		timeoutFlag.meaning("ask again for up to `DURATION` while a check gets no answer (default 5s)"))
	watch := v.Flags().BoolP("watch", "w", false, "keep looking, print each change, and send the results to the configured reports")
	interval := v.Flags().Duration("interval", time.Minute, "with --watch, look every `DURATION`")
	runs(v, func(ctx context.Context, o agent.Options) (*health.Report, error) {
		if *watch {
			return nil, cmp.Or(agent.WatchHealth(ctx, o, *interval, v.app.healthChanges()), errExcused)
		}
		report, err := agent.Health(ctx, o)
		if err == nil && v.app.output != "json" && fault.KindOf(report.Unmet()) == fault.Check {
			// The text above the error has said the rest.
			err = fault.Check.New(fault.ReasonOf(report.Unmet()), "the node is not well")
		}
		return report, err
	}, func(t *table, report *health.Report) { t.preformatted = healthText(report, true) })
}

func healthText(report *health.Report, all bool) string {
	var results []preflight.Result
	for _, c := range report.CausesFirst() {
		if c.Because != "" {
			c.Observed = "(follows from " + c.Because + ") " + c.Observed
		}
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
func (a *app) healthChanges() func(*health.Report) {
	var last []string
	return func(report *health.Report) {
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
