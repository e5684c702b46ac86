package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/nodegate/nodegate/agent"
)

func (a *app) fleetCommand() *cobra.Command {
	o := agent.Options{Log: a.log}
	var how agent.FleetOptions
	var watch bool
	cmd := &cobra.Command{
		Use:   "fleet",
		Short: "List every host with its state and reason, from anywhere",
		Long: "List every host with its state and reason, from anywhere.\n" +
			"It merges the hosts' reports in the lease store with Rancher's nodes and Machines, and works with either alone.",
		Example: "  nodegate fleet --lease-kubeconfig lease.kubeconfig --state failed\n" +
			"  nodegate fleet --server https://rancher.example.com --api-token-file api.token --cluster prod --wait 200",
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			o.Settings, err = a.loadSettings(cmd, true)
			if err != nil {
				return err
			}
			o.Patience = typedTimeout(cmd, o.Settings)
			if watch {
				how.Watch = (&fleetScreen{app: a}).show
			}
			view, err := agent.Fleet(cmd.Context(), o, how)
			if watch {
				return a.excuse(err)
			}
			return conclude(a, view, err, func(t *table) { t.fleet(view, o.DryRun) })
		},
	}
	flags := cmd.Flags()
	addLeaseFlags(flags)
	// This replaces the shared flag, which needs an API token because it looks up the join command.
	flags.StringVar(&how.Filter.Cluster, "cluster", "", "show only the cluster with this `NAME` or id (default: the join command's, if one is given)")
	flags.StringSliceVar(&how.Filter.Names, "name", nil, "show only nodes whose name fits `PATTERN`, such as 'web-*'")
	flags.StringSliceVar(&how.Filter.Roles, "role", nil, "show only nodes with a role in `LIST`")
	flags.StringSliceVar(&how.Filter.States, "state", nil, "show only hosts with a state in `LIST`, such as failed,unhealthy")
	flags.StringSliceVar(&how.Filter.Reasons, "reason", nil, "show only hosts with a reason or a failed check in `LIST`")
	flags.DurationVar(&how.StaleAfter, "stale-after", 0, "count every report older than `DURATION` as stale")
	flags.BoolVarP(&watch, "watch", "w", false, "keep the table up to date until interrupted")
	flags.IntVar(&how.WaitFor, "wait", 0, "return when `N` hosts have joined, or one has failed for good")
	flags.BoolVar(&how.Prune, "prune", false, "delete the reports that are stale, or from hosts that have left")
	flags.BoolVar(&o.DryRun, "dry-run", false, "with --prune, name the reports and delete none")
	return cmd
}

// addLeaseFlags lets a command that runs away from the hosts name their lease store without a config file.
func addLeaseFlags(flags *pflag.FlagSet) {
	settingFlag(flags, "lease-kubeconfig", "lease.kubeconfig", "the lease store is the cluster of this kubeconfig `FILE`")
	settingFlag(flags, "lease-token-file", "lease.tokenFile", "the lease store is Rancher's own cluster, with the token in `FILE`")
	settingFlag(flags, "lease-namespace", "lease.namespace", "the lease store's `NAMESPACE` (default nodegate)")
}

// fleet adds a row for each host, and then the summary.
func (t *table) fleet(view *agent.FleetView, dryRun bool) {
	if len(view.Hosts) > 0 {
		t.row("NODE", "CLUSTER", "ROLES", "STATE", "PHASE", "REASON", "RANCHER", "REPORTED", "MESSAGE")
	}
	for _, h := range view.Hosts {
		state, reported := string(h.State), ""
		if h.Retrying {
			state += " (retrying)"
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
