package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/fleet"
)

func fleetVerb(v *verb) {
	v.Use, v.Short = "fleet", "List every host with its state and reason"
	v.Long = "It merges the hosts' reports in the lease store with Rancher's nodes and Machines, and works with either alone."
	v.Example = "  nodegate fleet --lease-kubeconfig lease.kubeconfig --state failed\n" +
		"  nodegate fleet --server https://rancher.example.com --api-token-file api.token --cluster prod --wait 200"
	v.takes(slices.Concat(serverFlags, leaseFlags), apiTokenFlag,
		timeoutFlag.meaning("ask a silent source again for up to `DURATION` (default 5s), or with --wait, wait that long (default 30m)"))
	v.takesDryRun("with --prune, name the reports and delete none")
	var how fleet.Options
	var watch bool
	flags := v.Flags()
	// This is not the setting "cluster", which needs an API token because it looks up the join command.
	flags.StringVar(&how.Filter.Cluster, "cluster", "", "show only the cluster with this `NAME` or id (default: the join command's, if one is given)")
	flags.StringSliceVar(&how.Filter.Names, "name", nil, "show only nodes whose name fits `PATTERN`, such as 'web-*'")
	flags.StringSliceVar(&how.Filter.Roles, "role", nil, "show only nodes with a role in `LIST`")
	flags.StringSliceVar(&how.Filter.States, "state", nil, "show only hosts with a state in `LIST`, such as failed,unhealthy")
	flags.StringSliceVar(&how.Filter.Reasons, "reason", nil, "show only hosts with a reason or a failed check in `LIST`")
	flags.DurationVar(&how.StaleAfter, "stale-after", 0, "count every report older than `DURATION` as stale")
	flags.BoolVarP(&watch, "watch", "w", false, "keep the table up to date until interrupted")
	flags.IntVar(&how.WaitFor, "wait", 0, "return when `N` hosts have joined, or one has failed for good")
	flags.BoolVar(&how.Prune, "prune", false, "delete the reports that are stale, or from hosts that have left")
	runs(v, func(ctx context.Context, o agent.Options) (*fleet.View, error) {
		if !watch {
			return agent.Fleet(ctx, o, how)
		}
		how.Watch = (&fleetScreen{app: v.app}).show
		_, err := agent.Fleet(ctx, o, how)
		return nil, cmp.Or(err, errExcused)
	}, func(t *table, view *fleet.View) { t.fleet(view, v.options.DryRun) })
}

// fleet adds a row for each host, and then the summary.
func (t *table) fleet(view *fleet.View, dryRun bool) {
	if len(view.Hosts) > 0 {
		t.row("NODE", "CLUSTER", "ROLES", "STATE", "PHASE", "REASON", "RANCHER", "REPORTED", "MESSAGE")
	}
	for _, h := range view.Hosts {
		state, reported := string(h.State), ""
		if h.Retrying {
			state += " (retrying)"
		}
		if h.DownFor > 0 {
			state += " (down " + duration.HumanDuration(h.DownFor) + ")"
		}
		if !h.Reported.IsZero() {
			reported = duration.HumanDuration(max(0, time.Since(h.Reported))) + " ago"
		}
		if h.Stale {
			reported += " (stale)"
		}
		cells := []string{h.NodeName, h.Cluster, strings.Join(h.Roles, ","), state, h.Phase, h.Cause(), h.RancherState, reported}
		for i, cell := range cells {
			// One host's long name must not push every other row's columns off the screen.
			cells[i] = shorten(cmp.Or(cell, "-"), 63)
		}
		t.row(append(cells, cmp.Or(h.Message, "-"))...)
	}
	if len(view.Hosts) > 0 {
		t.row()
	}
	for _, unread := range view.Unread {
		t.row("Incomplete: " + unread)
	}
	if len(view.Unplaced) > 0 {
		t.row("Left out, since their cluster is not known: " + shorten(strings.Join(view.Unplaced, ", "), 400))
	}
	if len(view.Pruned) > 0 {
		verb := "Pruned"
		if dryRun {
			verb = "Would prune"
		}
		t.row(fmt.Sprintf("%s the reports of: %s", verb, strings.Join(view.Pruned, ", ")))
	}
	t.row(view.Sentence())
}

// shorten cuts a text to that many characters.
func shorten(text string, size int) string {
	if runes := []rune(text); len(runes) > size {
		return string(runes[:max(0, size-1)]) + "…"
	}
	return text
}
