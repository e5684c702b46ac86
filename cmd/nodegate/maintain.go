package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/cluster"
)

func maintainVerb(v *verb) {
	v.Use, v.Short = "maintain", "Take a node out of service for a patch or a reboot, and bring it back"
	v.Args, v.RunE = cobra.ArbitraryArgs, showHelp
	v.AddCommand(v.app.command(maintainBeginVerb), v.app.command(maintainEndVerb))
}

func maintainBeginVerb(v *verb) {
	v.Use, v.Short = "begin [NODE]", "Wait until the cluster can spare a node, and drain it"
	v.Long = "With no NODE it means this host, and a worker then needs no API token. It reboots nothing."
	v.Example = "  nodegate maintain begin && systemctl reboot\n" +
		"  nodegate maintain begin db-1 --server https://rancher.example.com --cluster prod --api-token-file api.token"
	how := &agent.MaintainOptions{}
	v.Flags().BoolVar(&how.Downtime, "accept-downtime", false, "go on although the node is the only one of a role, or one of two etcd members")
	v.Flags().BoolVar(&how.Unmanaged, "evict-unmanaged", false, "also evict pods that no controller will make again")
	v.maintains(how, "is in maintenance, and may go down", "can be spared now")
}

func maintainEndVerb(v *verb) {
	v.Use, v.Short = "end [NODE]", "Wait until a node is well again, uncordon it, and free the cluster's lock"
	v.Long = "With no NODE it means this host. It also calls off a maintenance whose drain has not finished."
	v.Example = "  nodegate maintain end"
	how := &agent.MaintainOptions{End: true}
	v.Flags().BoolVar(&how.Rebooted, "rebooted", false, "also wait until the node has rebooted since maintain begin")
	v.maintains(how, "is well, and is not in maintenance", "looks well")
}

// maintains gives a verb all that begin and end share. done and rehearsed say how the node stands after a real run and a dry one.
func (v *verb) maintains(how *agent.MaintainOptions, done, rehearsed string) {
	v.Args = func(_ *cobra.Command, names []string) error {
		// An empty name is most often an unset variable, and must not come to mean this host.
		if len(names) > 1 || len(names) == 1 && strings.TrimSpace(names[0]) == "" {
			return errors.New("maintain takes the name of one node, or none for this host")
		}
		return nil
	}
	v.takes(clusterFlags, timeoutFlag)
	v.takes(leaseFlags)
	v.takesDryRun("say what would be done or waited for, and change nothing")
	runs(v, func(ctx context.Context, o agent.Options) (*cluster.Maintenance, error) {
		how.Node = v.Flags().Arg(0)
		return agent.Maintain(ctx, o, *how)
	}, func(t *table, m *cluster.Maintenance) {
		state, evicted := done, "Evicted"
		if m.DryRun {
			state, evicted = rehearsed, "Would evict"
		}
		t.row(m.NodeName + " " + state + ".")
		if len(m.Evicted) > 0 {
			t.row("  " + evicted + ": " + strings.Join(m.Evicted, ", "))
		}
		t.losses("  ", cluster.Losses{EmptyDirs: m.EmptyDirs})
		for _, what := range m.Skipped {
			t.row("  Skipped: " + what)
		}
	})
}
